// Sorting rows by their keys: by insertion where few places are wanted, otherwise byte by byte.
#include "core/plans/sort.h"

#include <string.h>

#include "cpu/operations.h"

enum { MOST_INSERTED = 48 };

typedef struct {
  uint64_t key;
  int64_t position;
} Entry;

static inline Entry entry_at(const SortPlan *plan, const void *row, int64_t position) {
  uint64_t element = plan->element_size == 4   ? ((const uint32_t *)row)[position]
                     : plan->element_size == 8 ? ((const uint64_t *)row)[position]
                     : plan->element_size == 2 ? ((const uint16_t *)row)[position]
                                               : ((const uint8_t *)row)[position];
  return (Entry){sort_key(&plan->format, element), position};
}

static bool inserts(const SortPlan *plan) { return plan->first + plan->kept <= MOST_INSERTED; }

static const Entry *insertion_sort(const SortPlan *plan, const void *row, Entry *least) {
  int64_t wanted = plan->first + plan->kept;
  for (int64_t position = 0; position < plan->length; position++) {
    Entry entry = entry_at(plan, row, position);
    int64_t at = position < wanted ? position : wanted;
    for (; at > 0 && least[at - 1].key > entry.key; at--) least[at] = least[at - 1];
    least[at] = entry;
  }
  return least;
}

static const Entry *radix_sort(const SortPlan *plan, const void *row, Entry *from) {
  int64_t length = plan->length;
  Entry *to = from + length;
  uint64_t differing = 0;
  for (int64_t i = 0; i < length; i++) {
    from[i] = entry_at(plan, row, i);
    differing |= from[i].key ^ from[0].key;
  }
  for (int shift = 0; shift < plan->format.bits; shift += 8) {
    if ((uint8_t)(differing >> shift) == 0) continue;
    int64_t start[257] = {0};
    for (int64_t i = 0; i < length; i++) start[(uint8_t)(from[i].key >> shift) + 1]++;
    for (int digit = 1; digit < 256; digit++) start[digit] += start[digit - 1];
    for (int64_t i = 0; i < length; i++) to[start[(uint8_t)(from[i].key >> shift)]++] = from[i];
    Entry *sorted = to;
    to = from;
    from = sorted;
  }
  return from;
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const SortPlan *plan = untyped;
  // Insertion has one spare entry, for what falls off the end.
  size_t entries = inserts(plan) ? MOST_INSERTED + 1 : 2 * plan->length;
  preparation->scratch_bytes =
      entries > SIZE_MAX / 2 / sizeof(Entry) ? SIZE_MAX / 2 : entries * sizeof(Entry);
  return STATUS_OK;
}

static Status sort(const Launch *launch, const void *untyped) {
  const SortPlan *plan = untyped;
  size_t size = plan->element_size;
  for (int64_t r = 0; r < plan->rows; r++) {
    const char *row = (const char *)plan->source + r * plan->length * size;
    const Entry *sorted = (inserts(plan) ? insertion_sort : radix_sort)(plan, row, launch->scratch);
    for (int64_t i = 0, out = r * plan->kept; i < plan->kept; i++, out++) {
      int64_t position = sorted[sorted_place(&plan->format, sorted->key, plan->first + i)].position;
      plan->indices[out] = position + 1;
      if (plan->values) memcpy((char *)plan->values + out * size, row + position * size, size);
    }
  }
  return STATUS_OK;
}

const Operation cpu_sort = {sort, prepare};
