// Tensor cores convolve images whose channels are last, and cuDNN would transpose every operand of
// every pass. So a block may get a twin in that layout, which the norms and the elementwise steps
// that follow use as well. A copy brings whichever of the two a step needs up to date.
#include <stdlib.h>
#include <string.h>

#include "core/graph/passes.h"
#include "core/plans/channel_norm.h"
#include "core/plans/convolution.h"
#include "core/plans/copy.h"

typedef struct {
  int64_t images, channels, places;
} Extent;

typedef struct {
  enum { ORIGINAL, BOTH, TWIN } current; // where the block's value is
  int block;                             // the twin, or 0
  Dtype dtype;
  Extent extent;
} Twin;

// An address in a plan, of a packed tensor that is to have its channels last.
typedef struct {
  void **address;
  Dtype dtype;
  Extent extent;
  bool is_result;
  int block;
} Operand;

typedef struct {
  Sequence *sequence;
  Twin *twins; // for each recorded block
  Step *step;
  Operand operands[MAX_OPERANDS];
  int operand_count;
} Rewrite;

static int64_t count_in(Extent extent) { return extent.images * extent.channels * extent.places; }

static Status transpose(Rewrite *rewrite, int block, bool to_twin) {
  Sequence *sequence = rewrite->sequence;
  Twin *twin = &rewrite->twins[block];
  Memory *to = sequence->blocks[to_twin ? twin->block : block].memory,
         *from = sequence->blocks[to_twin ? block : twin->block].memory;
  int64_t rows = to_twin ? twin->extent.places : twin->extent.channels,
          columns = to_twin ? twin->extent.channels : twin->extent.places, area = rows * columns;
  CopyPlan plan = {twin->dtype, twin->dtype};
  int64_t images = twin->extent.images;
  plan.walk =
      images == 1
          ? (Walk){2, area, {rows, columns}, {{columns, 1}, {1, rows}}}
          : (Walk){
                3, images * area, {images, rows, columns}, {{area, columns, 1}, {area, 1, rows}}};
  plan.walk.data[0] = to->data;
  plan.walk.data[1] = from->data;
  Access accesses[] = {{.memory = to, .writes = true}, {.memory = from}};
  TRY(sequence_record(sequence,
                      &(Task){sequence->place->backend->copy, &plan, sizeof plan, accesses, 2},
                      &(Launch){0}));
  step_use(sequence->steps[sequence->step_count - 1], (Use){BLOCK_EVERYTHING});
  twin->current = BOTH;
  return STATUS_OK;
}

static Status update_original(Rewrite *rewrite, int block) {
  return rewrite->twins[block].current == TWIN ? transpose(rewrite, block, false) : STATUS_OK;
}

static Status update_twin(Rewrite *rewrite, const Operand *operand) {
  Sequence *sequence = rewrite->sequence;
  Twin *twin = &rewrite->twins[operand->block];
  if (twin->dtype != operand->dtype || twin->extent.channels != operand->extent.channels ||
      twin->extent.places != operand->extent.places) {
    TRY(update_original(rewrite, operand->block));
    *twin = (Twin){ORIGINAL, twin->block, operand->dtype, operand->extent};
  }
  if (!twin->block) {
    OWNED_MEMORY memory = NULL;
    TRY(sequence_reserve(sequence, sequence->blocks[operand->block].bytes, &memory, &twin->block));
    sequence->blocks[twin->block].temporary = true;
  }
  return operand->is_result || twin->current != ORIGINAL ? STATUS_OK
                                                         : transpose(rewrite, operand->block, true);
}

// The twin that alone has the value at this address, or NULL.
static const Twin *only_in_twin(const Rewrite *rewrite, const void *address) {
  int block = step_block_at(rewrite->sequence, rewrite->step, address);
  return block != NOWHERE && rewrite->twins[block].current == TWIN ? &rewrite->twins[block] : NULL;
}

// Returns false unless the tensor is a whole block, which no other operand takes in another shape.
static bool add_operand(Rewrite *rewrite, Operand operand) {
  operand.block = step_block_at(rewrite->sequence, rewrite->step, *operand.address);
  if (operand.block == NOWHERE) return false;
  const Block *block = &rewrite->sequence->blocks[operand.block];
  for (int i = 0; i < rewrite->operand_count; i++) {
    const Operand *other = &rewrite->operands[i];
    if (other->block == operand.block && (other->extent.channels != operand.extent.channels ||
                                          other->extent.places != operand.extent.places))
      return false;
  }
  rewrite->operands[rewrite->operand_count++] = operand;
  return *operand.address == block->memory->data &&
         count_in(operand.extent) * dtype_size(operand.dtype) == block->bytes;
}

