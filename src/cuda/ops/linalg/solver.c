#include "cuda/ops/linalg/solver.h"

#include <library_types.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/base/library.h"
#include "cuda/runtime.h"

// What is used of cusolverDn.h, so that building does not need it.
enum { ALLOCATION_FAILED = 2, INVALID_VALUE = 3, WITH_VECTORS = 1, LOWER = 0 };

#define PROBLEM                                                                                   \
  void *handle, void *parameters, int job, int triangle, int64_t n, cudaDataType a_type, void *a, \
      int64_t leading, cudaDataType values_type, void *values, cudaDataType compute_type
#define WORKSPACE void *on_device, size_t device_bytes, void *on_host, size_t host_bytes, int *info

static struct {
  int (*GetProperty)(libraryPropertyType which, int *value);
  int (*DnCreate)(void **handle);
  int (*DnCreateParams)(void **parameters);
  int (*DnSetStream)(void *handle, cudaStream_t stream);
  int (*DnXsyevd_bufferSize)(PROBLEM, size_t *device_bytes, size_t *host_bytes);
  int (*DnXsyevd)(PROBLEM, WORKSPACE);
  // From CUDA 12.6 on.
  int (*DnXsyevBatched_bufferSize)(PROBLEM, size_t *device_bytes, size_t *host_bytes,
                                   int64_t batch);
  int (*DnXsyevBatched)(PROBLEM, WORKSPACE, int64_t batch);
} solver;

