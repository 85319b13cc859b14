// Streams and events: a device's queues of work, and marks that streams or the host can wait for.
#pragma once

#include "core/runtime/block_cache.h"

typedef struct Mark Mark;

// CUDA queues about 1,020 launches on a stream; the next blocks in the driver, deaf to Ctrl-C,
// until one has ended. So a stream counts its launches, and stops a little earlier at a milestone.
enum { MILESTONES = 14, LAUNCHES_PER_MILESTONE = 64 };
enum { SEVERAL_LAUNCHES = 4 }; // what counts for work that may take more than one

// A stream lives as long as its place, so that marks and waits never outlive it.
struct Stream {
  Place *place;
  void *handle;
  StreamRole role;
  Mark *open;         // shared by all work since the last mark was closed
  uint64_t last_used; // the session's `uses` then
  size_t parked;      // bytes of uploads that may still be waiting for it in spare memory
  int launches;       // since the last milestone
  int oldest_milestone;
  void *milestones[MILESTONES]; // events
  void *began;                  // an event, from when the place made it or the user last took it
  FreeList free_lists[BLOCK_CLASSES];
  int latest_read; // for a pass over one block's readers
  bool is_active;
  Stream *next, *next_active, *next_spare;
};

// A mark is open at first and costs nothing: it stands for "everything so far". Closing it records
// an event, which a script with one stream never needs.
struct Mark {
  Stream *stream;
  void *event;            // NULL while open
  const Stream *follower; // the last stream that was made to wait for it
  int references;
  bool reached;
};

// One of the single roles' streams, which is made if there is none.
Status stream_with_role(Place *place, StreamRole role, Stream **found);
void stream_destroy_first(Place *place);

// A stream for the user, which holds a reference to the place until it is given back.
Status stream_take(Place *place, Stream **taken);
void stream_give_back(Stream *stream);
// Takes the spare streams that are idle off the active list, which waits and stopwatches visit.
void streams_retire_spare(Place *place);

// Sends the place's work to its copy stream until the end of the enclosing block.
#define DIVERT_TO_COPY_STREAM(name, place)                                         \
  __attribute__((cleanup(stream_resume), unused)) Stream *name = (place)->current; \
  TRY(stream_divert(place))
Status stream_divert(Place *place);
void stream_resume(Stream **stream);

Status stream_pass_milestone(Stream *stream);
// Call before queueing work. It waits only if the queue is full.
static inline Status stream_make_room(Stream *stream, int launches) {
  stream->launches += launches;
  return stream->launches < LAUNCHES_PER_MILESTONE ? STATUS_OK : stream_pass_milestone(stream);
}

// Makes later work on the stream wait for the mark, which may be NULL. A CPU stream waits now.
Status stream_follow(Stream *stream, Mark *mark);
// The same, for all that `other` has been given so far.
Status stream_follow_all(Stream *stream, Stream *other);
Status stream_done(Stream *stream, bool *done);
// Waits for the work that the module has put on the stream.
Status stream_drain(Stream *stream);
// Also waits for what other CUDA code has put on the default stream.
Status stream_synchronize(Stream *stream);

// Follows every wait: gives a host back its memory that is free now, and reports a bad index.
Status place_after_wait(Place *place);

// These two return a reference.
Status mark_open(Stream *stream, Mark **mark);
Status mark_now(Stream *stream, bool timed, Mark **mark);
Status mark_close(Mark *mark);
Mark *mark_retain(Mark *mark);
void mark_release(Mark **reference); // accepts NULL, and leaves NULL
#define OWNED_MARK __attribute__((cleanup(mark_release))) Mark *

Status mark_reached(Mark *mark, bool *reached);
Status mark_wait(Mark *mark, Session *interruptible);
// Waits for both marks, which must be timed and on one device.
Status mark_elapsed(Mark *earlier, Mark *later, double *seconds);
