#include "core/runtime/stream.h"

#include <stdlib.h>

#include "core/runtime/memory.h"

static Status note_beginning(Stream *stream) {
  Place *place = stream->place;
  void *event = NULL;
  TRY(place->backend->record_event(place->device, stream->handle, true, &event));
  if (stream->began) place->backend->destroy_event(place->device, stream->began);
  stream->began = event;
  return STATUS_OK;
}

static void activate(Stream *stream) {
  if (stream->is_active) return;
  stream->is_active = true;
  stream->next_active = stream->place->active;
  stream->place->active = stream;
}

static Status stream_create(Place *place, StreamRole role, Stream **created) {
  Stream *stream = malloc(sizeof *stream);
  if (!stream) return NO_HOST_MEMORY();
  *stream = (Stream){.place = place, .role = role, .next = place->streams};
  Status status = STATUS_OK;
  if (role != STREAM_OWN || !place->session->on_default_stream)
    status = place->backend->create_stream(place->device, false, &stream->handle);
  if (status != STATUS_OK) {
    free(stream);
    return status;
  }
  place->streams = stream;
  status = role == STREAM_OWN ? note_beginning(stream) : STATUS_OK;
  if (status != STATUS_OK) {
    stream_destroy_first(place);
    return status;
  }
  activate(stream);
  *created = stream;
  return STATUS_OK;
}

void stream_destroy_first(Place *place) {
  Stream *stream = place->streams;
  place->streams = stream->next;
  for (int i = 0; i < MILESTONES; i++)
    if (stream->milestones[i]) place->backend->destroy_event(place->device, stream->milestones[i]);
  if (stream->began) place->backend->destroy_event(place->device, stream->began);
  if (stream->handle) place->backend->destroy_stream(place->device, stream->handle);
  free(stream);
}

Status stream_with_role(Place *place, StreamRole role, Stream **found) {
  if (!place->with_role[role]) TRY(stream_create(place, role, &place->with_role[role]));
  *found = place->with_role[role];
  return STATUS_OK;
}

static void push_spare(Stream *stream) {
  Place *place = stream->place;
  stream->role = STREAM_SPARE;
  stream->next_spare = NULL;
  *(place->first_spare ? &place->last_spare->next_spare : &place->first_spare) = stream;
  place->last_spare = stream;
}

static Stream *pop_spare(Place *place) {
  Stream *stream = place->first_spare;
  place->first_spare = stream->next_spare;
  return stream;
}

// An idle spare stream, or a new one. Those found busy go to the back of the queue.
static Status find_idle(Place *place, Stream **found) {
  const int most_asked = 8;
  const Stream *last = place->last_spare;
  for (int asked = 0; asked < most_asked && place->first_spare; asked++) {
    bool idle = false;
    TRY(stream_done(place->first_spare, &idle));
    *found = pop_spare(place);
    if (idle) return STATUS_OK;
    push_spare(*found);
    if (*found == last) break;
  }
  return stream_create(place, STREAM_SPARE, found);
}

Status stream_take(Place *place, Stream **taken) {
  // What has been written so far must not share a mark with work still to come.
  if (place->current->open) TRY(mark_close(place->current->open));
  Stream *stream = NULL;
  TRY(find_idle(place, &stream));
  Status status = note_beginning(stream);
  if (status != STATUS_OK) {
    push_spare(stream);
    return status;
  }
  activate(stream);
  stream->role = STREAM_TAKEN;
  // Lua is slow to collect such small objects, and every wait for the device visits them all.
  const int always_allowed = 64;
  if (++place_retain(place)->taken > 2 * place->taken_live + always_allowed)
    place->session->collection_due = true;
  *taken = stream;
  return STATUS_OK;
}

void stream_give_back(Stream *stream) {
  push_spare(stream);
  Place *place = stream->place;
  if (--place->taken < place->taken_live) place->taken_live = place->taken;
  place_release(place);
}

void streams_retire_spare(Place *place) {
  Stream *own = place->with_role[STREAM_OWN];
  for (Stream **link = &place->active, *stream; (stream = *link);) {
    bool idle = false;
    if (stream->role != STREAM_SPARE || stream_done(stream, &idle) != STATUS_OK || !idle) {
      link = &stream->next_active;
      continue;
    }
    // A running stopwatch must still see that this device was used.
    if (stream->last_used > own->last_used) own->last_used = stream->last_used;
    stream->is_active = false;
    *link = stream->next_active;
  }
}

Status stream_divert(Place *place) {
  Stream *copy_stream = NULL;
  TRY(stream_with_role(place, STREAM_COPY, &copy_stream));
  place->current = copy_stream;
  return STATUS_OK;
}

void stream_resume(Stream **stream) { (*stream)->place->current = *stream; }

