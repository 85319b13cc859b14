#include "core/base/thread.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

bool start_thread(pthread_t *thread, void *(*run)(void *subject), void *subject) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool started = pthread_create(thread, NULL, run, subject) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return started;
}

int usable_cores(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                         : (int)sysconf(_SC_NPROCESSORS_ONLN);
}