// Whether the step's other tensor there, which stays as it is, shares no operand's block.
static bool is_apart(const Rewrite *rewrite, const void *address) {
  int block = step_block_at(rewrite->sequence, rewrite->step, address);
  for (int i = 0; i < rewrite->operand_count; i++)
    if (rewrite->operands[i].block == block) return false;
  return true;
}

// Changes the step's plan, if the backend takes the new one.
static Status replan(const Rewrite *rewrite, const void *plan) {
  Step *step = rewrite->step;
  Preparation preparation = {0};
  TRY(step->operation->prepare(rewrite->sequence->place->device, plan, &preparation));
  memcpy(step->plan, plan, step->plan_size);
  step->preparation = preparation;
  return STATUS_OK;
}

static Status turn_convolution(Rewrite *rewrite) {
  ConvolutionPlan *own = (ConvolutionPlan *)rewrite->step->plan, plan = *own;
  const ConvolutionProblem *problem = &plan.problem;
  const int64_t *y = problem->size[CONVOLUTION_Y];
  // With aligned planes, a pointwise one is a plain product in either layout.
  bool gains = !convolution_is_pointwise(problem) || y[IMAGE_HEIGHT] * y[IMAGE_WIDTH] % 8 != 0;
  Extent extents[CONVOLUTION_TENSORS];
  for (ConvolutionTensor t = 0; t < CONVOLUTION_TENSORS; t++) {
    const int64_t *size = problem->size[t];
    extents[t] = (Extent){size[0], size[1], size[IMAGE_HEIGHT] * size[IMAGE_WIDTH]};
    gains |= only_in_twin(rewrite, plan.data[t]) != NULL;
    if (extents[t].places > 1 &&
        !add_operand(rewrite,
                     (Operand){&own->data[t], problem->dtype, extents[t], t == problem->written}))
      return STATUS_DECLINED;
  }
  for (int t = 0; t < CONVOLUTION_TENSORS; t++)
    if (extents[t].places == 1 && !is_apart(rewrite, plan.data[t])) return STATUS_DECLINED;
  plan.problem.channels_last = true;
  return gains ? replan(rewrite, &plan) : STATUS_DECLINED;
}

static Status turn_norm(Rewrite *rewrite) {
  ChannelNormPlan *own = (ChannelNormPlan *)rewrite->step->plan, plan = *own;
  Extent extent = {plan.samples, plan.channels, plan.places};
  if (plan.channels_last || plan.channels == 1 ||
      !(only_in_twin(rewrite, plan.input) || only_in_twin(rewrite, plan.gradient)) ||
      !add_operand(rewrite, (Operand){(void **)&own->input, plan.dtype, extent}) ||
      !add_operand(rewrite, (Operand){&own->result, plan.dtype, extent, true}) ||
      (plan.gradient &&
       !add_operand(rewrite, (Operand){(void **)&own->gradient, plan.dtype, extent})))
    return STATUS_DECLINED;
  const void *others[] = {plan.weight,       plan.bias,    plan.statistics,
                          plan.running_mean, plan.batches, plan.running_variance};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    if (!is_apart(rewrite, others[i])) return STATUS_DECLINED;
  plan.channels_last = true;
  if (!plan.groups) plan.places *= plan.samples, plan.samples = 1;
  return replan(rewrite, &plan);
}

static bool is_packed(const Walk *walk, int operand) {
  int64_t stride = 1;
  for (int d = walk->rank - 1; d >= 0; stride *= walk->size[d--])
    if (walk->stride[operand][d] != stride) return false;
  return true;
}