static Status poll_milestone(void *subject, bool *done) {
  Stream *stream = subject;
  void *event = stream->milestones[stream->oldest_milestone];
  return stream->place->backend->poll_event(stream->place->device, event, done);
}

Status stream_pass_milestone(Stream *stream) {
  Place *place = stream->place;
  void **milestone = &stream->milestones[stream->oldest_milestone];
  if (*milestone) {
    TRY(session_wait(place->session, poll_milestone, stream));
    place->backend->destroy_event(place->device, *milestone);
    *milestone = NULL;
  }
  TRY(place->backend->record_event(place->device, stream->handle, false, milestone));
  stream->oldest_milestone = (stream->oldest_milestone + 1) % MILESTONES;
  stream->launches = 0;
  return STATUS_OK;
}

Status stream_follow(Stream *stream, Mark *mark) {
  if (!mark || mark->stream == stream || mark->follower == stream || mark->reached)
    return STATUS_OK;
  Place *place = stream->place;
  if (mark->stream->place->backend->is_host) return STATUS_OK;
  if (place->backend->is_host) return mark_wait(mark, place->session);
  TRY(mark_close(mark));
  TRY(place->backend->follow_event(place->device, stream->handle, mark->event));
  mark->follower = stream;
  return STATUS_OK;
}

Status stream_follow_all(Stream *stream, Stream *other) {
  OWNED_MARK mark = NULL;
  TRY(mark_now(other, false, &mark));
  return stream_follow(stream, mark);
}

Status place_after_wait(Place *place) {
  memory_release_external(place->session);
  return place_check_fault(place);
}

Status stream_done(Stream *stream, bool *done) {
  return stream->place->backend->poll_stream(stream->place->device, stream->handle, done);
}

static Status poll_stream(void *stream, bool *done) { return stream_done(stream, done); }

Status stream_drain(Stream *stream) {
  TRY(session_wait(stream->place->session, poll_stream, stream));
  return place_after_wait(stream->place);
}

Status stream_synchronize(Stream *stream) {
  OWNED_MARK mark = NULL;
  TRY(mark_now(stream, false, &mark));
  return mark_wait(mark, stream->place->session);
}

static Status mark_create(Stream *stream, Mark **mark) {
  *mark = malloc(sizeof **mark);
  if (!*mark) return NO_HOST_MEMORY();
  **mark = (Mark){.stream = stream, .references = 1};
  place_retain(stream->place);
  return STATUS_OK;
}

static Status mark_record(Mark *mark, bool timed) {
  Place *place = mark->stream->place;
  return place->backend->record_event(place->device, mark->stream->handle, timed, &mark->event);
}

Status mark_open(Stream *stream, Mark **mark) {
  if (stream->open)
    mark_retain(stream->open);
  else
    TRY(mark_create(stream, &stream->open));
  *mark = stream->open;
  return STATUS_OK;
}

Status mark_now(Stream *stream, bool timed, Mark **mark) {
  TRY(mark_create(stream, mark));
  Status status = mark_record(*mark, timed);
  if (status != STATUS_OK) mark_release(mark);
  return status;
}

Status mark_close(Mark *mark) {
  if (mark->stream->open != mark) return STATUS_OK;
  TRY(mark_record(mark, false));
  mark->stream->open = NULL;
  return STATUS_OK;
}

Mark *mark_retain(Mark *mark) {
  mark->references++;
  return mark;
}

void mark_release(Mark **reference) {
  Mark *mark = *reference;
  *reference = NULL;
  if (!mark || --mark->references > 0) return;
  Place *place = mark->stream->place;
  if (mark->stream->open == mark) mark->stream->open = NULL;
  if (mark->event) place->backend->destroy_event(place->device, mark->event);
  free(mark);
  place_release(place);
}

Status mark_reached(Mark *mark, bool *reached) {
  Place *place = mark->stream->place;
  TRY(mark_close(mark));
  if (!mark->reached) TRY(place->backend->poll_event(place->device, mark->event, &mark->reached));
  *reached = mark->reached;
  return STATUS_OK;
}

static Status poll_mark(void *mark, bool *done) { return mark_reached(mark, done); }

Status mark_wait(Mark *mark, Session *interruptible) {
  TRY(session_wait(interruptible, poll_mark, mark));
  // A finaliser could tell nobody of the fault.
  return interruptible ? place_after_wait(mark->stream->place) : STATUS_OK;
}

Status mark_elapsed(Mark *earlier, Mark *later, double *seconds) {
  Place *place = earlier->stream->place, *other = later->stream->place;
  if (place != other)
    return INVALID("the events are on %s and %s; they must be on one device", place->device->label,
                   other->device->label);
  TRY(mark_wait(earlier, place->session));
  TRY(mark_wait(later, place->session));
  return place->backend->elapsed(place->device, earlier->event, later->event, seconds);
}
