// What a graph calls its steps.
#include "core/graph/graph.h"
#include "core/plans/map.h"

static const char *operation_name(const Sequence *sequence, const Step *step) {
#define MAP_NAME(name, signature, domain, real, integer) #name,
  static const char *const map_names[] = {MAP_OPS(MAP_NAME)};
  if (STEP_IS(sequence, step, map)) return map_names[((const MapPlan *)step->plan)->op];
  if (STEP_IS(sequence, step, copy) &&
      step_operand_dtype(sequence, step, 0) != step_operand_dtype(sequence, step, 1))
    return dtype_name(step_operand_dtype(sequence, step, 0));
#define RETURN_NAME(name) \
  if (STEP_IS(sequence, step, name)) return #name;
  OPERATIONS(RETURN_NAME)
  return step_is_collective(sequence, step) ? "collective" : "kernel";
}

Text step_name(const Sequence *sequence, const Step *step) {
  Text name = {""};
  for (const Step *part = step->parts ? step->parts : step; part; part = part->next_part)
    name =
        format_text("%s%s%s", name.text, name.text[0] ? "+" : "", operation_name(sequence, part));
  return name;
}
