// Kernels are registered and launched, and their pointers checked, but they do not run.
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's names and signatures

enum { MOST_KERNELS = 8192 };

typedef struct {
  const void *function;
  const char *name;
  const unsigned char *fat_binary;
  bool measured;
  uint16_t parameter_bytes[MOST_PARAMETERS]; // ends with 0
} Kernel;

static Kernel kernels[MOST_KERNELS];
static int kernel_count;

EXPORT void **__cudaRegisterFatBinary(void *wrapper) { return wrapper; }
EXPORT void __cudaRegisterFatBinaryEnd(void **handle) {}
EXPORT void __cudaUnregisterFatBinary(void **handle) {}
EXPORT void __cudaRegisterVar(void) {}
EXPORT char __cudaInitModule(void **handle) { return 1; }

// The wrapper's second word points to the fat binary.
EXPORT void __cudaRegisterFunction(void **handle, const char *function, char *device_function,
                                   const char *name) {
  LOCKED;
  if (kernel_count < MOST_KERNELS) kernels[kernel_count++] = (Kernel){function, name, handle[1]};
}

// NOLINTEND(bugprone-reserved-identifier)

static uint64_t read_unsigned(const unsigned char *bytes, size_t size) {
  uint64_t value = 0;
  memcpy(&value, bytes, size);
  return value;
}

// The section is a run of attributes: a format, a tag, two bytes, and for format 4 that many more.
static void read_parameters(const unsigned char *info, size_t size, uint16_t *parameter_bytes) {
  enum { SIZED_FORMAT = 4, PARAMETER_TAG = 0x17 };
  for (const unsigned char *end = info + size; info < end;
       info += 4 + (info[0] == SIZED_FORMAT ? read_unsigned(info + 2, 2) : 0)) {
    if (info[0] != SIZED_FORMAT || info[1] != PARAMETER_TAG) continue;
    uint64_t position = read_unsigned(info + 8, 2);
    if (position < MOST_PARAMETERS - 1)
      parameter_bytes[position] = (uint16_t)(read_unsigned(info + 12, 4) >> 18);
  }
}

void measure_parameters(const unsigned char *image, const char *kernel, uint16_t *parameter_bytes) {
  const Elf64_Ehdr *header = (const void *)image;
  const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
  const char *names = (const char *)image + sections[header->e_shstrndx].sh_offset;
  for (int i = 0; i < header->e_shnum; i++) {
    const char *name = names + sections[i].sh_name;
    if (strncmp(name, ".nv.info.", 9) == 0 && strcmp(name + 9, kernel) == 0)
      read_parameters(image + sections[i].sh_offset, sections[i].sh_size, parameter_bytes);
  }
}

// Only a kernel's machine code says how large its parameters are. Where the build compressed that,
// they stay unknown, and the kernel's pointers unchecked.
static void measure(Kernel *kernel) {
  kernel->measured = true;
  const unsigned char *image =
      memmem(kernel->fat_binary, read_unsigned(kernel->fat_binary + 8, 8), ELFMAG, SELFMAG);
  if (image && (uintptr_t)image % 8 == 0)
    measure_parameters(image, kernel->name, kernel->parameter_bytes);
}

static Kernel *find_kernel(const void *function) {
  for (Kernel *kernel = kernels; kernel < kernels + kernel_count; kernel++)
    if (kernel->function == function) return kernel;
  return NULL;
}

EXPORT const int scans_kernel_arguments = 1; // see kernels/common/launch.cuh

cudaError_t launch_measured(const char *name, const uint16_t *parameter_bytes, dim3 grid,
                            dim3 block, void **arguments, cudaStream_t stream) {
  CHECK(resolve_stream(&stream));
  uint64_t threads = (uint64_t)block.x * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 ||
      !threads || threads > 1024)
    CHECK(VIOLATION(cudaErrorInvalidConfiguration, "%s was given an impossible grid", name));
  // Any aligned word that falls among a GPU's addresses, or in pinned memory, is taken for a
  // pointer.
  Work work = {WORK_LAUNCH, name};
  for (int i = 0; parameter_bytes[i]; i++)
    for (size_t word = 0; word < parameter_bytes[i] / sizeof(void *); word++) {
      const void *address = ((const void **)arguments[i])[word];
      if (work.count < MOST_OPERANDS && (was_allocated(address) || block_at(address)))
        work.operands[work.count++] = address;
    }
  return submit(stream, &work);
}

// A GPU that the build has no machine code for needs a driver as new as the toolkit.
static cudaError_t check_ptx(void) {
  char family[16];
  snprintf(family, sizeof family, "sm_%d", (int)number(current_gpu, "capability") / 10);
  bool is_older = setting(0, "cudaVersion") && number(0, "cudaVersion") < CUDART_VERSION;
  return is_older && !strstr(CUDA_TARGETS, family) ? cudaErrorUnsupportedPtxVersion : cudaSuccess;
}

static cudaError_t launch(const void *function, dim3 grid, dim3 block, void **arguments,
                          cudaStream_t stream) {
  Kernel *kernel = find_kernel(function);
  if (!kernel)
    return remember(VIOLATION(cudaErrorInvalidDeviceFunction, "an unknown kernel was launched"));
  CHECK(check_ptx());
  if (!kernel->measured) measure(kernel);
  return launch_measured(kernel->name, kernel->parameter_bytes, grid, block, arguments, stream);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  return launch(function, grid, block, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *shape, const void *function,
                                void **arguments) {
  ENTER(NEEDS_CONTEXT);
  return launch(function, shape->gridDim, shape->blockDim, arguments, shape->stream);
}

// What nvcc turns `kernel<<<...>>>(...)` into.
// NOLINTBEGIN(bugprone-reserved-identifier)
static _Thread_local cudaLaunchConfig_t pushed;

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared,
                                            cudaStream_t stream) {
  pushed = (cudaLaunchConfig_t){grid, block, shared, stream};
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                              cudaStream_t *stream) {
  *grid = pushed.gridDim;
  *block = pushed.blockDim;
  *shared = pushed.dynamicSmemBytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
  *kernel = function;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                      size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute,
                                 int value) {
  ENTER(NEEDS_CONTEXT);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
  ENTER(NEEDS_CONTEXT);
  int capability = (int)number(current_gpu, "capability");
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024, .ptxVersion = capability, .binaryVersion = capability};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *count, const void *function,
                                           const cudaLaunchConfig_t *shape) {
  ENTER(NEEDS_CONTEXT);
  *count = (int)number(current_gpu, "multiprocessors");
  for (unsigned i = 0; i < shape->numAttrs; i++) {
    const cudaLaunchAttributeValue *value = &shape->attrs[i].val;
    if (shape->attrs[i].id == cudaLaunchAttributeClusterDimension)
      *count /= (int)(value->clusterDim.x * value->clusterDim.y * value->clusterDim.z);
  }
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *function,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  *count = 2048 / threads;
  return cudaSuccess;
}
