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
  if (stream && stream->next) return stream->next;
  for (int i = stream ? stream->place->device->index + 1 : 0; i <= MAX_GPUS; i++)
    if (session->places[i]) return session->places[i]->streams;
  return NULL;
}

Status stopwatch_start(Stopwatch *stopwatch, Session *session) {
  TRY(check_not_recording(session, "timing"));
  Place *selected = NULL;
  if (session->selected) TRY(session_place(session, session->selected, &selected));
  stopwatch->uses = session->uses;
  for (Stream *stream = NULL; (stream = next_stream(session, stream));) {
    if (stream->role != STREAM_OWN && stream->role != STREAM_TAKEN) continue;
    Mark **starts = realloc(stopwatch->starts, (stopwatch->count + 1) * sizeof(Mark *));
    if (!starts) return NO_HOST_MEMORY();
    stopwatch->starts = starts;
    TRY(mark_now(stream, true, &starts[stopwatch->count]));
    stopwatch->count++;
  }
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

static void *start_of(const Stopwatch *stopwatch, const Stream *stream) {
  for (int i = 0; i < stopwatch->count; i++)
    if (stopwatch->starts[i]->stream == stream) return stopwatch->starts[i]->event;
  return stream->began;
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

// Recurses so that every stream is marked before any is waited for.
static Status time_streams(const Stopwatch *stopwatch, Session *session, Stream *stream,
                           Span *spans) {
  while (stream && !took_part(stopwatch, stream)) stream = next_stream(session, stream);
  if (!stream) return STATUS_OK;
  OWNED_MARK end = NULL;
  TRY(mark_now(stream, true, &end));
  TRY(time_streams(stopwatch, session, next_stream(session, stream), spans));
  TRY(mark_wait(end, session));
  Place *place = stream->place;
  return widen(&spans[place->device->index], place, start_of(stopwatch, stream), end->event);
}

Status stopwatch_stop(Stopwatch *stopwatch, Session *session, double *seconds) {
  Span spans[MAX_GPUS + 1] = {0};
  TRY(time_streams(stopwatch, session, next_stream(session, NULL), spans));
  *seconds = 0;
  for (int i = 0; i <= MAX_GPUS; i++) *seconds = fmax(*seconds, spans[i].end - spans[i].start);
  return STATUS_OK;
}

void stopwatch_release(Stopwatch *stopwatch) {
  while (stopwatch->count > 0) mark_release(&stopwatch->starts[--stopwatch->count]);
  free(stopwatch->starts);
}
