// Filling in a Problem: why a GPU cannot be used, and the remedy.
#include <stdarg.h>
#include <stdio.h>

#include "core/device/gpus.h"

bool problem_set(Problem *problem, const char *id, const char *remedy, const char *format, ...) {
  problem->id = id;
  problem->remedy = remedy;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem->cause, sizeof problem->cause, format, arguments);
  va_end(arguments);
  return false;
}

Status problem_fail(const Problem *problem) {
  return FAIL(STATUS_UNAVAILABLE, "%s. %s", problem->cause, problem->remedy);
}
