#include "cpu/bundles.h"

Bundling bundling_of(const Lines *lines, int64_t shortest_alone, bool grouping) {
  const Walk *starts = &lines->starts;
  int64_t neighbours = starts->size[starts->rank - 1],
          spacing = starts->stride[LINE_INPUT][starts->rank - 1];
  bool interleave = spacing < lines->step[LINE_INPUT];
  bool alone = neighbours == 1 || (!interleave && lines->length >= shortest_alone);
  // Lines that go side by side and do not interleave have to be transposed, and are best taken
  // whole.
  int64_t wanted = !alone ? (interleave || lines->length <= 8 ? MOST_LANES : 128)
                   : grouping && lines->length > 0 ? (LONGEST_RUN - 1) / lines->length + 1
                                                   : 1;
  int lanes = (int)least(neighbours, least(wanted, MOST_LANES));
  int64_t per_row = (neighbours - 1) / lanes + 1;
  return (Bundling){lines, alone, lanes, starts->count / neighbours * per_row, per_row};
}
