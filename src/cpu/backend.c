// The CPU as a device. Its work is done on the spot, so a stream is nothing and an event a time.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/plans/transfer.h"
#include "core/runtime/session.h"
#include "cpu/operations.h"
#include "cpu/vectors.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { HUGE_PAGE = 2 << 20, LARGE_BLOCK = 16 << 20 };

static Status select_cpu(Device *device) { return check_vector_setting(); }

static Status run(const Operation *operation, const Launch *launch, const void *plan) {
  return operation->run(launch, plan);
}

// Unlike sysconf's free pages, MemAvailable counts the caches that the kernel would give up.
static size_t available_bytes(size_t total) {
  FILE *file = fopen("/proc/meminfo", "re");
  if (!file) return total;
  const char label[] = "MemAvailable:";
  char line[128];
  size_t available = total;
  while (fgets(line, sizeof line, file))
    if (strncmp(line, label, strlen(label)) == 0)
      available = strtoull(line + strlen(label), NULL, 10) << 10;
  fclose(file);
  return available;
}

// Every collection asks, and reading the file would be a quarter of its time.
static size_t recently_available_bytes(size_t total) {
  const double lifetime = 0.01;
  static _Thread_local double expiry;
  static _Thread_local size_t available;
  double now = monotonic_seconds();
  if (now >= expiry) available = available_bytes(total), expiry = now + lifetime;
  return available;
}

static Status measure_capacity(Device *device, Capacity *capacity) {
  size_t total = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
  *capacity = (Capacity){device->used, recently_available_bytes(total), total};
  return STATUS_OK;
}

static Status allocate(Device *device, void *stream, size_t bytes, void **data) {
  if (bytes < CACHE_LINE) return (*data = malloc(bytes)) ? STATUS_OK : NO_HOST_MEMORY();
  bool large = bytes >= HUGE_PAGE;
  // Linux grants more than it has, and later kills the process that touches it.
  if (bytes >= LARGE_BLOCK && bytes > available_bytes(SIZE_MAX)) return NO_HOST_MEMORY();
  if (posix_memalign(data, large ? HUGE_PAGE : CACHE_LINE, bytes) != 0) return NO_HOST_MEMORY();
  if (large) madvise(*data, bytes, MADV_HUGEPAGE);
  return STATUS_OK;
}

static void release(Device *device, void *stream, void *data) { free(data); }

static void trim(Device *device, void *stream) { malloc_trim(0); }

static void release_block(Device *device, void *block) { free(block); }

static Status create_stream(Device *device, bool for_recording, void **stream) {
  *stream = NULL;
  return STATUS_OK;
}

static Status poll_finished(Device *device, void *stream_or_event, bool *done) {
  *done = true;
  return STATUS_OK;
}

static Status record_event(Device *device, void *stream, bool timed, void **event) {
  double *time = malloc(sizeof *time);
  if (!time) return NO_HOST_MEMORY();
  *time = monotonic_seconds();
  *event = time;
  return STATUS_OK;
}

static Status elapsed(Device *device, void *earlier, void *later, double *seconds) {
  *seconds = *(double *)later - *(double *)earlier;
  return STATUS_OK;
}

static Status transfer(const Launch *launch, const void *plan) {
  const TransferPlan *move = plan;
  memcpy(move->to.data, move->from.data, move->bytes);
  return STATUS_OK;
}

const Operation cpu_transfer = {transfer};

const Backend cpu_backend = {.kind = "cpu",
                             .is_host = true,
                             .select = select_cpu,
                             .run = run,
                             .capacity = measure_capacity,
                             .allocate = allocate,
                             .release = release,
                             .trim = trim,
                             .create_stream = create_stream,
                             .destroy_stream = release_block,
                             .poll_stream = poll_finished,
                             .record_event = record_event,
                             .destroy_event = release_block,
                             .poll_event = poll_finished,
                             .elapsed = elapsed,
#define REGISTER(name) .name = &cpu_##name,
                             OPERATIONS(REGISTER)};
