// Fused elementwise programs. Each instruction is the plain operation on a tile that stays in the
// cache, so the bits are the same.
#include "core/plans/fused.h"

#include "cpu/convert.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"

enum { REGISTER_BYTES = 96 << 10, LINE_ELEMENTS = 64, MOST_ELEMENTS = 2048 };

// A tile spans the last two dimensions.
typedef struct {
  const Launch *launch;
  const FusedPlan *plan;
  int64_t all_rows, all_columns, rows, columns, tiles_down, tiles_across;
  size_t start[FUSED_INSTRUCTIONS]; // of each one's result among the registers
} Args;

static Block operand_block(const Args *args, const FusedOperand *operand, int64_t matrix,
                           int64_t row, int64_t column) {
  const FusedPlan *plan = args->plan;
  int last = plan->rank - 1;
  int64_t row_stride = last > 0 ? operand->stride[last - 1] : 0;
  int64_t offset = row * row_stride + column * operand->stride[last];
  for (int d = last - 2; d >= 0; matrix /= plan->size[d--])
    offset += matrix % plan->size[d] * operand->stride[d];
  return (Block){operand->dtype,
                 (char *)operand->data + offset * (int64_t)dtype_size(operand->dtype), row_stride,
                 operand->stride[last]};
}

static void apply_map(const Args *args, const Instruction *instruction, char *registers,
                      void *result, int64_t count) {
  MapPlan map = {instruction->op, instruction->dtype, instruction->result_dtype,
                 .scale = instruction->scale, .walk = {1, count, {count}, {{1}}, {result}}};
  for (int i = 0; i < MAP_INPUTS; i++) {
    int input = instruction->input[i];
    map.constant[i] = instruction->constant[i];
    if (input == NO_INSTRUCTION) continue;
    map.walk.data[i + 1] = registers + args->start[input];
    map.walk.stride[i + 1][0] = 1;
    map.is_bytes[i] = args->plan->instructions[input].result_dtype != map.dtype;
  }
  cpu_map.run(args->launch, &map);
}

static void run_tiles(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  const FusedPlan *plan = args->plan;
  _Alignas(64) char registers[REGISTER_BYTES];
  for (int64_t tile = first; tile < end; tile++) {
    int64_t column = tile % args->tiles_across * args->columns,
            row = tile / args->tiles_across % args->tiles_down * args->rows,
            matrix = tile / args->tiles_across / args->tiles_down;
    int64_t rows = least(args->rows, args->all_rows - row),
            columns = least(args->columns, args->all_columns - column);
#define RESULT_OF(i) packed(plan->instructions[i].result_dtype, registers + args->start[i], columns)
    for (int i = 0; i < plan->instruction_count; i++) {
      const Instruction *instruction = &plan->instructions[i];
      int input = instruction->input[0];
      if (instruction->kind == INSTRUCTION_MAP)
        apply_map(args, instruction, registers, RESULT_OF(i).data, rows * columns);
      else if (instruction->kind == INSTRUCTION_CONVERT)
        convert_block(RESULT_OF(i), RESULT_OF(input), rows, columns);
      else
        convert_block(RESULT_OF(i),
                      operand_block(args, &plan->operands[input], matrix, row, column), rows,
                      columns);
    }
    for (int i = 0; i < plan->operand_count; i++)
      if (plan->operands[i].stored != NO_INSTRUCTION)
        convert_block(operand_block(args, &plan->operands[i], matrix, row, column),
                      RESULT_OF(plan->operands[i].stored), rows, columns);
  }
}

static Status fused(const Launch *launch, const void *untyped) {
  const FusedPlan *plan = untyped;
  Args args = {launch, plan, plan->rank > 1 ? plan->size[plan->rank - 2] : 1,
               plan->size[plan->rank - 1]};
  size_t bytes = 0; // of one position's registers
  for (int i = 0; i < plan->instruction_count; i++) {
    args.start[i] = bytes;
    bytes += dtype_size(plan->instructions[i].result_dtype);
  }
  int64_t capacity = // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no program is empty
      least((int64_t)(REGISTER_BYTES / bytes) / LINE_ELEMENTS * LINE_ELEMENTS, MOST_ELEMENTS);
  for (int i = 0; i < plan->instruction_count; i++) args.start[i] *= capacity;
  args.columns = least(args.all_columns, capacity);
  args.rows = capacity / args.columns;
  args.tiles_across = (args.all_columns - 1) / args.columns + 1;
  args.tiles_down = (args.all_rows - 1) / args.rows + 1;
  int64_t matrices = plan->count / args.all_rows / args.all_columns;
  parallel_for(matrices * args.tiles_down * args.tiles_across, (double)plan->count * (double)bytes,
               run_tiles, &args);
  return STATUS_OK;
}

const Operation cpu_fused = {fused};
