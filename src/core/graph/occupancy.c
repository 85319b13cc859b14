// A segment tree over the steps, so that a search never visits every earlier block.
#include "core/graph/occupancy.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  size_t start, end;
} Extent;

// In order, with gaps between them.
typedef struct {
  Extent *extents;
  int count, capacity;
} Extents;

// What is taken for the whole period (but not for its parent's), and at any time in it.
typedef struct Period {
  Extents throughout, at_times;
} Period;

Status occupancy_open(Occupancy *occupancy, int steps) {
  *occupancy = (Occupancy){steps, calloc(2 * (size_t)steps + 1, sizeof(Period))};
  return occupancy->periods ? STATUS_OK : NO_HOST_MEMORY();
}

void occupancy_close(Occupancy *occupancy) {
  for (int i = 0; occupancy->periods && i < 2 * occupancy->steps; i++) {
    free(occupancy->periods[i].throughout.extents);
    free(occupancy->periods[i].at_times.extents);
  }
  free(occupancy->periods);
}

static int first_ending_after(const Extents *list, size_t offset) {
  int low = 0;
  for (int high = list->count; low < high;) {
    int middle = (low + high) / 2;
    if (list->extents[middle].end > offset)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static Status add(Extents *list, Extent extent) {
  if (list->count == list->capacity) {
    Extent *extents = realloc(list->extents, (2 * (size_t)list->capacity + 1) * sizeof *extents);
    if (!extents) return NO_HOST_MEMORY();
    *list = (Extents){extents, list->count, 2 * list->capacity + 1};
  }
  int first = extent.start ? first_ending_after(list, extent.start - 1) : 0, end = first;
  for (; end < list->count && list->extents[end].start <= extent.end; end++) {
    if (list->extents[end].start < extent.start) extent.start = list->extents[end].start;
    if (list->extents[end].end > extent.end) extent.end = list->extents[end].end;
  }
  memmove(&list->extents[first + 1], &list->extents[end], (list->count - end) * sizeof extent);
  list->extents[first] = extent;
  list->count += first + 1 - end;
  return STATUS_OK;
}

enum { MOST_VISITS = 4 * 32 }; // at most four periods on each level

typedef struct {
  int first, last, count;
  struct {
    Period *period;
    bool is_inside;
  } visits[MOST_VISITS];
} Search;

// A period's first half follows it, and its second half follows all of the first's parts.
static void visit(Search *search, Period *period, int first, int last) {
  if (last < search->first || first > search->last) return;
  bool is_inside = first >= search->first && last <= search->last;
  search->visits[search->count].period = period;
  search->visits[search->count++].is_inside = is_inside;
  if (is_inside) return;
  int half = (last - first + 1) / 2;
  visit(search, period + 1, first, first + half - 1);
  visit(search, period + 2 * (ptrdiff_t)half, first + half, last);
}

Status occupancy_take(Occupancy *occupancy, int first, int last, size_t bytes, size_t *offset) {
  Search search;
  search.first = first, search.last = last, search.count = 0;
  visit(&search, occupancy->periods, 0, occupancy->steps - 1);
  *offset = 0;
  for (int i = 0, clear = 0; clear < search.count; i = (i + 1) % search.count, clear++) {
    const Period *period = search.visits[i].period;
    const Extents *list = search.visits[i].is_inside ? &period->at_times : &period->throughout;
    for (int at = first_ending_after(list, *offset);
         at < list->count && list->extents[at].start < *offset + bytes; at++, clear = 0)
      *offset = list->extents[at].end;
  }
  Extent taken = {*offset, *offset + bytes};
  for (int i = 0; i < search.count; i++) {
    TRY(add(&search.visits[i].period->at_times, taken));
    if (search.visits[i].is_inside) TRY(add(&search.visits[i].period->throughout, taken));
  }
  return STATUS_OK;
}
