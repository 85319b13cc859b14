// Timing a stretch of a session's work on the devices that do it, whichever streams it takes.
#pragma once

#include "core/runtime/stream.h"

typedef struct {
  Mark **marks; // one on each stream that the user's work can take
  int count;
  uint64_t uses; // the session's, at the start
} Stopwatch;

// The stopwatch starts zeroed, and needs `stopwatch_release` even after a failure.
Status stopwatch_start(Stopwatch *stopwatch, Session *session);
// Waits for the work, and gives the seconds from its earliest start to its latest end, on the
// device where that is longest. Earlier work on other streams does not count.
Status stopwatch_stop(Stopwatch *stopwatch, Session *session, double *seconds);
void stopwatch_release(Stopwatch *stopwatch);