#define SYMBOL(name, ...) \
  { "cusolver" #name, (void *)&solver.name, __VA_ARGS__ }
static const Symbol symbols[] = {SYMBOL(GetProperty, false),
                                 SYMBOL(DnCreate, false),
                                 SYMBOL(DnCreateParams, false),
                                 SYMBOL(DnSetStream, false),
                                 SYMBOL(DnXsyevd_bufferSize, false),
                                 SYMBOL(DnXsyevd, false),
                                 SYMBOL(DnXsyevBatched_bufferSize, true),
                                 SYMBOL(DnXsyevBatched, true),
                                 {NULL}};
static Library library = {
    CUDART_VERSION >= 13000 ? "libcusolver.so.12" : "libcusolver.so.11",
    "Eigenvalues and singular values of large matrices need cuSOLVER. Install "
    "the toolkit's, or add its folder to LD_LIBRARY_PATH",
    symbols};

// A handle has workspace of its own, so it serves one call at a time, to its end.
typedef struct {
  pthread_mutex_t lock;
  void *handle, *parameters;
} Solver;
static Solver solvers[MAX_GPUS + 1]; // glibc's mutex initialiser is all zeros

// Scratch holds the workspace, and then an `info` for each matrix.
typedef struct {
  int64_t together; // matrices in one call
  bool is_batched;
  size_t device_bytes, host_bytes;
} Method;

static Status check(const Device *device, int status) {
  if (status == 0) return STATUS_OK;
  TRY(cuda_check_fatal(device));
  if (status == ALLOCATION_FAILED)
    return FAIL(STATUS_OUT_OF_MEMORY, "cuSOLVER ran out of memory on %s", device->label);
  if (status == INVALID_VALUE) return INVALID("the matrix is too large for cuSOLVER");
  return FAIL(STATUS_FAILED, "cuSOLVER failed on %s, with status %d", device->label, status);
}

static cudaDataType type_of(const SpectrumPlan *plan) {
  return plan->dtype == DTYPE_FLOAT32 ? CUDA_R_32F : CUDA_R_64F;
}

#define PROBLEM_AT(first)                                                             \
  own->handle, own->parameters, WITH_VECTORS, LOWER, plan->n, type_of(plan),          \
      (char *)plan->a + (first)*plan->n * plan->n *dtype_size(plan->dtype), plan->n,  \
      type_of(plan), (char *)plan->values + (first)*plan->n *dtype_size(plan->dtype), \
      type_of(plan)

static Status choose(const Device *device, Solver *own, const SpectrumPlan *plan, Method *method) {
  if (!own->parameters) TRY(check(device, solver.DnCreateParams(&own->parameters)));
  void *handle = own->handle;
  if (!handle) TRY(check(device, solver.DnCreate(&handle)));
  own->handle = handle;
  const int64_t most_entries = 1 << 26; // which bounds the workspace
  int64_t fit = most_entries / (plan->n * plan->n);
  *method = (Method){1, solver.DnXsyevBatched && fit > 1};
  if (!method->is_batched)
    return check(device, solver.DnXsyevd_bufferSize(PROBLEM_AT(0), &method->device_bytes,
                                                    &method->host_bytes));
  method->together = fit < plan->batch ? fit : plan->batch;
  return check(device, solver.DnXsyevBatched_bufferSize(PROBLEM_AT(0), &method->device_bytes,
                                                        &method->host_bytes, method->together));
}

Status solver_prepare(const Device *device, const SpectrumPlan *plan, Preparation *preparation) {
  TRY(library_load(&library));
  CUDA_ENTER(device);
  Solver *own = &solvers[device->index];
  Method *method = (Method *)preparation->choice;
  pthread_mutex_lock(&own->lock);
  Status status = choose(device, own, plan, method);
  pthread_mutex_unlock(&own->lock);
  method->device_bytes = (method->device_bytes + 255) / 256 * 256;
  preparation->scratch_bytes = method->device_bytes + plan->batch * sizeof(int);
  return status;
}

static Status decompose(const Launch *launch, Solver *own, const SpectrumPlan *plan, int *reports,
                        void *on_host) {
  const Device *device = launch->device;
  const Method *method = (const Method *)launch->preparation->choice;
  int *info = (int *)((char *)launch->scratch + method->device_bytes);
  TRY(check(device, solver.DnSetStream(own->handle, launch->stream)));
#define WORKSPACE_AT(first) \
  launch->scratch, method->device_bytes, on_host, method->host_bytes, info + (first)
  for (int64_t first = 0; first < plan->batch; first += method->together) {
    int64_t left = plan->batch - first, count = left < method->together ? left : method->together;
    TRY(check(device, method->is_batched
                          ? solver.DnXsyevBatched(PROBLEM_AT(first), WORKSPACE_AT(first), count)
                          : solver.DnXsyevd(PROBLEM_AT(first), WORKSPACE_AT(first))));
  }
  return cuda_check(device,
                    cudaMemcpyAsync(reports, info, plan->batch * sizeof *info,
                                    cudaMemcpyDeviceToHost, launch->stream),
                    "finding eigenvalues");
}

Status solver_run(const Launch *launch, const SpectrumPlan *plan) {
  const Method *method = (const Method *)launch->preparation->choice;
  size_t report_bytes = (plan->batch * sizeof(int) + 255) / 256 * 256;
  int *reports = malloc(report_bytes + method->host_bytes);
  if (!reports) return NO_HOST_MEMORY();
  Solver *own = &solvers[launch->device->index];
  pthread_mutex_lock(&own->lock);
  Status status = decompose(launch, own, plan, reports, (char *)reports + report_bytes);
  cudaError_t error = cudaStreamSynchronize(launch->stream);
  solver.DnSetStream(own->handle, NULL); // this one may go
  pthread_mutex_unlock(&own->lock);
  if (status == STATUS_OK) status = cuda_check(launch->device, error, "finding eigenvalues");
  for (int64_t i = 0; status == STATUS_OK && i < plan->batch; i++)
    if (reports[i] && !launch->fault->raised)
      *launch->fault = (Fault){matrix_number(i, plan->batch), .raised = FAULT_UNCONVERGED};
  free(reports);
  return status;
}

void solver_examine(Installation *installation) {
  if (library_load(&library) != STATUS_OK) return;
  for (libraryPropertyType which = MAJOR_VERSION; which <= PATCH_LEVEL; which++) {
    int part = 0;
    solver.GetProperty(which, &part);
    installation->solver_version = 100 * installation->solver_version + part;
  }
  library_path(library.file, symbols[0].name, installation->solver_path,
               sizeof installation->solver_path);
}
