// Streams, events and graphs. Their handles are never freed, so that a stale one is recognised.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "machine.h"

struct CUevent_st {
  int id, gpu;
  bool destroyed, timed, recorded;
  double reached_at;
  cudaGraph_t recording; // of the stream that it was last recorded on
};

struct CUgraph_st {
  int id, gpu;
  bool destroyed, ended, invalid;
  Work *first, **end;
};

struct CUgraphExec_st {
  int id;
  bool destroyed;
  cudaGraph_t graph;
};

static int last_id;
static double busy_until[MOST_GPUS + 1]; // the latest of each GPU's streams

// Keeps each object reachable, so that a leak checker reports only the product's.
static void *keep(size_t size) {
  static void **newest;
  void **object = calloc(1, sizeof(void *) + size);
  if (!object) abort();
  *object = newest;
  newest = object;
  return object + 1;
}

static cudaStream_t new_stream(void) {
  cudaStream_t stream = keep(sizeof *stream);
  *stream = (struct CUstream_st){++last_id, current_gpu};
  return stream;
}

cudaError_t resolve_stream(cudaStream_t *stream) {
  static cudaStream_t defaults[MOST_GPUS + 1];
  if ((uintptr_t)*stream <= (uintptr_t)cudaStreamPerThread) {
    if (!defaults[current_gpu]) defaults[current_gpu] = new_stream();
    *stream = defaults[current_gpu];
  }
  if ((*stream)->destroyed)
    return VIOLATION(cudaErrorInvalidResourceHandle, "stream %d was used after it was destroyed",
                     (*stream)->id);
  if ((*stream)->recording && (*stream)->recording->ended) (*stream)->recording = NULL;
  return cudaSuccess;
}

static cudaError_t check_current(cudaStream_t stream) {
  if (stream->gpu == current_gpu) return cudaSuccess;
  return VIOLATION(cudaErrorInvalidResourceHandle,
                   "a stream of GPU %d was used while GPU %d was current", stream->gpu,
                   current_gpu);
}

static void note_work(cudaStream_t stream, const Work *work) {
  char memory[MOST_OPERANDS * 12] = "";
  const Block *blocks[MOST_OPERANDS] = {NULL};
  for (int i = 0, length = 0; i < work->count; i++) {
    blocks[i] = block_at(work->operands[i]);
    length += snprintf(memory + length, 12, "%d,", blocks[i] ? blocks[i]->id : 0);
  }
  if (work->kind == WORK_LAUNCH)
    note("launch gpu=%d stream=%d operands=%s kernel=%s", stream->gpu, stream->id, memory,
         work->name);
  else if (work->kind == WORK_SET)
    note("memset gpu=%d stream=%d operands=%s bytes=%zu", stream->gpu, stream->id, memory,
         work->bytes);
  else
    note("copy gpu=%d stream=%d operands=%s bytes=%zu to=%d from=%d", stream->gpu, stream->id,
         memory, work->bytes, blocks[0] ? blocks[0]->gpu : 0, blocks[1] ? blocks[1]->gpu : 0);
}

static double later_of(double a, double b) { return a > b ? a : b; }

cudaError_t submit(cudaStream_t stream, const Work *work) {
  CHECK(check_current(stream));
  if (work->kind == WORK_LAUNCH)
    for (int i = 0; i < work->count; i++)
      CHECK(check_reach(stream->gpu, work->operands[i], work->name));
  if (stream->recording) {
    Work *kept = keep(sizeof *kept);
    *kept = *work;
    kept->next = NULL;
    *stream->recording->end = kept;
    stream->recording->end = &kept->next;
    return cudaSuccess;
  }
  if (work->kind != WORK_LAUNCH) CHECK(move_bytes(work));
  stream->busy_until = later_of(stream->busy_until, now()) + number(0, "workSeconds") +
                       (work->kind == WORK_LAUNCH ? number(0, "launchSeconds") : 0);
  busy_until[stream->gpu] = later_of(busy_until[stream->gpu], stream->busy_until);
  note_work(stream, work);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream,
                                      unsigned flags __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  *stream = new_stream();
  note("createStream gpu=%d stream=%d", current_gpu, (*stream)->id);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  ENTER(RELEASES);
  CHECK(resolve_stream(&stream));
  stream->destroyed = true;
  note("destroyStream gpu=%d stream=%d", stream->gpu, stream->id);
  return cudaSuccess;
}

// Sleeps with the lock held: only specs that set `workSeconds` get here before the moment.
static cudaError_t reach(double moment, bool waits) {
  while (waits && now() < moment) nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
  return now() < moment ? cudaErrorNotReady : cudaSuccess;
}

static cudaError_t finish_stream(cudaStream_t stream, bool waits) {
  CHECK(resolve_stream(&stream));
  if (stream->recording) {
    stream->recording->invalid = true;
    CHECK(VIOLATION(cudaErrorStreamCaptureUnsupported,
                    "the host waited for a stream that is recording"));
  }
  CHECK(reach(stream->busy_until, waits));
  note("finished gpu=%d stream=%d", stream->gpu, stream->id);
  return cudaSuccess;
}

