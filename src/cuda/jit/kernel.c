// Loading and launching users' kernels. CUDA 12's runtime cannot, so the driver does.
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"
#include "cuda/jit/compiler.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

static Status check(const Program *program, CUresult result, const char *doing) {
  return cuda_check(program->device, (cudaError_t)result, doing);
}

static Status read_attribute(const Program *program, CUfunction_attribute attribute, int *value) {
  return check(program, driver.cuFuncGetAttribute(value, attribute, program->function),
               "loading a kernel");
}

static Status measure(Program *program) {
  TRY(read_attribute(program, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &program->max_threads));
  TRY(read_attribute(program, CU_FUNC_ATTRIBUTE_NUM_REGS, &program->registers));
  TRY(read_attribute(program, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, &program->static_shared));
  int shared = 0;
  TRY(cuda_check(program->device,
                 cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                        cuda_device(program->device)->ordinal),
                 "loading a kernel"));
  program->max_shared = shared - program->static_shared;
  // More than 48 KB must be asked for. A launch still takes only what it names.
  return check(program,
               driver.cuFuncSetAttribute(program->function,
                                         CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         program->max_shared),
               "loading a kernel");
}

typedef struct Loaded {
  struct Loaded *next;
  Binary binary;
  Program program;
} Loaded;

// By device index. Compiling the same kernel again and again must not fill the GPU. The code is
// compared, not the source, since a header that it includes may have changed.
static Loaded *_Atomic loaded_on[MAX_GPUS + 1];

static const Program *find_loaded(const Device *device, const Binary *binary) {
  for (const Loaded *loaded = loaded_on[device->index]; loaded; loaded = loaded->next)
    if (loaded->binary.size == binary->size && strcmp(loaded->binary.entry, binary->entry) == 0 &&
        memcmp(loaded->binary.image, binary->image, binary->size) == 0)
      return &loaded->program;
  return NULL;
}

static Status load_binary(const Binary *binary, Program *program) {
  CUmodule module = NULL;
  CUfunction function = NULL;
  TRY(check(program, driver.cuModuleLoadData(&module, binary->image), "loading a kernel"));
  Status status = check(program, driver.cuModuleGetFunction(&function, module, binary->entry),
                        "loading a kernel");
  program->function = function;
  program->prints = memmem(binary->image, binary->size, "vprintf", strlen("vprintf"));
  if (status == STATUS_OK) status = measure(program);
  if (status != STATUS_OK) driver.cuModuleUnload(module);
  return status;
}

static Status load(Device *device, const KernelSource *source, const Program **found) {
  CUDA_ENTER(device);
  __attribute__((cleanup(binary_release))) Binary binary = {0};
  Program program = {device};
  TRY(compile_kernel(source, cuda_device(device)->capability, &binary, &program));
  *found = find_loaded(device, &binary);
  if (*found) return STATUS_OK;

  Loaded *loaded = malloc(sizeof *loaded);
  Status status = loaded ? load_binary(&binary, &program) : NO_HOST_MEMORY();
  if (status != STATUS_OK) {
    free(loaded);
    return status;
  }
  *loaded = (Loaded){loaded_on[device->index], binary, program};
  binary = (Binary){0};
  while (!atomic_compare_exchange_weak(&loaded_on[device->index], &loaded->next, loaded)) continue;
  *found = &loaded->program;
  return STATUS_OK;
}

static void do_nothing(void *unused) { (void)unused; }

static Status launch_kernel(const Launch *launch, const void *untyped) {
  const KernelPlan *plan = untyped;
  const int64_t *grid = plan->geometry.grid, *block = plan->geometry.block;
  void *arguments[MAX_PARAMETERS];
  char *next = (char *)plan->arguments;
  for (int i = 0; i < plan->program->parameter_count; i++) {
    arguments[i] = next;
    next += argument_bytes(&plan->program->parameters[i]);
  }
  TRY(check(plan->program,
            driver.cuLaunchKernel(plan->program->function, grid[0], grid[1], grid[2], block[0],
                                  block[1], block[2], plan->geometry.shared, launch->stream,
                                  arguments, NULL),
            "starting a kernel"));
  // CUDA writes out what a kernel printed before a host function, but not in a wait that polls, as
  // all of ours do. The launch stands whatever becomes of this, so it must not be tried again.
  if (plan->program->prints && cudaLaunchHostFunc(launch->stream, do_nothing, NULL) != cudaSuccess)
    cudaGetLastError();
  return STATUS_OK;
}

const struct Compiler cuda_compiler = {load, {launch_kernel}};