// Each tensor must be packed, or else one number, or one for each channel.
static Status turn_elementwise(Rewrite *rewrite, Walk *walk) {
  const Twin *twin = NULL;
  for (int i = 1; i < MAX_OPERANDS && !twin; i++) twin = only_in_twin(rewrite, walk->data[i]);
  if (!twin || walk->count != count_in(twin->extent) || rewrite->step->fault)
    return STATUS_DECLINED;
  Extent extent = twin->extent;
  int channel = walk->rank - 2;
  if (walk->rank > 3 || (channel >= 0 && (walk->size[channel] != extent.channels ||
                                          walk->size[channel + 1] != extent.places)))
    return STATUS_DECLINED;
  Walk turned = {2, walk->count, {extent.images * extent.places, extent.channels}};
  for (int i = 0; i < MAX_OPERANDS; i++) {
    turned.data[i] = walk->data[i];
    if (!walk->data[i] || !is_packed(walk, i)) continue;
    Dtype dtype = step_operand_dtype(rewrite->sequence, rewrite->step, i);
    if (!add_operand(rewrite, (Operand){&walk->data[i], dtype, extent, i == 0}))
      return STATUS_DECLINED;
    turned.stride[i][0] = extent.channels, turned.stride[i][1] = 1;
  }
  for (int i = 0; i < MAX_OPERANDS; i++) {
    if (!walk->data[i] || is_packed(walk, i)) continue;
    if (i == 0 || !is_apart(rewrite, walk->data[i])) return STATUS_DECLINED;
    for (int d = 0; d < walk->rank; d++)
      if (d != channel && walk->stride[i][d] != 0) return STATUS_DECLINED;
    turned.stride[i][1] = channel >= 0 ? walk->stride[i][channel] : 0;
  }
  if (channel >= 0) *walk = turned;
  return STATUS_OK;
}

// Lists the step's operands and changes its plan for them, or declines.
static Status turn(Rewrite *rewrite) {
  const Sequence *sequence = rewrite->sequence;
  EACH_USE(use, rewrite->step) if (use->block == BLOCK_EXPOSED) return STATUS_DECLINED;
  if (STEP_IS(sequence, rewrite->step, convolution)) return turn_convolution(rewrite);
  if (STEP_IS(sequence, rewrite->step, channel_norm)) return turn_norm(rewrite);
  Walk *walk = (Walk *)step_walk(sequence, rewrite->step);
  return walk ? turn_elementwise(rewrite, walk) : STATUS_DECLINED;
}

static void use_twin(Rewrite *rewrite, const Operand *operand) {
  Twin *twin = &rewrite->twins[operand->block];
  *operand->address = rewrite->sequence->blocks[twin->block].memory->data;
  for (int i = 0; i < rewrite->step->use_count; i++)
    if (rewrite->step->uses[i].block == operand->block) rewrite->step->uses[i].block = twin->block;
  if (operand->is_result) twin->current = TWIN;
}

// Moves the step to the end of the sequence, between the copies that it needs.
static Status rewrite_step(Rewrite *rewrite, int position, int block_count) {
  Sequence *sequence = rewrite->sequence;
  Status status = turn(rewrite);
  if (status != STATUS_OK && status != STATUS_DECLINED) return status;
  const Operand *first = rewrite->operands,
                *end = first + (status == STATUS_OK ? rewrite->operand_count : 0);
  for (const Operand *operand = first; operand < end; operand++) TRY(update_twin(rewrite, operand));
  for (const Operand *operand = first; operand < end; operand++) use_twin(rewrite, operand);
  EACH_USE(use, rewrite->step)
  if (use->block < block_count) TRY(update_original(rewrite, use->block));
  EACH_USE(use, rewrite->step)
  if (use->block < block_count && use->writes) rewrite->twins[use->block].current = ORIGINAL;
  sequence->steps[position] = NULL;
  TRY(sequence_append(sequence, rewrite->step));
  for (const Operand *operand = first; operand < end; operand++)
    if (!sequence->blocks[operand->block].temporary) TRY(update_original(rewrite, operand->block));
  return STATUS_OK;
}

Status choose_layouts(Sequence *sequence) {
  int step_count = sequence->step_count, block_count = sequence->block_count;
  Twin *twins = calloc(block_count, sizeof *twins);
  if (!twins) return NO_HOST_MEMORY();
  Status status = STATUS_OK;
  for (int i = 0; status == STATUS_OK && i < step_count; i++)
    status = rewrite_step(&(Rewrite){sequence, twins, sequence->steps[i]}, i, block_count);
  sequence_remove_gaps(sequence);
  free(twins);
  return status;
}
