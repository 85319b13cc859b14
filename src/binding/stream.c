// Streams and events, waiting and timing.
#include "core/runtime/stream.h"

#include "binding/arguments.h"
#include "binding/device.h"
#include "binding/memory.h"
#include "binding/module.h"
#include "binding/placement.h"
#include "core/runtime/stopwatch.h"
#include "core/runtime/task.h"

static void refuse_while_recording(lua_State *L, const char *what) {
  check_status(L, check_not_recording(session_of(L), what));
}

static int create_stream(lua_State *L) {
  check_no_more(L, 1);
  Place *place = place_on(L, device_or_selected(L, 1));
  collect_if_due(L);
  Stream **box = push_object(L, TYPE_STREAM, sizeof(Stream *));
  RUN(L, stream_take(place, box));
  return 1;
}

static int collect_stream(lua_State *L) {
  Stream **box = check_object(L, 1, TYPE_STREAM);
  if (*box) stream_give_back(*box);
  *box = NULL;
  return 0;
}

static int run(lua_State *L) {
  Stream *stream = check_open(L, 1, TYPE_STREAM);
  check_function(L, 2, "the first argument");
  Session *session = session_of(L);
  Place *place = stream->place;
  Stream *previous_stream = place->current;
  Device *previous_device = session->selected;
  check_status(L, place->backend->select(place->device));

  place->current = stream;
  session->selected = place->device;
  bool returned = call_protected(L, 2);
  place->current = previous_stream;
  check_outcome(L, returned, session_reselect(session, previous_device));
  return lua_gettop(L) - 1;
}

static int stream_is_done(lua_State *L) {
  Stream *stream = check_open(L, 1, TYPE_STREAM);
  bool done = false;
  check_status(L, stream_done(stream, &done));
  if (done) check_status(L, place_after_wait(stream->place));
  lua_pushboolean(L, done);
  return 1;
}

static int wait_for(lua_State *L) {
  Stream *stream = check_open(L, 1, TYPE_STREAM);
  check_no_more(L, 2);
  if (test_object(L, 2, TYPE_EVENT))
    RUN(L, stream_follow(stream, check_open(L, 2, TYPE_EVENT)));
  else if (test_object(L, 2, TYPE_STREAM))
    RUN(L, stream_follow_all(stream, check_open(L, 2, TYPE_STREAM)));
  else
    raise_expected(L, 2, "what to wait for", "a stream or an event");
  lua_settop(L, 1);
  return 1;
}

static int synchronize_stream(lua_State *L) {
  Stream *stream = check_open(L, 1, TYPE_STREAM);
  refuse_while_recording(L, "waiting");
  RUN(L, stream_synchronize(stream));
  return 0;
}

static int stream_pointer(lua_State *L) {
  lua_pushlightuserdata(L, ((Stream *)check_open(L, 1, TYPE_STREAM))->handle);
  return 1;
}

static Device *device_of(lua_State *L) {
  void *handle = check_open(L, 1, call_variant(L));
  const Stream *stream = call_variant(L) == TYPE_STREAM ? handle : ((Mark *)handle)->stream;
  return stream->place->device;
}

static int device(lua_State *L) {
  push_device(L, device_of(L));
  return 1;
}

static int describe(lua_State *L) {
  lua_pushfstring(L, "%s on %s", type_noun(L, 1), device_of(L)->label);
  return 1;
}

static int create_event(lua_State *L) {
  check_no_more(L, 0);
  refuse_while_recording(L, "marking an event");
  Place *place = place_on(L, selected_device(L));
  Mark **box = push_object(L, TYPE_EVENT, sizeof(Mark *));
  RUN(L, mark_now(place->current, true, box));
  return 1;
}

static int collect_event(lua_State *L) {
  mark_release(check_object(L, 1, TYPE_EVENT));
  return 0;
}

static int event_is_done(lua_State *L) {
  Mark *mark = check_open(L, 1, TYPE_EVENT);
  bool done = false;
  check_status(L, mark_reached(mark, &done));
  if (done) check_status(L, place_after_wait(mark->stream->place));
  lua_pushboolean(L, done);
  return 1;
}

static int synchronize_event(lua_State *L) {
  check_status(L, mark_wait(check_open(L, 1, TYPE_EVENT), session_of(L)));
  return 0;
}

static int elapsed(lua_State *L) {
  Mark *earlier = check_open(L, 1, TYPE_EVENT), *later = check_open(L, 2, TYPE_EVENT);
  double seconds = 0;
  check_status(L, mark_elapsed(earlier, later, &seconds));
  lua_pushnumber(L, seconds);
  return 1;
}

// A device that this state has not used has nothing to wait for, and is left unstarted.
static int synchronize(lua_State *L) {
  check_no_more(L, 1);
  refuse_while_recording(L, "waiting");
  Session *session = session_of(L);
  Device *only = lua_isnoneornil(L, 1) ? session->selected : check_device(L, 1);
  for (int i = 0; i <= MAX_GPUS; i++)
    if (session->places[i] && (!only || only->index == i))
      RUN(L, place_synchronize(session->places[i]));
  return 0;
}

static int time_function(lua_State *L) {
  check_function(L, 1, "the first argument");
  Session *session = session_of(L);
  Stopwatch stopwatch = {0};
  double seconds = 0;
  Status status = stopwatch_start(&stopwatch, session);
  bool raised = status == STATUS_OK && !call_protected(L, 1);
  if (status == STATUS_OK && !raised) status = stopwatch_stop(&stopwatch, session, &seconds);
  stopwatch_release(&stopwatch);
  check_outcome(L, !raised, status);
  lua_pushnumber(L, seconds);
  lua_insert(L, 1);
  return lua_gettop(L);
}

void open_stream(lua_State *L) {
  static const Function functions[] = {{"stream", create_stream},
                                       {"event", create_event},
                                       {"synchronize", synchronize},
                                       {"time", time_function},
                                       {NULL}};
  static const Function stream_methods[] = {{"__gc", collect_stream},
                                            {"run", run},
                                            {"done", stream_is_done},
                                            {"wait", wait_for},
                                            {"synchronize", synchronize_stream},
                                            {"pointer", stream_pointer},
                                            {"device", device, TYPE_STREAM},
                                            {"__tostring", describe, TYPE_STREAM},
                                            {NULL}};
  static const Function event_methods[] = {{"__gc", collect_event},
                                           {"done", event_is_done},
                                           {"synchronize", synchronize_event},
                                           {"elapsed", elapsed},
                                           {"device", device, TYPE_EVENT},
                                           {"__tostring", describe, TYPE_EVENT},
                                           {NULL}};
  define_functions(L, functions);
  define_methods(L, TYPE_STREAM, stream_methods);
  define_methods(L, TYPE_EVENT, event_methods);
}
