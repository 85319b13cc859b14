#include "cuda/nccl/watchdog.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cuda/nccl/collectives.h"
#include "cuda/runtime.h"

// In seconds.
static const double TICK = 0.01;
static const double PATIENCE_AFTER_INTERRUPT = 0.2; // a healthy collective outlives a Ctrl-C
static const double LONGEST_ABORT = 1;
static const double LINGER = 0.2; // for NCCL's threads to pass on the last checksum

static struct {
  Device *device;
  volatile ChecksumBoard *board;
  pid_t process;
  _Atomic double timeout;
  atomic_bool joined, stopped;

  pthread_mutex_t lock; // for the rest, and around every call into NCCL but the abort
  Communicator communicator;
  atomic_bool failed; // set after the next two, which then never change
  double failed_at;
  char reason[MESSAGE_SIZE / 2];
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void nap(double seconds) {
  nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

// The first reason stands.
static void give_up(const char *reason) {
  pthread_mutex_lock(&watch.lock);
  if (!watch.failed) {
    snprintf(watch.reason, sizeof watch.reason, "%s", reason);
    watch.failed_at = monotonic_seconds();
    watch.board->given_up = 1;
    watch.failed = true;
  }
  pthread_mutex_unlock(&watch.lock);
}

static void give_up_waiting(void) {
  Text seconds = number_text(watch.timeout);
  give_up(watch.joined ? format_text("a collective did not finish within %s seconds: a rank has "
                                     "died, is that late, or made a different call",
                                     seconds.text)
                             .text
                       : format_text("the ranks did not all connect within %s seconds: one has "
                                     "died or never arrived",
                                     seconds.text)
                             .text);
}

static void give_up_on(NcclResult result) {
  const char *detail = nccl.GetLastError(NULL), *advice = "";
  if (result == NCCL_REMOTE_ERROR || result == NCCL_SYSTEM_ERROR)
    advice = ". A rank has died, or cannot be reached; NCCL_DEBUG=WARN shows more";
  if (result == NCCL_CUDA_ERROR && getenv("SLURM_GPUS_PER_TASK"))
    advice = ". Slurm's --gpus-per-task hides the ranks' GPUs from each other: ask with "
             "--gpus-per-node instead";
  // "Duplicate GPU detected", and from NCCL 2.30 "Multiple Ranks are using the same GPU/Partition".
  if (strstr(detail, "Duplicate GPU") || strstr(detail, "same GPU"))
    advice = ". Each rank needs a GPU of its own: select it with gpu.use(\"rank\"), and start no "
             "more ranks on a machine than it has GPUs";
  char reason[sizeof watch.reason];
  int length = (int)strcspn(detail, "\n");
  if (length && detail[length - 1] == '.') length--;
  snprintf(reason, sizeof reason, "NCCL failed: %s%s%.*s%s", nccl.GetErrorString(result),
           *detail ? ": " : "", length, detail, advice);
  give_up(reason);
}

static NcclResult read_state(Communicator communicator, const void *unused) {
  (void)unused;
  NcclResult state = NCCL_SUCCESS, result = nccl.CommGetAsyncError(communicator, &state);
  return result == NCCL_SUCCESS ? state : result;
}

// Returns whether the call is complete.
static bool call_unless_failed(NcclCall call, const void *subject) {
  pthread_mutex_lock(&watch.lock);
  NcclResult result = watch.communicator ? call(watch.communicator, subject) : NCCL_IN_PROGRESS;
  pthread_mutex_unlock(&watch.lock);
  if (result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS) give_up_on(result);
  return result == NCCL_SUCCESS;
}

static bool has_failed(void) {
  if (!watch.failed && watch.board->spoiled)
    give_up("the ranks did not all make the same collective call (kind, operation, root, dtype "
            "and number of elements), or one has given up, or belongs to another job");
  return watch.failed;
}

// Whether the collective that the last look found is still running.
static bool is_same_collective(void) {
  uint32_t found = PROGRESS_BEGUN;
  __atomic_compare_exchange_n(&watch.board->progress, &found, PROGRESS_WATCHED, false,
                              __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return found == PROGRESS_WATCHED;
}

static void keep_watch(void) {
  unsigned interruptions = interruption_count();
  double running_since = 0, impatient_until = 0;
  for (; !has_failed(); nap(TICK)) {
    double now = monotonic_seconds();
    // Finalisers cannot be interrupted, and would wait for the whole timeout.
    if (interruptions != interruption_count()) impatient_until = now + 4 * PATIENCE_AFTER_INTERRUPT;
    interruptions = interruption_count();
    if (!is_same_collective()) {
      running_since = now;
      continue;
    }
    // Between collectives, a broken connection may be just a rank that has finished.
    call_unless_failed(read_state, NULL);
    if (now - running_since > watch.timeout) give_up_waiting();
    if (now - running_since > PATIENCE_AFTER_INTERRUPT && now < impatient_until)
      give_up("a collective was interrupted");
  }
}

static void *run_watchdog(void *unused) {
  // NCCL would otherwise start GPU 1 for this thread.
  watch.device->backend->select(watch.device);
  keep_watch();
  pthread_mutex_lock(&watch.lock);
  Communicator communicator = watch.communicator;
  watch.communicator = NULL;
  pthread_mutex_unlock(&watch.lock);
  nccl.CommAbort(communicator);
  watch.stopped = true;
  return unused;
}

// An abort can block: for queued work, for a peer, or for a graph that is still alive.
static void await_stop(double deadline) {
  while (!watch.stopped && monotonic_seconds() < deadline) nap(TICK / 10);
}

static bool finish_queued_work(void) {
  CUDA_SCOPE previous = NULL;
  return cuda_enter(watch.device, &previous) == STATUS_OK && cudaDeviceSynchronize() == cudaSuccess;
}

// The other ranks need this one's part in what it has queued. A healthy communicator is then left
// to the system, since destroying it would wait for them to exit too.
static void finish_at_exit(int status, void *unused) {
  (void)unused;
  if (getpid() != watch.process) return;
  if (status == 0 && !watch.failed && finish_queued_work()) {
    nap(LINGER);
    if (!has_failed()) return;
  }
  give_up("this process is exiting");
  await_stop(monotonic_seconds() + LONGEST_ABORT);
  if (watch.stopped) return;
  // CUDA's own exit handler would crash the thread that is still aborting.
  fflush(NULL);
  _exit(status);
}

Status watchdog_start(Device *device, Communicator communicator, volatile ChecksumBoard *board,
                      double timeout) {
  watch.device = device;
  watch.board = board;
  watch.process = getpid();
  watch.timeout = timeout;
  watch.communicator = communicator;
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run_watchdog, NULL);
  if (error) {
    give_up(format_text("cannot start a thread: %s", strerror(error)).text);
    return watchdog_check();
  }
  pthread_detach(thread);
  // Registered after CUDA's and NCCL's own handlers, so it runs before them.
  on_exit(finish_at_exit, NULL);
  return STATUS_OK;
}

void watchdog_set_timeout(double timeout) { watch.timeout = timeout; }

void watchdog_note_joined(void) { watch.joined = true; }

Status watchdog_check(void) {
  if (!watch.board || !has_failed()) return STATUS_OK;
  if (!watch.joined) return FAIL(STATUS_FAILED, "%s", watch.reason);
  return FAIL(STATUS_FAILED,
              "the group has failed: %s. What this process's GPUs hold may now be wrong, so it "
              "cannot be read; restart the job. The CPU device still works",
              watch.reason);
}

Status cuda_check_collectives(bool done) {
  if (!watch.joined || !has_failed()) return STATUS_OK;
  // Whoever waits may go on to release the memory, so let the aborted work drain first.
  bool is_draining = !done && monotonic_seconds() < watch.failed_at + LONGEST_ABORT;
  return is_draining ? STATUS_OK : watchdog_check();
}

Status watchdog_give_up(void) {
  give_up(failure_message());
  // Until NCCL has stopped, it may yet queue work on memory that the caller is about to release.
  await_stop(watch.failed_at + LONGEST_ABORT);
  return watchdog_check();
}

typedef struct {
  Session *session;
  double start, deadline;
  bool interrupted;
} Pending;

static Status poll_pending(void *subject, bool *done) {
  Pending *pending = subject;
  *done = call_unless_failed(read_state, NULL);
  double now = monotonic_seconds();
  if (!*done && now > pending->deadline) give_up_waiting();
  pending->interrupted = !*done && now - pending->start > PATIENCE_AFTER_INTERRUPT &&
                         pending->session->interrupted(pending->session);
  if (pending->interrupted) give_up("it was interrupted while the ranks were connecting");
  return watchdog_check();
}

Status watchdog_call(Session *session, NcclCall call, const void *subject, double deadline) {
  Pending pending = {session, monotonic_seconds(), deadline};
  if (call_unless_failed(call, subject) || session_wait(NULL, poll_pending, &pending) == STATUS_OK)
    return STATUS_OK;
  Status status = watchdog_give_up();
  return pending.interrupted ? STATUS_INTERRUPTED : status;
}
