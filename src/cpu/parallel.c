// One pool of threads serves the process, one loop at a time. A caller that finds it taken works
// alone. Not OpenMP, whose runtime hangs in a forked child.
#include "cpu/parallel.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "core/base/thread.h"
#include "core/runtime/session.h"

enum { MOST_THREADS = 256, MOST_BY_DEFAULT = 32, RANGES_PER_THREAD = 4 };
static const double COST_PER_THREAD = 512 << 10; // several times that of waking it
static const double LINGER_SECONDS = 100e-6;     // for the next operation, before sleeping

typedef struct {
  Work *work;
  const void *context;
  int64_t count, range;
  fenv_t environment; // the caller's rounding and flushing of subnormals
  _Atomic int64_t assigned;
} Loop;

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t wake;
  Loop *loop;
  atomic_int seats;   // for more helpers; changes under the lock
  atomic_int working; // helpers inside the loop
  atomic_bool taken;
  int helpers; // started so far; belongs to whoever has taken the pool
} Pool;

static Pool pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static int threads;

// The child has none of the helpers, and may have been forked in the middle of a loop.
static void forget_helpers(void) {
  pool = (Pool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

static void count_threads(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  long wanted = setting ? strtol(setting, NULL, 10) : 0;
  if (wanted < 1) wanted = usable_cores() < MOST_BY_DEFAULT ? usable_cores() : MOST_BY_DEFAULT;
  threads = wanted < MOST_THREADS ? (int)wanted : MOST_THREADS;
  pthread_atfork(NULL, NULL, forget_helpers);
}

int useful_threads(double cost) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (cost < 2 * COST_PER_THREAD) return 1;
  pthread_once(&once, count_threads);
  return cost < threads * COST_PER_THREAD ? (int)(cost / COST_PER_THREAD) : threads;
}

static void run_ranges(Loop *loop) {
  for (int64_t first; (first = atomic_fetch_add(&loop->assigned, loop->range)) < loop->count;)
    loop->work(loop->context, first,
               loop->count - first < loop->range ? loop->count : first + loop->range);
}

static Loop *take_seat(void) {
  for (double until = monotonic_seconds() + LINGER_SECONDS;
       pool.seats == 0 && monotonic_seconds() < until;)
    sched_yield();
  pthread_mutex_lock(&pool.lock);
  while (pool.seats == 0) pthread_cond_wait(&pool.wake, &pool.lock);
  Loop *loop = pool.loop;
  int left = --pool.seats;
  pool.working++;
  pthread_mutex_unlock(&pool.lock);
  // Waking is slow, so the helpers share that too.
  for (int i = 0; i < 2 && i < left; i++) pthread_cond_signal(&pool.wake);
  return loop;
}

static void *help(void *unused) {
  for (;;) {
    Loop *loop = take_seat();
    fesetenv(&loop->environment);
    run_ranges(loop);
    pool.working--;
  }
  return unused;
}

static void offer_seats(Loop *loop, int seats) {
  pthread_mutex_lock(&pool.lock);
  pool.loop = loop;
  pool.seats = seats;
  pthread_mutex_unlock(&pool.lock);
}

void parallel_for(int64_t count, double cost, Work *work, const void *context) {
  int workers = count > 1 ? useful_threads(cost) : 1;
  if (workers > count) workers = (int)count;
  if (workers <= 1 || atomic_exchange(&pool.taken, true)) {
    work(context, 0, count);
    return;
  }
  // Where the system refuses more threads, fewer do the work.
  for (pthread_t thread; pool.helpers < workers - 1 && start_thread(&thread, help, NULL);
       pool.helpers++)
    pthread_detach(thread);
  Loop loop = {work, context, count, (count - 1) / ((int64_t)workers * RANGES_PER_THREAD) + 1};
  fegetenv(&loop.environment);
  offer_seats(&loop, workers - 1);
  pthread_cond_signal(&pool.wake);
  run_ranges(&loop);
  offer_seats(NULL, 0); // a helper that is not awake yet is not waited for
  while (pool.working > 0) sched_yield();
  pool.taken = false;
}
