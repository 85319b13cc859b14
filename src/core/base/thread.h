// The module's own threads.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// The new thread takes no signals, which stay with the program's own threads.
bool start_thread(pthread_t *thread, void *(*run)(void *subject), void *subject);
// Slurm and MPI launchers often allow few.
int usable_cores(void);
