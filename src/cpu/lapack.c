#include "cpu/lapack.h"

#include <pthread.h>

#include "cpu/blas.h"
#include "cpu/parallel.h"

static Lapack singles = {.zero = &(const float){0}, .one = &(const float){1}};
static Lapack doubles = {.zero = &(const double){0}, .one = &(const double){1}};

#define BOTH(name) \
  {"s" #name "_", (void *)&singles.name}, { "d" #name "_", (void *)&doubles.name }
static const Symbol symbols[] = {BOTH(potrf), BOTH(getrf), BOTH(geqr2), BOTH(syrk),
                                 BOTH(trsm),  BOTH(syevd), BOTH(gesdd), {NULL}};
static Library library = OPENBLAS_WITH(symbols);

Status lapack_load(void) {
  TRY(blas_load());
  return library_load(&library);
}

const Lapack *lapack_for(Dtype dtype) { return dtype == DTYPE_FLOAT32 ? &singles : &doubles; }

// The pieces are dealt into one share for each thread.
typedef struct {
  int64_t count, shares;
  double cost;
  size_t share_bytes;
} Sharing;

Status prepare_pieces(Preparation *preparation, int64_t count, double cost, size_t scratch_bytes) {
  const double call = 1000;
  Sharing sharing = {count, 0, (cost + call) * (double)count, (scratch_bytes + 255) / 256 * 256};
  sharing.shares = useful_threads(sharing.cost);
  if (sharing.shares > count) sharing.shares = count;
  *(Sharing *)preparation->choice = sharing;
  preparation->scratch_bytes = sharing.shares * sharing.share_bytes;
  return lapack_load();
}

typedef struct {
  const Launch *launch;
  const void *plan;
  Piece *piece;
} Args;

static void run_shares(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const Sharing *sharing = (const Sharing *)args->launch->preparation->choice;
  void *scratch =
      sharing->share_bytes ? (char *)args->launch->scratch + first * sharing->share_bytes : NULL;
  for (int64_t i = first * sharing->count / sharing->shares;
       i < end * sharing->count / sharing->shares; i++)
    args->piece(args->launch, args->plan, i, scratch);
}

Status run_pieces(const Launch *launch, const void *plan, Piece *piece) {
  const Sharing *sharing = (const Sharing *)launch->preparation->choice;
  blas_parallel_for(sharing->shares, sharing->cost, run_shares, &(Args){launch, plan, piece});
  return STATUS_OK;
}

void report_matrix(Fault *fault, FaultKind kind, int64_t index, int64_t batch) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (kind == FAULT_NONE) return;
  int64_t number = matrix_number(index, batch);
  pthread_mutex_lock(&lock);
  if (!fault->raised || number < fault->index) *fault = (Fault){number, .raised = kind};
  pthread_mutex_unlock(&lock);
}