void wait_for_all_gpus(void) {
  for (int gpu = 1; gpu <= MOST_GPUS; gpu++) reach(busy_until[gpu], true);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  if (!stream) CHECK(reach(busy_until[current_gpu], false)); // it follows the other streams
  return finish_stream(stream, false);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  return finish_stream(stream, true);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  *event = keep(sizeof **event);
  **event = (struct CUevent_st){++last_id, current_gpu, .timed = !(flags & cudaEventDisableTiming)};
  note("createEvent gpu=%d event=%d", current_gpu, last_id);
  return cudaSuccess;
}

static cudaError_t check_event(cudaEvent_t event) {
  if (!event->destroyed) return cudaSuccess;
  return VIOLATION(cudaErrorInvalidResourceHandle, "event %d was used after it was destroyed",
                   event->id);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  ENTER(RELEASES);
  CHECK(check_event(event));
  event->destroyed = true;
  note("destroyEvent gpu=%d event=%d", event->gpu, event->id);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  CHECK(check_event(event));
  if (event->gpu != stream->gpu)
    CHECK(VIOLATION(cudaErrorInvalidResourceHandle, "an event of GPU %d was recorded on GPU %d",
                    event->gpu, stream->gpu));
  event->recorded = true;
  event->recording = stream->recording;
  event->reached_at = later_of(stream->busy_until, now());
  if (!stream->recording)
    note("record gpu=%d stream=%d event=%d", stream->gpu, stream->id, event->id);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  CHECK(check_event(event));
  if (event->recorded && stream->recording && stream->recording != event->recording) {
    stream->recording->invalid = true;
    CHECK(VIOLATION(cudaErrorStreamCaptureIsolation, "a recording stream waited for outside work"));
  }
  if (event->recording) stream->recording = event->recording;
  stream->busy_until = later_of(stream->busy_until, event->reached_at);
  if (!event->recording) note("wait gpu=%d stream=%d event=%d", stream->gpu, stream->id, event->id);
  return cudaSuccess;
}

static cudaError_t finish_event(cudaEvent_t event, bool waits) {
  CHECK(check_event(event));
  if (event->recording)
    CHECK(VIOLATION(cudaErrorCapturedEvent, "the host waited for an event inside a graph"));
  CHECK(reach(event->reached_at, waits));
  note("finished gpu=%d event=%d", event->gpu, event->id);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  ENTER(NEEDS_CONTEXT);
  return finish_event(event, false);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ENTER(NEEDS_CONTEXT);
  return finish_event(event, true);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t earlier, cudaEvent_t later) {
  ENTER(NEEDS_CONTEXT);
  CHECK(check_event(earlier));
  CHECK(check_event(later));
  if (!earlier->timed || !later->timed || !earlier->recorded || !later->recorded ||
      earlier->gpu != later->gpu)
    CHECK(VIOLATION(cudaErrorInvalidResourceHandle, "events %d and %d cannot be compared",
                    earlier->id, later->id));
  CHECK(reach(later_of(earlier->reached_at, later->reached_at), false));
  *milliseconds = (float)((later->reached_at - earlier->reached_at) * 1e3);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   enum cudaStreamCaptureMode mode __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  if (stream->recording)
    CHECK(VIOLATION(cudaErrorIllegalState, "stream %d is already recording", stream->id));
  cudaGraph_t graph = keep(sizeof *graph);
  *graph = (struct CUgraph_st){++last_id, stream->gpu, .end = &graph->first};
  stream->recording = graph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  ENTER(RELEASES);
  CHECK(resolve_stream(&stream));
  *graph = NULL;
  if (!stream->recording)
    CHECK(VIOLATION(cudaErrorIllegalState, "stream %d is not recording", stream->id));
  stream->recording->ended = true;
  if (stream->recording->invalid) return remember(cudaErrorStreamCaptureInvalidated);
  *graph = stream->recording;
  note("createGraph gpu=%d graph=%d", stream->gpu, (*graph)->id);
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes __attribute__((unused)),
                              size_t *count) {
  ENTER(NEEDS_CONTEXT);
  *count = 0;
  for (const Work *work = graph->first; work; work = work->next) ++*count;
  return cudaSuccess;
}

static cudaError_t destroy_graph(bool *destroyed, int gpu, int id) {
  if (*destroyed) CHECK(VIOLATION(cudaErrorInvalidValue, "graph %d was destroyed twice", id));
  *destroyed = true;
  note("destroyGraph gpu=%d graph=%d", gpu, id);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  ENTER(RELEASES);
  return destroy_graph(&graph->destroyed, graph->gpu, graph->id);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph,
                                          unsigned long long flags __attribute__((unused))) {
  ENTER(NEEDS_CONTEXT);
  *instance = keep(sizeof **instance);
  **instance = (struct CUgraphExec_st){++last_id, .graph = graph};
  note("createGraph gpu=%d graph=%d", graph->gpu, last_id);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  ENTER(RELEASES);
  return destroy_graph(&instance->destroyed, instance->graph->gpu, instance->id);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  ENTER(NEEDS_CONTEXT);
  CHECK(resolve_stream(&stream));
  if (instance->destroyed || instance->graph->gpu != stream->gpu)
    CHECK(VIOLATION(cudaErrorInvalidValue, "graph %d is destroyed, or not of GPU %d", instance->id,
                    stream->gpu));
  note("replay gpu=%d stream=%d graph=%d", stream->gpu, stream->id, instance->id);
  for (const Work *work = instance->graph->first; work; work = work->next)
    CHECK(submit(stream, work));
  return cudaSuccess;
}
