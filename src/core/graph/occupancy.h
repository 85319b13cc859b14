// Which bytes of an arena are taken at which steps.
#pragma once

#include <stddef.h>

#include "core/base/status.h"

typedef struct {
  int steps;
  struct Period *periods;
} Occupancy;

Status occupancy_open(Occupancy *occupancy, int steps);
void occupancy_close(Occupancy *occupancy);
// Takes the lowest bytes that are free from the first step to the last, both included.
Status occupancy_take(Occupancy *occupancy, int first, int last, size_t bytes, size_t *offset);
