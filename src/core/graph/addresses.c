// Every pointer of every plan must be listed here, which spec/graph/addresses_spec.lua checks.
#include "core/graph/addresses.h"

#include "core/device/collectives.h"
#include "core/plans/attention.h"
#include "core/plans/batched_copy.h"
#include "core/plans/binary_entropy.h"
#include "core/plans/channel_norm.h"
#include "core/plans/convolution.h"
#include "core/plans/copy.h"
#include "core/plans/cross.h"
#include "core/plans/cross_entropy.h"
#include "core/plans/fused.h"
#include "core/plans/generate_strided.h"
#include "core/plans/histogram.h"
#include "core/plans/index.h"
#include "core/plans/likelihood.h"
#include "core/plans/linalg.h"
#include "core/plans/mask.h"
#include "core/plans/matmul.h"
#include "core/plans/mode.h"
#include "core/plans/multinomial.h"
#include "core/plans/optimizer.h"
#include "core/plans/pooling.h"
#include "core/plans/reduce.h"
#include "core/plans/rotary.h"
#include "core/plans/row_norm.h"
#include "core/plans/scan.h"
#include "core/plans/softmax.h"
#include "core/plans/sort.h"
#include "core/plans/transfer.h"
#include "core/plans/triangle.h"

_Static_assert(1 + 3 * MOST_TENSORS <= MOST_ADDRESSES && 2 * MOST_PIECES <= MOST_ADDRESSES,
               "they fit");

static void add(Addresses *found, const void *plan, const void *const *members, size_t count) {
  for (size_t i = 0; i < count; i++)
    found->offsets[found->count++] = (uint16_t)((const char *)members[i] - (const char *)plan);
}

#define AT(...)                                \
  add(found, p, (const void *[]){__VA_ARGS__}, \
      sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *))
#define AT_EACH(count, ...) \
  for (int i = 0; i < (count); i++) AT(__VA_ARGS__)
#define AT_WALK(walk) AT_EACH(MAX_OPERANDS, &(walk).data[i])
#define PLAN(name, Plan, ...) \
  static void in_##name(const Plan *p, Addresses *found) { __VA_ARGS__; }

// clang-format off
PLAN(attention, AttentionPlan, AT(&p->q.data, &p->k.data, &p->v.data, &p->out.data, &p->d_q.data,
     &p->d_k.data, &p->d_v.data, &p->d_out.data, &p->mask.data, &p->length, &p->statistics))
PLAN(batched_copy, BatchedCopyPlan, AT_EACH(p->count, &p->pieces[i].to, &p->pieces[i].from))
PLAN(binary_entropy, BinaryEntropyPlan, AT(&p->logits, &p->targets, &p->losses))
PLAN(channel_norm, ChannelNormPlan, AT(&p->input, &p->weight, &p->bias, &p->gradient, &p->result,
     &p->statistics, &p->running_mean, &p->running_variance, &p->batches, &p->weight_gradient,
     &p->bias_gradient, &p->addend, &p->rectified, &p->gradient_used))
PLAN(cholesky, CholeskyPlan, AT(&p->a.data))
PLAN(collective, CollectivePlan, AT(&p->from, &p->to))
PLAN(convolution, ConvolutionPlan, AT(&p->bias); AT_EACH(CONVOLUTION_TENSORS, &p->data[i]))
PLAN(copy, CopyPlan, AT_WALK(p->walk))
PLAN(cross, CrossPlan, AT_WALK(p->lines.starts))
PLAN(cross_entropy, CrossEntropyPlan, AT(&p->logits, &p->targets, &p->weight, &p->gradient,
     &p->result, &p->statistics))
PLAN(finite, FinitePlan, AT(&p->a.data))
PLAN(fused, FusedPlan, AT_EACH(p->operand_count, &p->operands[i].data))
PLAN(generate, GeneratePlan, AT(&p->data, &p->chances, &p->at_replay))
PLAN(generate_strided, StridedGeneratePlan, AT(&p->samples.data, &p->samples.chances,
     &p->samples.at_replay); AT_WALK(p->walk))
PLAN(histogram, HistogramPlan, AT(&p->result); AT_WALK(p->walk))
PLAN(index, IndexPlan, AT(&p->origin); AT_WALK(p->walk))
PLAN(likelihood, LikelihoodPlan, AT(&p->targets, &p->weight, &p->scores, &p->result))
PLAN(lu, LuPlan, AT(&p->a.data, &p->pivots))
PLAN(lu_result, LuResultPlan, AT(&p->lu.data, &p->pivots, &p->order, &p->determinant))
PLAN(map, MapPlan, AT_WALK(p->walk))
PLAN(mask, MaskPlan, AT(&p->mask, &p->totals, &p->elements, &p->packed, &p->sorted.elements,
     &p->lengths))
PLAN(matmul, MatmulPlan, AT(&p->a.data, &p->b.data, &p->c.data, &p->bias, &p->step.result.data,
     &p->step.other.data); AT_EACH(2, &p->packings[i].data, &p->packings[i].turned))
PLAN(mode, ModePlan, AT(&p->sorted.elements, &p->origins); AT_WALK(p->lines.starts))
PLAN(multinomial, MultinomialPlan, AT(&p->weights, &p->largest, &p->numbers, &p->shares, &p->drawn))
PLAN(optimizer, OptimizerPlan, AT(&p->scalar);
     AT_EACH(p->count, &p->entries[i].values, &p->entries[i].gradient, &p->entries[i].state))
PLAN(pooling, PoolingPlan, AT(&p->source, &p->result, &p->winners))
PLAN(qr, QrPlan, AT(&p->a.data, &p->v.data, &p->s.data))
PLAN(reduce, ReducePlan, AT_WALK(p->lines.starts))
PLAN(rotary, RotaryPlan, AT(&p->x.data, &p->out.data, &p->offset_on_device))
PLAN(row_norm, RowNormPlan, AT(&p->input, &p->weight, &p->bias, &p->gradient, &p->result,
     &p->statistics, &p->weight_gradient, &p->bias_gradient, &p->addend, &p->narrow_result))
PLAN(scan, ScanPlan, AT_WALK(p->lines.starts))
PLAN(softmax, SoftmaxPlan, AT_WALK(p->lines.starts))
PLAN(sort, SortPlan, AT(&p->source, &p->values, &p->indices))
PLAN(spectrum, SpectrumPlan, AT(&p->a, &p->values, &p->u, &p->vt))
PLAN(substitution, SubstitutionPlan, AT(&p->triangle.data, &p->b.data))
PLAN(transfer, TransferPlan, AT(&p->to.data, &p->from.data))
PLAN(triangle, TrianglePlan, AT_WALK(p->walk))
// clang-format on

// A user's kernel has none that matter here, since it is given real memory.
void find_addresses(const Sequence *sequence, const Step *step, Addresses *found) {
  const void *plan = step->plan;
  found->count = 0;
#define FIND(name) \
  if (STEP_IS(sequence, step, name)) in_##name(plan, found);
  OPERATIONS(FIND)
  if (step_is_collective(sequence, step)) in_collective(plan, found);
}
