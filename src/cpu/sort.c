// Sorting rows by their keys: by insertion where few places are wanted, otherwise by radix.
#include "core/plans/sort.h"

#include <string.h>

#include "cpu/convert.h"
#include "cpu/key_sort.h"
#include "cpu/operations.h"
#include "cpu/parallel.h"
#include "cpu/selection.h"
#include "cpu/vectors.h"

enum {
  MOST_INSERTED = 48,
  MOST_DIGIT_BITS = 11,
  DIGITS = 1 << MOST_DIGIT_BITS,
  MOST_CACHED = 1 << 16
};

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

// Two passes of small digits sort bytes sooner than many insertions do.
static bool inserts(const SortPlan *plan) {
  int64_t wanted = plan->first + plan->kept;
  bool is_few =
      plan->element_size > 1 || plan->length <= MOST_INSERTED || wanted <= plan->length / 6;
  return wanted <= MOST_INSERTED && is_few;
}

static const Entry *insertion_sort(const SortPlan *plan, const void *row, Entry *kept) {
  int64_t wanted = plan->first + plan->kept;
  for (int64_t position = 0; position < plan->length; position++) {
    Entry entry = entry_at(plan, row, position);
    if (position >= wanted && entry.key >= kept[wanted - 1].key) continue;
    int64_t at = position < wanted ? position : wanted;
    for (; at > 0 && kept[at - 1].key > entry.key; at--) kept[at] = kept[at - 1];
    kept[at] = entry;
  }
  return kept;
}

static void insert_in_place(Entry *entries, int64_t length) {
  for (int64_t i = 1; i < length; i++) {
    Entry entry = entries[i];
    int64_t at = i;
    for (; at > 0 && entries[at - 1].key > entry.key; at--) entries[at] = entries[at - 1];
    entries[at] = entry;
  }
}

// Entries, or the elements of a row that they are yet to be made of.
typedef struct {
  const Entry *entries;
  const SortPlan *plan;
  const void *row;
} Source;

INLINED Entry entry_of(Source source, int64_t i) {
  return source.plan ? entry_at(source.plan, source.row, i) : source.entries[i];
}

INLINED uint64_t differing_bits(Source source, int64_t length) {
  uint64_t first = entry_of(source, 0).key, differing = 0;
  for (int64_t i = 0; i < length; i++) differing |= entry_of(source, i).key ^ first;
  return differing;
}

// Leaves where each digit's entries end.
INLINED void sort_by_digit(Source from, Entry *to, int64_t length, int shift, int bits,
                           int64_t *end) {
  const uint64_t last = (1U << bits) - 1;
  memset(end, 0, (last + 2) * sizeof *end);
  for (int64_t i = 0; i < length; i++) end[(entry_of(from, i).key >> shift & last) + 1]++;
  for (uint64_t digit = 1; digit <= last; digit++) end[digit] += end[digit - 1];
  for (int64_t i = 0; i < length; i++) {
    Entry entry = entry_of(from, i), *place = &to[end[entry.key >> shift & last]++];
    if (length > MOST_CACHED) prefetch(place, CACHE_LINE);
    *place = entry;
  }
}

static void sort_entries(Entry *entries, Entry *spare, int64_t length);

// What does not fit the cache is first split by its top digit, into parts that may.
INLINED void sort_in_parts(Source from, Entry *to, Entry *spare, int64_t length) {
  int64_t end[DIGITS + 1];
  int top = bit_length(differing_bits(from, length)), bits = (int)least(top, MOST_DIGIT_BITS);
  sort_by_digit(from, to, length, top - bits, bits, end);
  for (int64_t digit = 0, start = 0; top > bits && start < length; start = end[digit++])
    sort_entries(to + start, spare, end[digit] - start);
}

static __attribute__((noinline)) void sort_many(Entry *entries, Entry *spare, int64_t length) {
  memcpy(spare, entries, length * sizeof *entries);
  sort_in_parts((Source){spare}, entries, spare, length);
}

static __attribute__((noinline)) void sort_by_two_digits(Entry *entries, Entry *spare,
                                                         int64_t length, int shift, int bits) {
  int64_t end[DIGITS + 1];
  sort_by_digit((Source){entries}, spare, length, shift, bits, end);
  sort_by_digit((Source){spare}, entries, length, shift + bits, bits, end);
}

