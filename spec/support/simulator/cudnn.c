// cuDNN's graph API. The setting `cudnnEngines` lists the engines on offer, a character for each:
// its note, from NOTES; R if it compiles at run time; H if it wants a huge workspace; or "-". A
// convolution is logged as the kernel "cudnn" and that character, and its memory is checked.
#include <stdlib.h>
#include <string.h>

#include "cuda/ops/cudnn/api.h"
#include "machine.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DECLARE(Result, name, ...) EXPORT Result cudnn##name(__VA_ARGS__);
CUDNN_FUNCTIONS(DECLARE)

// Tensor core, down-converted, reduced (partial) precision, FFT, nondeterministic, Winograd, and
// its three sizes of tile.
static const char NOTES[] = "TDPFNW46X";
enum { EXECUTION_FAILED = 5000, WORKSPACE_BYTES = 256 };

struct cudnnContext {
  int gpu;
  cudaStream_t stream;
};

typedef struct {
  char engine;
  const void *operands[4];
} Described;

static int status_of(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation)
    return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return error ? EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void) { return 91402; }

const char *cudnnGetErrorString(int status) { return "CUDNN_STATUS_EXECUTION_FAILED"; }

int cudnnCreate(CudnnHandle *handle) {
  static struct cudnnContext handles[MOST_GPUS + 1];
  LOCKED;
  cudaError_t error = enter_call(__func__, NEEDS_CONTEXT);
  if (error) return status_of(error);
  handles[current_gpu].gpu = current_gpu;
  *handle = &handles[current_gpu];
  return CUDNN_STATUS_SUCCESS;
}

int cudnnSetStream(CudnnHandle handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendCreateDescriptor(int kind, Descriptor *descriptor) {
  LOCKED;
  if (kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) note("mark label=cudnnGraph");
  *descriptor = calloc(1, sizeof(Described));
  return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendFinalize(Descriptor descriptor) { return CUDNN_STATUS_SUCCESS; }

int cudnnBackendSetAttribute(Descriptor descriptor, int name, int type, int64_t count,
                             const void *values) {
  Described *self = descriptor;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) *self = **(Described *const *)values;
  if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
    memcpy((void *)self->operands, values, 3 * sizeof(void *));
  if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) self->operands[3] = *(void *const *)values;
  return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendGetAttribute(Descriptor descriptor, int name, int type, int64_t room,
                             int64_t *count, void *values) {
  LOCKED;
  const Described *self = descriptor;
  const char *engines = setting(0, "cudnnEngines") ? setting(0, "cudnnEngines") : "-";
  *count = 1;
  switch (name) {
  case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    *count = (int64_t)strlen(engines);
    for (int i = 0; i < room; i++) ((Described **)values)[i]->engine = engines[i];
    break;
  case CUDNN_ATTR_ENGINECFG_ENGINE: **(Described **)values = *self; break;
  case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: *(int64_t *)values = (unsigned char)self->engine; break;
  case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    *(int *)values = (int)strcspn(NOTES, (char[]){self->engine, 0});
    *count = strchr(NOTES, self->engine) != NULL;
    break;
  case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
    *(int *)values = CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    *count = self->engine == 'R';
    break;
  default: *(int64_t *)values = self->engine == 'H' ? (int64_t)8 << 30 : WORKSPACE_BYTES;
  }
  return CUDNN_STATUS_SUCCESS;
}

static cudaError_t convolve(CudnnHandle handle, const Work *work) {
  ENTER_AS("cudnnBackendExecute", NEEDS_CONTEXT);
  if (handle->gpu != current_gpu)
    return VIOLATION(cudaErrorInvalidValue, "cuDNN's handle for GPU %d was used on GPU %d",
                     handle->gpu, current_gpu);
  cudaStream_t stream = handle->stream;
  CHECK(resolve_stream(&stream));
  return submit(stream, work);
}

int cudnnBackendExecute(CudnnHandle handle, Descriptor plan, Descriptor variant_pack) {
  static char names[128][8]; // a recording keeps the address
  char engine = ((Described *)plan)->engine, *name = names[engine & 127];
  memcpy(name, (char[8]){'c', 'u', 'd', 'n', 'n', engine}, sizeof *names);
  Work work = {WORK_LAUNCH, name, .count = 4};
  memcpy((void *)work.operands, (void *)((Described *)variant_pack)->operands, 4 * sizeof(void *));
  return status_of(convolve(handle, &work));
}
