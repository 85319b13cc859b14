// Fused elementwise programs on a GPU: a kernel for each, compiled when a capture ends.
#include <string.h>

#include "core/base/cleanup.h"
#include "cuda/driver.h"
#include "cuda/jit/fused_compiler.h"
#include "cuda/jit/fused_source.h"
#include "cuda/operations.h"
#include "cuda/runtime.h"

enum { PACK_BYTES = 16 };

// The kernel counts in 32 bits, and its last block reaches past the end.
static bool fits_32_bits(const FusedPlan *plan) {
  const int64_t most = INT32_MAX - (1 << 20);
  bool fits = plan->count <= most;
  for (int i = 0; i < plan->operand_count; i++) {
    int64_t reach = 0;
    for (int d = 0; d < plan->rank; d++)
      reach += (plan->size[d] - 1) * llabs(plan->operands[i].stride[d]);
    fits &= reach <= most;
  }
  return fits;
}

static bool moves_in_packs(const FusedPlan *plan, int lanes) {
  int last = plan->rank - 1;
  bool moves = last == 0 || plan->size[last] % lanes == 0;
  for (const FusedOperand *operand = plan->operands; operand < plan->operands + plan->operand_count;
       operand++) {
    if (operand->stride[last] == 0) continue;
    moves &= operand->stride[last] == 1 &&
             (uintptr_t)operand->data % (lanes * dtype_size(operand->dtype)) == 0;
    for (int d = 0; d < last; d++) moves &= operand->stride[d] % lanes == 0;
  }
  return moves;
}

// Enough loads in flight to fill the memory's pipeline, unless that would leave cores idle.
static FusedLayout choose_layout(const FusedPlan *plan, int multiprocessors) {
  size_t widest = 2, all = 0;
  for (const FusedOperand *operand = plan->operands; operand < plan->operands + plan->operand_count;
       operand++) {
    if (operand->stride[plan->rank - 1] == 0) continue;
    if (dtype_size(operand->dtype) > widest) widest = dtype_size(operand->dtype);
    all += dtype_size(operand->dtype);
  }
  FusedLayout layout = {1, (int)(PACK_BYTES / widest)};
  if (plan->count == 1 || !moves_in_packs(plan, layout.lanes)) layout.lanes = 1;
  while (layout.packs * layout.lanes < 8 && all * layout.packs * layout.lanes < 48 &&
         plan->count / layout.packs / layout.lanes > (int64_t)multiprocessors * 4096)
    layout.packs *= 2;
  return layout;
}

// It stays loaded for the life of the process: unloading would wait for the whole device.
typedef struct Loaded {
  struct Loaded *next;
  CUfunction function;
  char source[];
} Loaded;

static Loaded *_Atomic loaded_on[MAX_GPUS + 1];

static Status load(const Device *device, const char *source, CUfunction *function) {
  Loaded *loaded = loaded_on[device->index];
  while (loaded && strcmp(loaded->source, source) != 0) loaded = loaded->next;
  if (loaded) {
    *function = loaded->function;
    return STATUS_OK;
  }
  __attribute__((cleanup(binary_release))) Binary binary = {0};
  TRY(compile_fused(source, cuda_device(device)->capability, &binary));
  CUDA_ENTER(device);
  CUmodule module = NULL;
  CUresult result = driver.cuModuleLoadData(&module, binary.image);
  if (result == CUDA_SUCCESS) result = driver.cuModuleGetFunction(function, module, FUSED_ENTRY);
  if (result != CUDA_SUCCESS && module) driver.cuModuleUnload(module);
  TRY(cuda_check(device, (cudaError_t)result, "loading a fused kernel"));

  loaded = malloc(sizeof *loaded + strlen(source) + 1);
  if (!loaded) return NO_HOST_MEMORY();
  *loaded = (Loaded){loaded_on[device->index], *function};
  memcpy(loaded->source, source, strlen(source) + 1);
  while (!atomic_compare_exchange_weak(&loaded_on[device->index], &loaded->next, loaded)) continue;
  return STATUS_OK;
}

typedef struct {
  FusedLayout layout;
  CUfunction function;
} Prepared;

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  const FusedPlan *plan = untyped;
  if (!fits_32_bits(plan)) return STATUS_DECLINED;
  Prepared *prepared = (Prepared *)preparation->choice;
  prepared->layout = choose_layout(plan, cuda_device(device)->multiprocessors);
  FREED char *source = fused_source(plan, prepared->layout);
  return source ? load(device, source, &prepared->function) : NO_HOST_MEMORY();
}

// In the order of `fused_source`.
typedef struct {
  int count;
  void *addresses[2 + 2 * FUSED_OPERANDS + (1 + MAP_INPUTS) * MOST_FUSED];
  int32_t elements, numbers[1 + FUSED_OPERANDS][MAX_RANK];
  uint64_t scalars[FUSED_INSTRUCTIONS][1 + MAP_INPUTS];
} Arguments;

static void add_numbers(Arguments *arguments, int row, const int64_t *numbers) {
  for (int d = 0; d < MAX_RANK; d++) arguments->numbers[row][d] = (int32_t)numbers[d];
  arguments->addresses[arguments->count++] = arguments->numbers[row];
}

static void add_scalar(Arguments *arguments, uint64_t *slot, Dtype dtype, Scalar scalar) {
  scalar_store(compute_dtype(dtype), slot,
               dtype_is_float(dtype) ? scalar_from_real(scalar.real) : scalar);
  arguments->addresses[arguments->count++] = slot;
}

static void list_arguments(Arguments *arguments, const FusedPlan *plan) {
  arguments->elements = (int32_t)plan->count;
  arguments->addresses[0] = &arguments->elements;
  arguments->count = 1;
  add_numbers(arguments, 0, plan->size);
  for (int i = 0; i < plan->operand_count; i++) {
    arguments->addresses[arguments->count++] = (void *)&plan->operands[i].data;
    add_numbers(arguments, 1 + i, plan->operands[i].stride);
  }
  for (int i = 0; i < plan->instruction_count; i++) {
    const Instruction *instruction = &plan->instructions[i];
    if (instruction->kind != INSTRUCTION_MAP) continue;
    add_scalar(arguments, &arguments->scalars[i][0], instruction->dtype, instruction->scale);
    for (int input = 0; input < MAP_INPUTS; input++)
      if (takes_number(instruction, input))
        add_scalar(arguments, &arguments->scalars[i][1 + input], instruction->dtype,
                   instruction->constant[input]);
  }
}

static Status run(const Launch *launch, const void *untyped) {
  const FusedPlan *plan = untyped;
  const Prepared *prepared = (const Prepared *)launch->preparation->choice;
  Arguments arguments;
  list_arguments(&arguments, plan);
  int64_t each = (int64_t)FUSED_THREADS * prepared->layout.packs * prepared->layout.lanes;
  // As `launch_dependent` does, in kernels/common/launch.cuh.
  CUlaunchAttribute dependent = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
  CUlaunchConfig shape = {(unsigned)((plan->count + each - 1) / each),
                          1,
                          1,
                          FUSED_THREADS,
                          1,
                          1,
                          .hStream = launch->stream,
                          .attrs = &dependent,
                          .numAttrs = CUDART_VERSION >= 13000 &&
                                      cuda_device(launch->device)->capability >= 90};
  CUresult result = driver.cuLaunchKernelEx(&shape, prepared->function, arguments.addresses, NULL);
  return cuda_check(launch->device, (cudaError_t)result, "starting a fused kernel");
}

const Operation cuda_fused = {run, prepare};
