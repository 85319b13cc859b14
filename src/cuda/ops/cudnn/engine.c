#include "cuda/ops/cudnn/engine.h"

enum { MOST_CANDIDATES = 256, MOST_NOTES = 32 };

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

// FFT and Winograd engines mix neighbouring values, so a small result has a large neighbour's
// error.
static unsigned unwanted_notes(Dtype dtype) {
  unsigned notes = NOTE(NONDETERMINISTIC) | NOTE(DOWN_CONVERT_INPUTS) |
                   NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(FFT) | NOTE(WINOGRAD) |
                   NOTE(WINOGRAD_TILE_4x4) | NOTE(WINOGRAD_TILE_6x6) | NOTE(WINOGRAD_TILE_13x13);
  return dtype == DTYPE_FLOAT32 ? notes | NOTE(TENSOR_CORE) : notes; // which would be TF32
}

static Status decline_notes(Descriptor engine, int name, int type, unsigned unwanted) {
  int notes[MOST_NOTES];
  int64_t count = 0;
  TRY(cudnn_check(cudnn.BackendGetAttribute(engine, name, type, MOST_NOTES, &count, notes)));
  for (int i = 0; i < count && i < MOST_NOTES; i++)
    if (notes[i] < MOST_NOTES && (unwanted >> notes[i] & 1)) return STATUS_DECLINED;
  return STATUS_OK;
}

static Status check_engine(Descriptor configuration, EngineLimits limits) {
  OWNED_DESCRIPTOR engine = NULL;
  int64_t count = 0;
  TRY(cudnn_check(cudnn.BackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine)));
  TRY(cudnn_check(cudnn.BackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine)));
  int64_t index = 0;
  TRY(cudnn_check(cudnn.BackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX,
                                            CUDNN_TYPE_INT64, 1, &count, &index)));
  if (index >= 0 && index < 64 && (limits.excluded >> index & 1)) return STATUS_DECLINED;
  TRY(decline_notes(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    unwanted_notes(limits.dtype)));
  // Compiling takes seconds, and its kernels would go with the plan, under a graph that uses them.
  return decline_notes(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                       1U << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

// On success the engine takes the configuration.
static Status try_candidate(CudnnHandle handle, Descriptor *configuration, EngineLimits limits,
                            Engine *engine) {
  TRY(check_engine(*configuration, limits));
  OWNED_DESCRIPTOR plan = NULL;
  TRY(DESCRIBE(&plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
               ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle),
               ATTRIBUTE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, configuration)));
  int64_t count = 0, bytes = 0;
  TRY(cudnn_check(cudnn.BackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                            CUDNN_TYPE_INT64, 1, &count, &bytes)));
  if ((size_t)bytes > limits.workspace_bytes) return STATUS_DECLINED;
  *engine = (Engine){*configuration, plan, (size_t)bytes};
  *configuration = plan = NULL;
  return STATUS_OK;
}

typedef struct {
  Descriptor configuration[MOST_CANDIDATES];
  int64_t count;
} Candidates;

static void release_candidates(Candidates *candidates) {
  for (int i = 0; i < MOST_CANDIDATES; i++) cudnn_release(&candidates->configuration[i]);
}

static Status list_candidates(Descriptor heuristics, Candidates *candidates) {
  int64_t count = 0;
  TRY(cudnn_check(cudnn.BackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, NULL)));
  if (count == 0) return STATUS_DECLINED;
  if (count > MOST_CANDIDATES) count = MOST_CANDIDATES;
  for (int i = 0; i < count; i++)
    TRY(cudnn_check(cudnn.BackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                                  &candidates->configuration[i])));
  TRY(cudnn_check(cudnn.BackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                                            &candidates->count, candidates->configuration)));
  if (candidates->count > count) candidates->count = count;
  return STATUS_OK;
}

static Status choose_by(int mode, CudnnHandle handle, Descriptor graph, EngineLimits limits,
                        Engine *engine) {
  OWNED_DESCRIPTOR heuristics = NULL;
  TRY(DESCRIBE(&heuristics, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
               ATTRIBUTE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph),
               ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode)));
  __attribute__((cleanup(release_candidates))) Candidates candidates = {0};
  TRY(list_candidates(heuristics, &candidates));
  for (int i = 0; i < candidates.count; i++) {
    Status status = try_candidate(handle, &candidates.configuration[i], limits, engine);
    // An engine that does not fit says so in many ways. Only a lack of memory may not last.
    if (status == STATUS_OK || status == STATUS_OUT_OF_MEMORY) return status;
  }
  return STATUS_DECLINED;
}

Status engine_choose(CudnnHandle handle, Descriptor graph, EngineLimits limits, Engine *engine) {
  Status status = choose_by(CUDNN_HEUR_MODE_A, handle, graph, limits, engine);
  if (status != STATUS_DECLINED) return status;
  return choose_by(CUDNN_HEUR_MODE_FALLBACK, handle, graph, limits, engine);
}

void engine_release(Engine *engine) {
  cudnn_release(&engine->plan);
  cudnn_release(&engine->configuration);
}
