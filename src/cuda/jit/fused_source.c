#include "cuda/jit/fused_source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DESCRIBE(name, signature, domain, real, integer) {#name, signature},
static const struct { const char *name, *signature; } operations[] = {MAP_OPS(DESCRIBE)};

static const char *type_of(Dtype dtype) {
  static const char *const types[] = {
      [DTYPE_FLOAT32] = "float", [DTYPE_FLOAT64] = "double",         [DTYPE_FLOAT16] = "__half",
      [DTYPE_INT64] = "int64_t", [DTYPE_BFLOAT16] = "__nv_bfloat16", [DTYPE_INT32] = "int32_t",
      [DTYPE_UINT8] = "uint8_t"};
  return types[dtype];
}

bool takes_number(const Instruction *instruction, int input) {
  const char *signature = operations[instruction->op].signature;
  int inputs = (int)strlen(signature) - (strchr(signature, 's') != NULL);
  return input < inputs && instruction->input[input] == NO_INSTRUCTION;
}

static void write_parameters(FILE *source, const FusedPlan *plan) {
  fprintf(source, "int count, Numbers<%d> size", plan->rank);
  for (int i = 0; i < plan->operand_count; i++)
    fprintf(source, ",\n    %s *data%d, Numbers<%d> stride%d", type_of(plan->operands[i].dtype), i,
            plan->rank, i);
  for (int i = 0; i < plan->instruction_count; i++) {
    const Instruction *instruction = &plan->instructions[i];
    if (instruction->kind != INSTRUCTION_MAP) continue;
    const char *type = type_of(compute_dtype(instruction->dtype));
    fprintf(source, ",\n    %s s%d", type, i);
    for (int input = 0; input < MAP_INPUTS; input++)
      if (takes_number(instruction, input)) fprintf(source, ", %s %c%d", type, 'a' + input, i);
  }
}

static void write_instruction(FILE *source, const FusedPlan *plan, int i) {
  const Instruction *instruction = &plan->instructions[i];
  const char *type = type_of(instruction->result_dtype);
  if (instruction->kind == INSTRUCTION_CONVERT) {
    fprintf(source, "  auto x%d = share.to<%s>(x%d);\n", i, type, instruction->input[0]);
    return;
  }
  fprintf(source, "  auto x%d = share.map<MAP_%s, %s>(s%d", i, operations[instruction->op].name,
          type, i);
  for (int input = 0; input < MAP_INPUTS; input++)
    if (instruction->input[input] != NO_INSTRUCTION)
      fprintf(source, ", x%d", instruction->input[input]);
    else
      fprintf(source, ", share.constant(%c%d)",
              takes_number(instruction, input) ? 'a' + input : 's', i);
  fputs(");\n", source);
}

// All loads are issued before the first is needed.
static void write_body(FILE *source, const FusedPlan *plan, FusedLayout layout) {
  fprintf(source, "  FusedShare<%d, %d, %d> share(count, size);\n", plan->rank, layout.packs,
          layout.lanes);
  for (int i = 0; i < plan->instruction_count; i++) {
    if (plan->instructions[i].kind != INSTRUCTION_LOAD) continue;
    int operand = plan->instructions[i].input[0];
    int lanes = plan->operands[operand].stride[plan->rank - 1] ? layout.lanes : 1;
    fprintf(source, "  auto x%d = share.read<%d>(data%d, stride%d);\n", i, lanes, operand, operand);
  }
  for (int i = 0; i < plan->instruction_count; i++)
    if (plan->instructions[i].kind != INSTRUCTION_LOAD) write_instruction(source, plan, i);
  for (int i = 0; i < plan->operand_count; i++)
    if (plan->operands[i].stored != NO_INSTRUCTION)
      fprintf(source, "  share.write(data%d, stride%d, x%d);\n", i, i, plan->operands[i].stored);
}

char *fused_source(const FusedPlan *plan, FusedLayout layout) {
  char *text = NULL;
  size_t length = 0;
  FILE *source = open_memstream(&text, &length);
  if (!source) return NULL;
  fprintf(source,
          "#include \"kernels/map/fused.cuh\"\n"
          "extern \"C\" __global__ void __launch_bounds__(%d) " FUSED_ENTRY "(",
          FUSED_THREADS);
  write_parameters(source, plan);
  fputs(") {\n", source);
  write_body(source, plan, layout);
  fputs("}\n", source);
  bool failed = ferror(source);
  if (fclose(source) == 0 && !failed) return text;
  free(text);
  return NULL;
}
