#include "core/runtime/session.h"

#include <pthread.h>
#include <sys/random.h>
#include <time.h>

#include "core/runtime/memory.h"

static atomic_uint interruptions;
static unsigned fork_generation = 1;

static void note_fork(void) { fork_generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

void session_open(Session *session, bool (*interrupted)(Session *session)) {
  *session = (Session){.interrupted = interrupted};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
}

void session_close(Session *session) {
  session->closed = true;
  session_move_seat(session, NULL);
  memory_release_external(session);
  for (int i = 0; i <= MAX_GPUS; i++) {
    Place *place = session->places[i];
    if (!place) continue;
    session->places[i] = NULL;
    place->session = NULL;
    place_release(place);
  }
}

void session_move_seat(Session *session, Device *device) {
  if (device == session->seat) return;
  if (device) device->states++;
  if (session->seat) session->seat->states--;
  session->seat = device;
}

Status session_reselect(Session *session, Device *device) {
  session->selected = device;
  session_move_seat(session, device);
  return device ? device->backend->select(device) : STATUS_OK;
}

uint64_t unpredictable_seed(void) {
  uint64_t seed = 0;
  // getentropy fails only before Linux 3.17.
  (void)!getentropy(&seed, sizeof seed);
  return seed >> 11; // 53 bits survive a trip through a Lua number
}

static RandomState unpredictable_state(void) {
  return (RandomState){{.seed = unpredictable_seed()}, .process = fork_generation};
}

Generator *session_generator(Session *session, const Device *device) {
  RandomState *state = &session->random[device->index];
  if (!state->given && state->process != fork_generation) *state = unpredictable_state();
  return &state->generator;
}

static void set_every_state(Session *session, RandomState state) {
  for (int i = 0; i <= MAX_GPUS; i++) session->random[i] = state;
}

void session_seed(Session *session, uint64_t seed) {
  set_every_state(session, (RandomState){{.seed = seed}, .given = true});
}

uint64_t session_seed_unpredictably(Session *session) {
  RandomState state = unpredictable_state();
  set_every_state(session, state);
  return state.generator.seed;
}

Status session_place(Session *session, Device *device, Place **place) {
  Place **slot = &session->places[device->index];
  if (!*slot) TRY(place_create(session, device, slot));
  *place = *slot;
  return STATUS_OK;
}

Status check_not_interrupted(Session *session) {
  if (!session->interrupted(session)) return STATUS_OK;
  interruptions++;
  return FAIL(STATUS_INTERRUPTED, "interrupted!");
}

unsigned interruption_count(void) { return interruptions; }

Status session_wait(Session *session, Status (*poll)(void *subject, bool *done), void *subject) {
  const double spin_seconds = 2e-3, longest_nap = 10e-3;
  double start = monotonic_seconds();
  for (;;) {
    bool done = false;
    TRY(poll(subject, &done));
    if (done) return STATUS_OK;
    if (session) TRY(check_not_interrupted(session));
    double waited = monotonic_seconds() - start;
    if (waited < spin_seconds) continue;
    // Naps this short lengthen no wait by more than about 1%.
    double nap = waited / 100 < longest_nap ? waited / 100 : longest_nap;
    nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
  }
}

static Status is_past(void *moment, bool *done) {
  *done = monotonic_seconds() >= *(double *)moment;
  return STATUS_OK;
}

Status session_sleep(Session *session, double seconds) {
  double moment = monotonic_seconds() + seconds;
  return session_wait(session, is_past, &moment);
}

double monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
