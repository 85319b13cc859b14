// Several elementwise operations and conversions in one pass: a short program that runs for each
// position of one shape. Every instruction rounds its result, as the separate operation would.
#pragma once

#include "core/plans/map.h"

enum { MOST_FUSED = 32, FUSED_OPERANDS = 16, FUSED_INSTRUCTIONS = MOST_FUSED + FUSED_OPERANDS };
enum { NO_INSTRUCTION = -1 };

typedef enum { INSTRUCTION_LOAD, INSTRUCTION_CONVERT, INSTRUCTION_MAP } InstructionKind;

typedef struct {
  InstructionKind kind;
  Dtype result_dtype;
  int input[MAP_INPUTS]; // earlier instructions, or NO_INSTRUCTION; for a load, its operand
  // The rest are as in a MapPlan.
  MapOp op;
  Dtype dtype;
  Scalar constant[MAP_INPUTS], scale;
} Instruction;

typedef struct {
  void *data;
  Dtype dtype;
  int stored;               // the instruction whose result it receives, or NO_INSTRUCTION
  int64_t stride[MAX_RANK]; // in elements; may be negative
} FusedOperand;

// Loads see the elements as they were before the program. An operand that is stored to overlaps no
// other. No instruction can fault.
typedef struct {
  int rank, operand_count, instruction_count;
  int64_t count, size[MAX_RANK];
  FusedOperand operands[FUSED_OPERANDS];
  Instruction instructions[FUSED_INSTRUCTIONS];
} FusedPlan;
