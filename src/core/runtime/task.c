#include "core/runtime/task.h"

#include "core/graph/graph.h"

static Status acquire_scratch(Place *place, const Task *task, Memory **scratch) {
  const Operation *operation = task->operation;
  size_t bytes = operation->scratch_bytes ? operation->scratch_bytes(place->device, task->plan) : 0;
  if (bytes == 0) return STATUS_OK;
  Graph *recording = place->session->recording;
  Status status = recording ? graph_scratch(recording, bytes, scratch)
                            : memory_create(place, bytes, NULL, scratch);
  // Garbage must not decide which kernel runs, so doing without comes only after a collection.
  bool do_without = operation->scratch_is_optional && place->session->short_of_memory;
  return status == STATUS_OUT_OF_MEMORY && do_without ? STATUS_OK : status;
}

Status task_submit(Place *place, const Task *task) {
  TRY(check_not_interrupted(place->session)); // in a coroutine, PUC Lua would not notice
  Graph *recording = place->session->recording;
  if (recording) TRY(graph_check_place(recording, place));

  OWNED_MEMORY scratch = NULL;
  TRY(acquire_scratch(place, task, &scratch));
  Stream *stream = place->current;
  Launch launch = {place->device, stream->handle, scratch ? scratch->data : NULL,
                   scratch ? scratch->bytes : 0};
  if (task->operation->checks_indices) TRY(place_fault(place, &launch.fault));
  if (recording) return graph_record(recording, task, launch);

  TRY(stream_make_room(stream, scratch ? SEVERAL_LAUNCHES : 1));
  TRY(accesses_begin(stream, task->accesses, task->access_count));
  // Part of a failed operation may be queued, so its accesses count too.
  Status status = place->backend->run(task->operation, &launch, task->plan);
  TRY(accesses_end(stream, task->accesses, task->access_count));
  return status == STATUS_OK && place->backend->is_host ? place_check_fault(place) : status;
}

Status check_not_recording(const Session *session, const char *what) {
  if (!session->recording) return STATUS_OK;
  return INVALID("%s is not possible inside gpu.capture, which records work without running it. "
                 "Keep the result in a tensor, and look at it after a replay",
                 what);
}
