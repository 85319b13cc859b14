#include "core/select/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "core/base/text.h"
#include "core/runtime/session.h"

// A claim's name is PREFIX, then "UUID/HOLDER/LEVEL/GIVER". An exclusive claim has a name for each
// level. A holder is a process id and a time, as processes in two containers may have the same id.
#define PREFIX "lua-gpu/"
#define INHERITED_HOLDER "LUA_GPU_CLAIM"

static const double LONGEST_TURN = 3; // seconds; after that its holder is taken to be suspended
enum { FIRST_HIGH_DESCRIPTOR = 100 }; // clear of those that shell scripts redirect

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static char holder[HOLDER_SIZE];
static int turn = -1; // the socket that holds it, while a thread of this process has the turn
static struct {
  _Atomic ClaimLevel level;
  int sockets[CLAIM_EXCLUSIVE + 1]; // one for each level up to `level`
} held[MAX_GPUS + 1];

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void name_holder(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  snprintf(holder, sizeof holder, "%d.%x", (int)getpid(), (unsigned)now.tv_nsec);
}

static const char *giver(void) { return getenv(INHERITED_HOLDER) ? getenv(INHERITED_HOLDER) : ""; }

static void lower(int index, ClaimLevel level) {
  while (held[index].level > level) close(held[index].sockets[held[index].level--]);
}

static void drop_turn(void) {
  if (turn >= 0) close(turn);
  turn = -1;
}

// A forked child must not keep its parent's claims alive.
static void start_afresh_in_child(void) {
  for (int index = 1; index <= MAX_GPUS; index++) lower(index, CLAIM_NONE);
  drop_turn();
  name_holder();
  unlock();
}

static void prepare(void) {
  name_holder();
  pthread_atfork(lock, unlock, start_afresh_in_child);
}

// Returns the socket, or -1 with errno set.
static int bind_name(const char *name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  size_t length = strnlen(name, sizeof address.sun_path - 1);
  memcpy(address.sun_path + 1, name, length);
  int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
  if (descriptor < 0 || bind(descriptor, (struct sockaddr *)&address, size) == 0) return descriptor;
  int error = errno;
  close(descriptor);
  errno = error;
  return -1;
}

ClaimLevel claim_level(const Device *device) { return held[device->index].level; }

Status claim_raise(const Device *device, ClaimLevel level) {
  pthread_once(&once, prepare);
  int error = 0;
  lock();
  for (ClaimLevel next = claim_level(device) + 1; next <= level && !error; next++) {
    Text name = format_text(PREFIX "%s/%s/%s/%.23s", device->identity.uuid, holder,
                            next == CLAIM_SHARED ? "shared" : "exclusive", giver());
    int descriptor = bind_name(name.text);
    if (descriptor < 0) {
      error = errno;
    } else {
      held[device->index].sockets[next] = descriptor;
      held[device->index].level = next;
    }
  }
  unlock();
  if (error) return FAIL(STATUS_FAILED, "cannot claim %s: %s", device->label, strerror(error));
  return STATUS_OK;
}

void claim_lower(const Device *device, ClaimLevel level) {
  lock();
  lower(device->index, level);
  unlock();
}

Status claim_bequeath(const Device *device, char *setting, size_t size) {
  for (ClaimLevel level = CLAIM_SHARED; level <= claim_level(device); level++)
    if (fcntl(held[device->index].sockets[level], F_DUPFD, FIRST_HIGH_DESCRIPTOR) < 0)
      return FAIL(STATUS_FAILED, "cannot hand on the claim: %s", strerror(errno));
  snprintf(setting, size, INHERITED_HOLDER "=%s", holder);
  return STATUS_OK;
}

static void add_claim(Claims *claims, const Claim *claim) {
  for (Claim *known = claims->list; known < claims->list + claims->count; known++) {
    if (known->index != claim->index || strcmp(known->holder, claim->holder) != 0) continue;
    known->exclusive |= claim->exclusive;
    return;
  }
  if (claims->count < MAX_CLAIMS) claims->list[claims->count++] = *claim;
}

static void read_claim(const char *name, int gpus, Claims *claims) {
  char uuid[UUID_SIZE], level[16];
  Claim claim = {0};
  if (sscanf(name, "%47[^/]/%23[0-9a-f.]/%15[a-z]/%23[0-9a-f.]", uuid, claim.holder, level,
             claim.giver) < 3)
    return;
  claim.pid = (int)strtol(claim.holder, NULL, 10);
  claim.exclusive = strcmp(level, "exclusive") == 0;
  claim.own = strcmp(claim.holder, holder) == 0 || strcmp(claim.holder, giver()) == 0;
  for (claim.index = 1; claim.index <= gpus; claim.index++)
    if (strcmp(device_gpu(claim.index)->identity.uuid, uuid) == 0) add_claim(claims, &claim);
}

// `gpu run` and the program that it started are one job, and must not count as two.
static void drop_givers(Claims *claims) {
  for (int i = claims->count - 1; i >= 0; i--) {
    Claim *given = &claims->list[i];
    bool has_heir = false;
    for (Claim *heir = claims->list; heir < claims->list + claims->count; heir++) {
      if (heir->index != given->index || strcmp(heir->giver, given->holder) != 0) continue;
      has_heir = true;
      heir->exclusive |= given->exclusive && (heir->own || !given->own);
    }
    if (has_heir) *given = claims->list[--claims->count];
  }
}

Status claims_read(int gpus, Claims *claims) {
  pthread_once(&once, prepare);
  claims->count = 0;
  FILE *sockets = fopen("/proc/net/unix", "re");
  if (!sockets)
    return FAIL(STATUS_FAILED, "cannot read other processes' claims from /proc/net/unix: %s",
                strerror(errno));
  char line[512];
  while (fgets(line, sizeof line, sockets)) {
    const char *name = strstr(line, " @" PREFIX);
    if (name) read_claim(name + strlen(" @" PREFIX), gpus, claims);
  }
  fclose(sockets);
  drop_givers(claims);
  return STATUS_OK;
}

bool claims_take_turn(void) {
  pthread_once(&once, prepare);
  for (double deadline = monotonic_seconds() + LONGEST_TURN; monotonic_seconds() < deadline;) {
    lock();
    int descriptor = bind_name(PREFIX "turn"), error = errno;
    if (descriptor >= 0) turn = descriptor;
    unlock();
    if (descriptor >= 0 || error != EADDRINUSE) return descriptor >= 0;
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
  }
  return false;
}

void claims_end_turn(void) {
  lock();
  drop_turn();
  unlock();
}
