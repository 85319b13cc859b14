// The one interface between the core and a kind of device.
//
// Streams, events and graphs are the backend's own handles. No call changes which device other
// code on this thread sees as current, except `select`.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/base/status.h"
#include "core/plans/fault.h"
#include "core/plans/operations.h"

typedef struct Device Device;

// What a backend decides about a plan, once, before it runs.
typedef struct {
  bool without_scratch; // given: memory is short, so `scratch_bytes` must stay 0
  size_t scratch_bytes;
  const char *kernel;                     // its name, where users can ask for that
  _Alignas(max_align_t) char choice[192]; // the backend's own
} Preparation;

// Where, and with what, one operation runs.
typedef struct {
  Device *device;
  void *stream;
  void *scratch; // 256-byte aligned, undefined contents, this operation's alone
  const Preparation *preparation;
  Fault *fault; // only for an operation that `may_fault`
} Launch;

// One kind of work. Its plan is a flat struct from core/plans/, already checked by the core.
typedef struct {
  Status (*run)(const Launch *launch, const void *plan);
  // May be NULL. STATUS_DECLINED asks the core to compose the work from other operations.
  Status (*prepare)(const Device *device, const void *plan, Preparation *preparation);
  bool scratch_is_optional;            // it can be prepared `without_scratch`
  bool (*may_fault)(const void *plan); // NULL if it never does
} Operation;

static inline bool any_plan(const void *plan) { return plan != NULL; }

typedef struct {
  size_t reserved; // held by this process, in use or cached
  size_t free, total;
} Capacity;

typedef struct Backend {
  const char *kind; // "cpu" or "cuda"
  bool is_host;     // its work is finished when `run` returns, and its memory is ordinary memory

  // Readies the device and makes it this thread's current one. Any other call readies it too.
  Status (*select)(Device *device);
  Status (*run)(const Operation *operation, const Launch *launch, const void *plan);

  Status (*capacity)(Device *device, Capacity *capacity);
  Status (*allocate)(Device *device, void *stream, size_t bytes, void **data);
  void (*release)(Device *device, void *stream, void *data);
  void (*trim)(Device *device, void *idle_stream); // gives back what that stream has released
  // Host memory that every device of this backend reads and writes directly. NULL on the host.
  Status (*allocate_pinned)(Device *device, size_t bytes, void **data);
  void (*release_pinned)(Device *device, void *data);

  // For a host's own memory: what CUDA calls the device (-1 if it hides it), and whether an
  // address is the device's. NULL on the host.
  int (*ordinal)(const Device *device);
  Status (*holds)(Device *device, const void *address, bool *holds);
  // Lets two GPUs reach each other's memory, where the machine offers that. NULL on the host.
  Status (*open_peers)(Device *first, Device *second, bool *opened);

  Status (*create_stream)(Device *device, bool for_recording, void **stream);
  void (*destroy_stream)(Device *device, void *stream);
  Status (*poll_stream)(Device *device, void *stream, bool *done);
  Status (*follow_event)(Device *device, void *stream, void *event);

  Status (*record_event)(Device *device, void *stream, bool timed, void **event);
  void (*destroy_event)(Device *device, void *event);
  Status (*poll_event)(Device *device, void *event, bool *done);
  Status (*elapsed)(Device *device, void *earlier, void *later, double *seconds);

  // NULL on the host, where the core keeps the plans and runs them again.
  Status (*begin_graph)(Device *device, void *stream);
  Status (*end_graph)(Device *device, void *stream, void **graph, int *launches);
  void (*abandon_graph)(Device *device, void *stream);
  Status (*launch_graph)(Device *device, void *stream, void *graph);
  void (*destroy_graph)(Device *device, void *graph);

#define FIELD(name) const Operation *name;
  OPERATIONS(FIELD)
#undef FIELD

  const struct Compiler *compiler;       // NULL where users' kernels cannot run
  const struct Collectives *collectives; // NULL where a group has one member at most
} Backend;

extern const Backend cpu_backend;
