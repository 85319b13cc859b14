// A free list of structs of one size. A collection releases thousands at once, far more than malloc
// keeps at hand, and they are all wanted again before the next.
#pragma once

#include <stdlib.h>

typedef struct {
  void *first; // each starts with a pointer to the next
  int count;
} Recycler;

// As malloc.
static inline void *recycler_take(Recycler *recycler, size_t size) {
  void *taken = recycler->first;
  if (!taken) return malloc(size);
  recycler->first = *(void **)taken;
  recycler->count--;
  for (size_t line = 0; line < size; line += 64)
    __builtin_prefetch((char *)(recycler->first ? recycler->first : taken) + line, 1);
  return taken;
}

static inline void recycler_give(Recycler *recycler, void *given) {
#ifdef __SANITIZE_ADDRESS__ // which must see each one's true life
  const int most_kept = 0;
#else
  const int most_kept = 1 << 16;
#endif
  if (recycler->count == most_kept) {
    free(given);
    return;
  }
  *(void **)given = recycler->first;
  recycler->first = given;
  recycler->count++;
}

static inline void recycler_empty(Recycler *recycler) {
  while (recycler->first) free(recycler_take(recycler, 0));
}
