// Preloaded, so that these few functions of the runtime come before the simulated machine's.
#include "queue.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "core/plans/checksum.h"

// That one library answers to the driver's name too.
#define SIMULATED(name) ((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

enum { CAPACITY = 1024 };

// One thread queues, and one runs.
static struct {
  void (*run)(void *subject);
  int ordinal;
  _Alignas(max_align_t) char subject[96];
} works[CAPACITY];
static atomic_uint queued, finished;

void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); }

static bool is_busy(void) { return queued != finished; }

static void *play_gpu(void *unused) {
  for (;; finished++) {
    while (!is_busy()) pause_briefly();
    SIMULATED(cudaSetDevice)(works[finished % CAPACITY].ordinal);
    works[finished % CAPACITY].run(works[finished % CAPACITY].subject);
  }
  return unused;
}

int current_ordinal(void) {
  int ordinal = 0;
  SIMULATED(cudaGetDevice)(&ordinal);
  return ordinal;
}

void queue_work(void (*run)(void *subject), const void *subject, size_t size) {
  pthread_t thread;
  if (size > sizeof works->subject || (!queued && pthread_create(&thread, NULL, play_gpu, NULL)))
    abort();
  while (queued - finished == CAPACITY) pause_briefly();
  works[queued % CAPACITY].run = run;
  works[queued % CAPACITY].ordinal = current_ordinal();
  memcpy(works[queued % CAPACITY].subject, subject, size);
  queued++;
}

void queue_drain(void) {
  while (is_busy()) pause_briefly();
}

void copy_now(void *to, const void *from, size_t bytes) {
  if (SIMULATED(cudaMemcpyAsync)(to, from, bytes, cudaMemcpyDefault, NULL) != cudaSuccess) abort();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return is_busy() ? cudaErrorNotReady : SIMULATED(cudaStreamQuery)(stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return is_busy() ? cudaErrorNotReady : SIMULATED(cudaEventQuery)(event);
}

cudaError_t cudaDeviceSynchronize(void) {
  queue_drain();
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
  queue_drain();
  return SIMULATED(cudaFreeHost)(ptr);
}

static void run_free(void *address) { SIMULATED(cudaFreeAsync)(*(void **)address, NULL); }

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
  if (!is_busy()) return SIMULATED(cudaFreeAsync)(devPtr, hStream);
  queue_work(run_free, &devPtr, sizeof devPtr);
  return cudaSuccess;
}

typedef struct {
  void *to;
  const void *from;
  size_t bytes;
} Copy;

static void run_copy(void *subject) {
  const Copy *copy = subject;
  copy_now(copy->to, copy->from, copy->bytes);
}

static bool is_pageable(const void *address) {
  struct cudaPointerAttributes attributes;
  SIMULATED(cudaPointerGetAttributes)(&attributes, address);
  return attributes.type == cudaMemoryTypeUnregistered;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (is_pageable(dst) || is_pageable(src)) queue_drain();
  if (!is_busy()) return SIMULATED(cudaMemcpyAsync)(dst, src, count, kind, stream);
  queue_work(run_copy, &(Copy){dst, src, count}, sizeof(Copy));
  return cudaSuccess;
}

// The checksum is the one kernel that runs here, from the same source as on a GPU.
static const void *checksum_kernel;

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's name
EXPORT void __cudaRegisterFunction(void **handle, const char *function, char *device_function,
                                   const char *name) {
  if (strstr(name, "checksum_collective")) checksum_kernel = function;
  SIMULATED(__cudaRegisterFunction)(handle, function, device_function, name);
}
// NOLINTEND(bugprone-reserved-identifier)

typedef struct {
  ChecksumPlan plan;
  ChecksumTally *tally;
} Checksum;

static void run_checksum(void *subject) {
  const Checksum *checksum = subject;
  ChecksumTally tally;
  copy_now(&tally, checksum->tally, sizeof tally);
  checksum_step(&checksum->plan, &tally);
  copy_now(checksum->tally, &tally, sizeof tally);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
  cudaError_t error = SIMULATED(cudaLaunchKernel)(func, gridDim, blockDim, args, sharedMem, stream);
  if (error == cudaSuccess && func == checksum_kernel)
    queue_work(run_checksum, &(Checksum){*(ChecksumPlan *)args[0], *(ChecksumTally **)args[1]},
               sizeof(Checksum));
  return error;
}
