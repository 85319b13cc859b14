// A large float32 product first packs its operands. Later products of the same unchanged operand
// read that packing again.
#include <string.h>

#include "core/base/cleanup.h"
#include "core/graph/passes.h"
#include "core/plans/matmul.h"

// A turned packing saves little, and so is not worth its memory for long, or much of it.
enum { MOST_SEARCHED = 8, FARTHEST_TURNED = 16, LARGEST_TURNED = 256 << 20 };

// A packer is one side of a product, as 2·position + side.
static MatmulPlan *plan_at(const Sequence *sequence, int packer) {
  return (MatmulPlan *)sequence->steps[packer / 2]->plan;
}

static Status prepare_with(const Sequence *sequence, int packer, MatmulPacking packing,
                           Preparation *preparation) {
  MatmulPlan plan = *plan_at(sequence, packer);
  plan.packings[packer % 2] = packing;
  *preparation = (Preparation){0};
  return sequence->steps[packer / 2]->operation->prepare(sequence->place->device, &plan,
                                                         preparation);
}

static void adopt(const Sequence *sequence, int packer, MatmulPacking packing,
                  const Preparation *preparation, Use use) {
  plan_at(sequence, packer)->packings[packer % 2] = packing;
  sequence->steps[packer / 2]->preparation = *preparation;
  step_use(sequence->steps[packer / 2], use);
}

static Status share(Sequence *sequence, int first, int second, bool is_turned) {
  MatmulPacking written = plan_at(sequence, first)->packings[first % 2];
  void **address = is_turned ? &written.turned : &written.data;
  int block = step_block_at(sequence, sequence->steps[first / 2], *address);
  if (!*address) {
    OWNED_MEMORY memory = NULL;
    size_t bytes = packing_bytes(matmul_lines(plan_at(sequence, second), second % 2));
    TRY(sequence_reserve(sequence, bytes, &memory, &block));
    sequence->blocks[block].temporary = true;
    *address = memory->data;
  }
  MatmulPacking read = {*address, .is_filled = true};
  Preparation preparations[2];
  TRY(prepare_with(sequence, first, written, &preparations[0]));
  TRY(prepare_with(sequence, second, read, &preparations[1]));
  adopt(sequence, first, written, &preparations[0], (Use){block, true});
  adopt(sequence, second, read, &preparations[1], (Use){block, false});
  return STATUS_OK;
}

// Looks among the packers from `first` back to the position at which their block was last written.
static Status find_and_share(Sequence *sequence, const int *earlier, int first, int written,
                             int second) {
  MatmulLines wanted = matmul_lines(plan_at(sequence, second), second % 2);
  for (int tries = 0; tries < MOST_SEARCHED && first != NOWHERE && first / 2 > written;
       tries++, first = earlier[first]) {
    int distance = second / 2 - first / 2;
    MatmulLines lines = matmul_lines(plan_at(sequence, first), first % 2),
                turned = turned_lines(lines);
    if (distance == 0) continue;
    if (memcmp(&lines, &wanted, sizeof lines) == 0) return share(sequence, first, second, false);
    if (memcmp(&turned, &wanted, sizeof lines) == 0 && distance <= FARTHEST_TURNED &&
        packing_bytes(wanted) <= LARGEST_TURNED)
      return share(sequence, first, second, true);
  }
  return STATUS_DECLINED;
}

Status share_packings(Sequence *sequence) {
  int block_count = sequence->block_count; // before any packing's
  // For each packer, the one before it of the same block.
  FREED int *earlier = malloc((2 * (size_t)sequence->step_count + 1) * sizeof *earlier);
  FREED Latest *latest = latest_create(sequence); // `used` is the block's last packer
  if (!earlier || !latest) return NO_HOST_MEMORY();
  for (int i = 0; i < sequence->step_count; i++) {
    const Step *step = sequence->steps[i];
    for (int packer = 2 * i; STEP_IS(sequence, step, matmul) && packer < 2 * i + 2; packer++) {
      MatmulLines lines = matmul_lines(plan_at(sequence, packer), packer % 2);
      int block = step_block_at(sequence, step, lines.data);
      if (memory_is_exposed(sequence->blocks[block].memory)) continue;
      Status status =
          find_and_share(sequence, earlier, latest[block].used, latest[block].written, packer);
      if (status != STATUS_DECLINED) TRY(status);
      if (status == STATUS_OK) continue;
      earlier[packer] = latest[block].used;
      latest[block].used = packer;
    }
    EACH_USE(use, step) if (use->writes && use->block < block_count) latest[use->block].written = i;
  }
  return STATUS_OK;
}
