#include "core/runtime/stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "core/runtime/task.h"

// On one device's clock, in seconds from `origin`.
typedef struct {
  void *origin;
  double start, end;
} Span;

static bool carries_users_work(const Stream *stream) {
  return stream->role == STREAM_OWN || stream->role == STREAM_TAKEN || stream->role == STREAM_SPARE;
}

static Stream *next_stream(const Session *session, const Stream *stream) {
  if (stream && stream->next_active) return stream->next_active;
  for (int i = stream ? stream->place->device->index + 1 : 0; i <= MAX_GPUS; i++)
    if (session->places[i]) return session->places[i]->active;
  return NULL;
}

static int by_stream(const void *a, const void *b) {
  uintptr_t first = (uintptr_t)(*(Mark *const *)a)->stream,
            second = (uintptr_t)(*(Mark *const *)b)->stream;
  return (first > second) - (first < second);
}

// Room for a mark on every stream.
static Mark **allocate_marks(const Session *session) {
  size_t count = 1;
  for (const Stream *stream = NULL; (stream = next_stream(session, stream));) count++;
  return malloc(count * sizeof(Mark *));
}

Status stopwatch_start(Stopwatch *stopwatch, Session *session) {
  TRY(check_not_recording(session, "timing"));
  Place *selected = NULL;
  if (session->selected) TRY(session_place(session, session->selected, &selected));
  for (int i = 0; i <= MAX_GPUS; i++)
    if (session->places[i]) streams_retire_spare(session->places[i]);
  stopwatch->uses = session->uses;
  if (!(stopwatch->marks = allocate_marks(session))) return NO_HOST_MEMORY();
  for (Stream *stream = NULL; (stream = next_stream(session, stream));) {
    if (stream->role != STREAM_OWN && stream->role != STREAM_TAKEN) continue;
    TRY(mark_now(stream, true, &stopwatch->marks[stopwatch->count]));
    stopwatch->count++;
  }
  qsort(stopwatch->marks, stopwatch->count, sizeof(Mark *), by_stream);
  return STATUS_OK;
}

static bool was_used(const Stopwatch *stopwatch, const Stream *stream) {
  return stream->last_used > stopwatch->uses && carries_users_work(stream);
}

// Where we have given no GPU any work, other CUDA code may have put some on the selected stream.
static bool took_part(const Stopwatch *stopwatch, const Stream *stream) {
  const Place *place = stream->place;
  if (was_used(stopwatch, stream)) return true;
  if (stream != place->current || place->device != place->session->selected) return false;
  for (const Stream *other = NULL; (other = next_stream(place->session, other));)
    if (was_used(stopwatch, other) && !other->place->backend->is_host) return false;
  return true;
}

static void *start_of(const Stopwatch *stopwatch, const Mark *end) {
  Mark **start = bsearch(&end, stopwatch->marks, stopwatch->count, sizeof(Mark *), by_stream);
  return start ? (*start)->event : end->stream->began;
}

static Status widen(Span *span, const Place *place, void *start, void *end) {
  if (!span->origin) span->origin = start;
  double started = 0, ended = 0;
  TRY(place->backend->elapsed(place->device, span->origin, start, &started));
  TRY(place->backend->elapsed(place->device, span->origin, end, &ended));
  span->start = fmin(span->start, started);
  span->end = fmax(span->end, ended);
  return STATUS_OK;
}

Status stopwatch_stop(Stopwatch *stopwatch, Session *session, double *seconds) {
  __attribute__((cleanup(stopwatch_release))) Stopwatch ends = {.marks = allocate_marks(session)};
  if (!ends.marks) return NO_HOST_MEMORY();
  // Every stream is marked before any is waited for.
  for (Stream *stream = NULL; (stream = next_stream(session, stream));) {
    if (!took_part(stopwatch, stream)) continue;
    TRY(mark_now(stream, true, &ends.marks[ends.count]));
    ends.count++;
  }
  Span spans[MAX_GPUS + 1] = {0};
  for (int i = 0; i < ends.count; i++) {
    Mark *end = ends.marks[i];
    Place *place = end->stream->place;
    TRY(mark_wait(end, session));
    TRY(widen(&spans[place->device->index], place, start_of(stopwatch, end), end->event));
  }
  *seconds = 0;
  for (int i = 0; i <= MAX_GPUS; i++) *seconds = fmax(*seconds, spans[i].end - spans[i].start);
  return STATUS_OK;
}

void stopwatch_release(Stopwatch *stopwatch) {
  while (stopwatch->count > 0) mark_release(&stopwatch->marks[--stopwatch->count]);
  free(stopwatch->marks);
}
