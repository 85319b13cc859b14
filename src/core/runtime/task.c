#include "core/runtime/task.h"

static Status prepare(Place *place, const Task *task, Preparation *preparation, Memory **scratch) {
  const Operation *operation = task->operation;
  *preparation = (Preparation){0};
  TRY(operation->prepare(place->device, task->plan, preparation));
  size_t bytes = preparation->scratch_bytes;
  if (bytes == 0 || place->session->recording) return STATUS_OK; // a graph has its own
  Status status = memory_create(place, bytes, NULL, scratch);
  // Garbage must not decide which kernel runs, so doing without comes only after a collection.
  bool do_without = operation->scratch_is_optional && place->session->short_of_memory;
  if (status != STATUS_OUT_OF_MEMORY || !do_without) return status;
  *preparation = (Preparation){.without_scratch = true};
  return operation->prepare(place->device, task->plan, preparation);
}

Status task_submit(Place *place, const Task *task) {
  TRY(check_not_interrupted(place->session)); // in a coroutine, PUC Lua would not notice
  Recorder *recording = place->session->recording;
  if (recording && recording->place != place)
    return INVALID("gpu.capture is recording %s, and could not replay work on %s",
                   recording->place->device->label, place->device->label);

  TRY(check_unguarded(place->session, task->accesses, task->access_count));
  OWNED_MEMORY scratch = NULL;
  Preparation preparation;
  if (task->operation->prepare) TRY(prepare(place, task, &preparation, &scratch));
  Stream *stream = place->current;
  Launch launch = {place->device, stream->handle, scratch ? scratch->data : NULL,
                   task->operation->prepare ? &preparation : NULL};
  if (task->operation->may_fault && task->operation->may_fault(task->plan))
    TRY(place_fault(place, &launch.fault));
  if (recording) return recording->record(recording, task, &launch);

  TRY(stream_make_room(stream, scratch ? SEVERAL_LAUNCHES : 1));
  TRY(accesses_begin(stream, task->accesses, task->access_count));
  // Part of a failed operation may be queued, so its accesses count too.
  Status status = place->backend->run(task->operation, &launch, task->plan);
  TRY(accesses_end(stream, task->accesses, task->access_count));
  return status == STATUS_OK && place->backend->is_host ? place_check_fault(place) : status;
}

Status refuse_guarded(uint64_t guard, const Access *accesses, int count) {
  for (const Access *access = accesses; access < accesses + count; access++)
    if (access->writes && access->memory && access->memory->guard == guard)
      return INVALID("inside gpu.grad this would overwrite a tensor that the gradient depends on, "
                     "in a way that it cannot follow. Write to another tensor; or if a kernel only "
                     "reads this one, declare its parameter const");
  return STATUS_OK;
}

Status check_not_recording(const Session *session, const char *what) {
  if (!session->recording) return STATUS_OK;
  return INVALID("%s is not possible inside gpu.capture, which records work without running it. "
                 "Keep the result in a tensor, and look at it after a replay",
                 what);
}
