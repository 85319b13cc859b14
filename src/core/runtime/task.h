// The one way by which work reaches a device: ordered against other streams, given its scratch,
// and recorded instead of run inside gpu.capture.
#pragma once

#include "core/runtime/memory.h"

typedef struct {
  const Operation *operation;
  const void *plan; // flat, since a recording keeps a copy
  size_t plan_size;
  const Access *accesses;
  int access_count;
} Task;

// What takes the tasks inside gpu.capture, in place of the device. core/graph/ provides it.
struct Recorder {
  Place *place;
  Status (*reserve)(Recorder *recorder, size_t bytes, Memory **placeholder);
  Status (*record)(Recorder *recorder, const Task *task, const Launch *launch);
};

// For memory that only tasks will touch: as `memory_create`, but a placeholder while recording.
static inline Status memory_for_tasks(Place *place, size_t bytes, Device *pinned_by,
                                      Memory **memory) {
  Recorder *recording = place->session->recording;
  return recording && recording->place == place && !pinned_by
             ? recording->reserve(recording, bytes, memory)
             : memory_create(place, bytes, pinned_by, memory);
}

// STATUS_DECLINED means that nothing was done, and the caller composes the work from other tasks.
Status task_submit(Place *place, const Task *task);

// SUBMIT(place, place->backend->map, plan, writing(result), reading(operand))
#define SUBMIT(place, operation, plan, ...)                                             \
  task_submit(place, &(Task){operation, &(plan), sizeof(plan), (Access[]){__VA_ARGS__}, \
                             sizeof((Access[]){__VA_ARGS__}) / sizeof(Access)})

Status refuse_guarded(uint64_t guard, const Access *accesses, int count);
// Refuses, inside gpu.grad, a write to what the tape needs and has not been told of.
static inline Status check_unguarded(const Session *session, const Access *accesses, int count) {
  uint64_t guard = session->autograd.guard;
  return guard ? refuse_guarded(guard, accesses, count) : STATUS_OK;
}

// Refuses, inside gpu.capture, what needs finished work. `what` is "reading a value", say.
Status check_not_recording(const Session *session, const char *what);
