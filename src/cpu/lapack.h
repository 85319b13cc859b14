// The LAPACK in OpenBLAS, opened at first use, and what the CPU's linear algebra shares.
#pragma once

#include <stddef.h>

#include "core/device/backend.h"
#include "core/plans/linalg.h"

// As Fortran has them: column-major, all by address, and with the strings' lengths at the end.
typedef const int *Size;
typedef const char *Flag;
typedef struct {
  void (*potrf)(Flag triangle, Size n, void *a, Size leading, int *info, size_t);
  void (*getrf)(Size m, Size n, void *a, Size leading, int *pivots, int *info);
  void (*geqr2)(Size m, Size n, void *a, Size leading, void *tau, void *work, int *info);
  void (*syrk)(Flag triangle, Flag form, Size n, Size k, const void *alpha, const void *a,
               Size a_leading, const void *beta, void *c, Size c_leading, size_t, size_t);
  void (*trsm)(Flag side, Flag triangle, Flag form, Flag diagonal, Size m, Size n,
               const void *alpha, const void *a, Size a_leading, void *b, Size b_leading, size_t,
               size_t, size_t, size_t);
  void (*syevd)(Flag job, Flag triangle, Size n, void *a, Size leading, void *values, void *work,
                Size work_count, int *integers, Size integer_count, int *info, size_t, size_t);
  void (*gesdd)(Flag job, Size m, Size n, void *a, Size leading, void *values, void *u,
                Size u_leading, void *vt, Size vt_leading, void *work, Size work_count,
                int *integers, int *info, size_t);
  const void *zero, *one;
} Lapack;

Status lapack_load(void);
const Lapack *lapack_for(Dtype dtype);

// One of an operation's pieces of work, with scratch that no other thread is using.
typedef void Piece(const Launch *launch, const void *plan, int64_t index, void *scratch);
// For `prepare`. The cost is as in cpu/parallel.h, but of one piece.
Status prepare_pieces(Preparation *preparation, int64_t count, double cost, size_t scratch_bytes);
Status run_pieces(const Launch *launch, const void *plan, Piece *piece);

// Defines cpu_name, which prepare_name prepares.
#define CPU_PIECEWISE(name, piece, faults)                           \
  static Status run_##name(const Launch *launch, const void *plan) { \
    return run_pieces(launch, plan, piece);                          \
  }                                                                  \
  const Operation cpu_##name = {run_##name, prepare_##name, .may_fault = (faults)}

// From any thread. Of several matrices, the first is the one that the error names.
void report_matrix(Fault *fault, FaultKind kind, int64_t index, int64_t batch);

static inline void *entry_at(const Matrix *matrix, Dtype dtype, int64_t index, int64_t row,
                             int64_t column) {
  return matrix_from(*matrix, dtype, index, row, column).data;
}

static inline double real_at(Dtype dtype, const void *data, int64_t i) {
  return dtype == DTYPE_FLOAT32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static inline void set_real(Dtype dtype, void *data, int64_t i, double value) {
  if (dtype == DTYPE_FLOAT32)
    ((float *)data)[i] = (float)value;
  else
    ((double *)data)[i] = value;
}