// Two digits from the top of what differs tell most keys apart. Those that they do not are then
// neighbours, and are sorted in turn.
static void sort_entries(Entry *entries, Entry *spare, int64_t length) {
  if (length <= MOST_INSERTED) {
    insert_in_place(entries, length);
    return;
  }
  uint64_t differing = differing_bits((Source){entries}, length);
  if (differing == 0) return;
  if (length > MOST_CACHED) {
    sort_many(entries, spare, length);
    return;
  }
  int top = bit_length(differing), lowest = __builtin_ctzll(differing),
      bits = (int)least(least(bit_length(length), MOST_DIGIT_BITS), (top - lowest + 1) / 2),
      shift = top > 2 * bits ? top - 2 * bits : 0;
  sort_by_two_digits(entries, spare, length, shift, bits);
  for (int64_t start = 0, end = 1; shift > lowest && start < length; start = end++) {
    while (end < length && (entries[end].key ^ entries[start].key) >> shift == 0) end++;
    if (end - start > 1) sort_entries(entries + start, spare, end - start);
  }
}

static const Entry *radix_sort(const SortPlan *given, const void *row, Entry *entries) {
  const SortPlan plan = *given; // which no store can change
  Entry *spare = entries + plan.length;
  if (plan.length > MOST_CACHED) {
    sort_in_parts((Source){.plan = &plan, .row = row}, entries, spare, plan.length);
    return entries;
  }
  for (int64_t i = 0; i < plan.length; i++) entries[i] = entry_at(&plan, row, i);
  sort_entries(entries, spare, plan.length);
  return entries;
}

static bool selects(const SortPlan *plan) { return plan->kept == 1 && !inserts(plan); }

// Insertion has one spare entry, for what falls off the end.
static size_t entries_for_row(const SortPlan *plan) {
  return inserts(plan) ? MOST_INSERTED + 1 : selects(plan) ? plan->length : 2 * plan->length;
}

static double cost_of(const SortPlan *plan) {
  return (inserts(plan) ? 16 : 128) * (double)plan->rows * (double)plan->length;
}

// Each share of the rows has scratch of its own.
static int64_t count_shares(const SortPlan *plan) {
  return least(plan->rows, useful_threads(cost_of(plan)));
}

static Status prepare(const Device *device, const void *untyped, Preparation *preparation) {
  (void)device;
  const SortPlan *plan = untyped;
  size_t entries = sorts_keys_alone(plan) ? 0 : entries_for_row(plan) * count_shares(plan);
  preparation->scratch_bytes =
      entries > SIZE_MAX / 2 / sizeof(Entry) ? SIZE_MAX / 2 : entries * sizeof(Entry);
  return STATUS_OK;
}

static void sort_row(const SortPlan *plan, int64_t r, Entry *scratch) {
  size_t size = plan->element_size;
  const char *row = (const char *)plan->source + r * plan->length * size;
  if (selects(plan)) {
    int64_t position = select_position(plan, row, (void *)scratch);
    plan->indices[r] = position + 1;
    if (plan->values) memcpy((char *)plan->values + r * size, row + position * size, size);
    return;
  }
  const Entry *sorted = (inserts(plan) ? insertion_sort : radix_sort)(plan, row, scratch);
  int64_t *indices = plan->indices + r * plan->kept;
  for (int64_t i = 0; i < plan->kept; i++)
    indices[i] = sorted[sorted_place(&plan->format, sorted->key, plan->first + i)].position + 1;
  if (!plan->values) return;
  char *values = (char *)plan->values + r * plan->kept * size;
  const KeyFormat format = plan->format;
  // A long row has left the cache, and its keys have most of its elements.
  const bool by_keys = plan->length > MOST_CACHED && !format.nan_wins;
#define GATHER(Bits)                                                                 \
  for (int64_t i = 0; i < plan->kept && size == sizeof(Bits); i++) {                 \
    uint64_t element = 0;                                                            \
    if (!by_keys || !element_of_key(&format, sorted[plan->first + i].key, &element)) \
      element = ((const Bits *)row)[indices[i] - 1];                                 \
    ((Bits *)values)[i] = (Bits)element;                                             \
  }
  GATHER(uint8_t) GATHER(uint16_t) GATHER(uint32_t) GATHER(uint64_t)
}

typedef struct {
  const SortPlan *plan;
  Entry *scratch;
  int64_t rows_each;
} Args;

static void sort_shares(const void *context, int64_t first, int64_t end) {
  const Args *args = context;
  for (int64_t r = first * args->rows_each; r < least(end * args->rows_each, args->plan->rows); r++)
    sort_row(args->plan, r, args->scratch + first * entries_for_row(args->plan));
}

static Status sort(const Launch *launch, const void *untyped) {
  const SortPlan *plan = untyped;
  if (sorts_keys_alone(plan)) {
    sort_keys_alone(plan);
    return STATUS_OK;
  }
  int64_t shares = count_shares(plan);
  parallel_for(shares, cost_of(plan), sort_shares,
               &(Args){plan, launch->scratch, (plan->rows - 1) / shares + 1});
  return STATUS_OK;
}

const Operation cpu_sort = {sort, prepare};
