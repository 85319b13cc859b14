#include "core/select/selection.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/text.h"
#include "core/device/gpus.h"
#include "core/select/claim.h"
#include "core/select/job.h"

static const double BUSY_PERCENT = 10;
static const double LOOK_AGAIN_SECONDS = 0.2;
// Less than any context takes. A container may hide the processes of others, but not their memory.
static const double TELLTALE_BYTES = 256.0 * 1024 * 1024;

typedef struct {
  Device *device;
  enum { SUITABLE, NOT_NOW, NEVER } verdict;
  Problem why;
  int rivals; // other processes' claims, and this process's other Lua states
  bool idle, ours;
  double free_memory;
} Candidate;

// One look at the GPUs that a request may get.
typedef struct {
  Session *session;
  const Request *request;
  Commitment commitment;
  int gpus, count;
  Candidate candidates[MAX_GPUS];
  Claims claims;
} Survey;

static void pass_over(Candidate *candidate, bool for_good) {
  candidate->verdict = for_good ? NEVER : NOT_NOW;
}

// Judges by what every rank of a job sees alike.
static bool could_serve(const Request *request, const Device *device, Problem *why) {
  const Identity *gpu = &device->identity;
  if (!gpu_is_supported(device, why)) return false;
  if (request->name && !strcasestr(gpu->name, request->name))
    return problem_set(why, "name", NULL, "%s does not have \"%.64s\" in its name", device->label,
                       request->name);
  if (gpu->total_memory && request->memory > gpu->total_memory)
    return problem_set(why, "memory", NULL, "%s has %s in all, less than the %s asked for",
                       device->label, bytes_text(gpu->total_memory).text,
                       bytes_text(request->memory).text);
  return true;
}

// Returns how many other processes compute on the GPU, and the first one's id.
static int count_others(const Activity *activity, bool ours, int *pid) {
  int others = 0;
  bool found_self = false;
  for (int i = activity->process_count - 1; i >= 0; i--) {
    const Process *process = &activity->processes[i];
    if (process->service) continue;
    if (process->pid == getpid()) {
      found_self = true;
    } else {
      others++;
      *pid = process->pid;
    }
  }
  // In a container this process may be listed under the host's number for it.
  return ours && !found_self && others ? others - 1 : others;
}

static bool has_room(const Request *request, Candidate *candidate) {
  if (candidate->free_memory == UNKNOWN || candidate->free_memory >= (double)request->memory)
    return true;
  return problem_set(&candidate->why, "memory", NULL, "%s has %s free, less than the %s asked for",
                     candidate->device->label, bytes_text((size_t)candidate->free_memory).text,
                     bytes_text(request->memory).text);
}

static void judge_activity(const Request *request, Candidate *candidate) {
  const Device *device = candidate->device;
  Problem *why = &candidate->why;
  Activity activity;
  gpu_activity(device, READ_MODE | READ_MEMORY | READ_UTILIZATION | READ_PROCESSES, &activity);
  int pid = 0, others = count_others(&activity, candidate->ours, &pid);
  bool used_unseen = !candidate->ours && !activity.integrated && activity.process_count <= 0 &&
                     activity.used_memory > TELLTALE_BYTES;
  candidate->free_memory = activity.free_memory;
  candidate->idle =
      !others && !used_unseen && (candidate->ours || activity.utilization < BUSY_PERCENT);

  if (!gpu_admits(device, &activity, others + used_unseen, why)) {
    pass_over(candidate, activity.lost || activity.mode == MODE_PROHIBITED);
  } else if (request->exclusive && others) {
    problem_set(why, "busy", NULL, "%s is in use by process %d%s", device->label, pid,
                others > 1 ? format_text(" and %d more", others - 1).text : "");
    pass_over(candidate, false);
  } else if (request->exclusive && used_unseen) {
    problem_set(why, "busy", NULL, "%s has %s in use by processes that cannot be seen from here",
                device->label, bytes_text((size_t)activity.used_memory).text);
    pass_over(candidate, false);
  } else if (!has_room(request, candidate)) {
    pass_over(candidate, false);
  }
}

static void judge_claims(Survey *survey, Candidate *candidate) {
  const Request *request = survey->request;
  const Device *device = candidate->device;
  candidate->rivals = device->states - (survey->session->seat == device);
  for (int i = 0; i < survey->claims.count && candidate->verdict == SUITABLE; i++) {
    const Claim *claim = &survey->claims.list[i];
    if (claim->index != device->index || claim->own) continue;
    candidate->rivals++;
    if (!request->exclusive && !(claim->exclusive && request->spec.kind == SPEC_AUTO)) continue;
    problem_set(&candidate->why, "claimed", NULL, "%s is claimed%s by process %d", device->label,
                claim->exclusive ? " exclusively" : "", claim->pid);
    pass_over(candidate, false);
  }
}

static bool is_better(const Candidate *a, const Candidate *b) {
  bool a_idle = a->idle && !a->rivals, b_idle = b->idle && !b->rivals;
  if (a_idle != b_idle) return a_idle;
  if (a->rivals != b->rivals) return a->rivals < b->rivals;
  if (a->ours != b->ours) return a->ours;
  if (a->free_memory != b->free_memory) return a->free_memory > b->free_memory;
  return a->device->identity.total_memory > b->device->identity.total_memory;
}

static void add_candidate(Survey *survey, Device *device) {
  Candidate *candidate = &survey->candidates[survey->count++];
  *candidate =
      (Candidate){.device = device, .ours = gpu_is_started(device), .free_memory = UNKNOWN};
  if (!could_serve(survey->request, device, &candidate->why)) pass_over(candidate, true);
}

// Deals the GPUs that could serve to the local ranks in turn.
static Status keep_this_ranks(Survey *survey) {
  Job job;
  TRY(job_read(&job));
  Candidate *usable[MAX_GPUS];
  int count = 0;
  for (Candidate *next = survey->candidates; next < survey->candidates + survey->count; next++) {
    if (next->verdict != SUITABLE) continue;
    Activity activity;
    gpu_activity(next->device, READ_MODE, &activity);
    if (gpu_admits(next->device, &activity, 0, &next->why))
      usable[count++] = next;
    else
      pass_over(next, true);
  }
  if (count > 1) TRY(job_check_placed(&job));
  if (count) {
    survey->candidates[0] = *usable[job.local_rank % count];
    survey->count = 1;
  }
  return STATUS_OK;
}

static Status look(Survey *survey) {
  const Request *request = survey->request;
  survey->count = 0;
  for (int index = 1; index <= survey->gpus; index++)
    if (request->spec.kind != SPEC_DEVICE || request->spec.device->index == index)
      add_candidate(survey, device_gpu(index));
  if (request->spec.kind == SPEC_RANK) TRY(keep_this_ranks(survey));
  // A GPU that is simply named is started without more questions: CUDA says if it cannot be.
  if (survey->commitment == CHOICE_START && request->spec.kind != SPEC_AUTO && !request->memory &&
      !request->exclusive && request->wait == 0)
    return STATUS_OK;
  for (int i = 0; i < survey->count; i++)
    if (survey->candidates[i].verdict == SUITABLE) judge_activity(request, &survey->candidates[i]);
  return STATUS_OK;
}

static Candidate *find_best(Survey *survey) {
  Candidate *best = NULL;
  for (Candidate *next = survey->candidates; next < survey->candidates + survey->count; next++) {
    judge_claims(survey, next);
    if (next->verdict == SUITABLE && (!best || is_better(next, best))) best = next;
  }
  return best;
}

static bool minds_claims(const Request *request) {
  return request->spec.kind == SPEC_AUTO || request->exclusive;
}

// Where claims cannot be made or read, as in some sandboxes, only `exclusive` has to fail.
static Status claim_best(Survey *survey, Candidate **best, ClaimLevel *previous) {
  bool exclusive = survey->request->exclusive;
  survey->claims.count = 0;
  Status status =
      minds_claims(survey->request) ? claims_read(survey->gpus, &survey->claims) : STATUS_OK;
  if (exclusive) TRY(status);
  *best = find_best(survey);
  if (!*best || survey->commitment == CHOICE_LOOK) return STATUS_OK;
  Device *device = (*best)->device;
  *previous = claim_level(device);
  status = claim_raise(device, exclusive ? CLAIM_EXCLUSIVE : CLAIM_SHARED);
  if (exclusive && status != STATUS_OK) {
    claim_lower(device, *previous);
    return status;
  }
  if (survey->commitment == CHOICE_START) session_move_seat(survey->session, device);
  return STATUS_OK;
}

static bool start(const Request *request, Candidate *candidate, ClaimLevel previous) {
  Device *device = candidate->device;
  // Without NVML, only a started GPU tells what it has free.
  Capacity capacity;
  if (request->memory && candidate->free_memory == UNKNOWN &&
      device->backend->capacity(device, &capacity) == STATUS_OK)
    candidate->free_memory = (double)capacity.free;
  if (has_room(request, candidate)) {
    if (device->backend->select(device) == STATUS_OK) return true;
    problem_set(&candidate->why, "start", NULL, "%s", failure_message());
  }
  // A context, once made, stays, and so must the claim.
  claim_lower(device, previous == CLAIM_NONE && gpu_is_started(device) ? CLAIM_SHARED : previous);
  return false;
}

// Leaves `chosen` NULL if no GPU will do at present.
static Status choose_now(Survey *survey, Device **chosen) {
  TRY(look(survey));
  for (;;) {
    Device *old_seat = survey->session->seat;
    Candidate *best = NULL;
    ClaimLevel previous = CLAIM_NONE;
    bool has_turn =
        survey->commitment != CHOICE_LOOK && minds_claims(survey->request) && claims_take_turn();
    Status status = claim_best(survey, &best, &previous);
    if (has_turn) claims_end_turn();
    if (status != STATUS_OK || !best) return status;
    if (survey->commitment != CHOICE_START || start(survey->request, best, previous)) {
      *chosen = best->device;
      return STATUS_OK;
    }
    session_move_seat(survey->session, old_seat);
    pass_over(best, false);
    TRY(gpus_start_driver()); // if the driver is at fault, no other GPU would start either
  }
}

static bool could_change(const Survey *survey) {
  for (int i = 0; i < survey->count; i++)
    if (survey->candidates[i].verdict == NOT_NOW) return true;
  return false;
}

static Status refuse(const Survey *survey, bool waited) {
  Text lead = {""};
  if (waited) lead = format_text("after waiting %s s, ", number_text(survey->request->wait).text);
  if (survey->count == 1) {
    const Problem *why = &survey->candidates[0].why;
    return FAIL(STATUS_UNAVAILABLE, "%s%s%s%s", lead.text, why->cause, why->remedy ? ". " : "",
                why->remedy ? why->remedy : "");
  }
  set_failure_message("%sno GPU will do:", lead.text);
  for (int i = 0; i < survey->count; i++)
    set_failure_message("%s\n  %s", failure_message(), survey->candidates[i].why.cause);
  return STATUS_UNAVAILABLE;
}

static Status choose_gpu(Survey *survey, Device **chosen) {
  TRY(require_gpus(&survey->gpus));
  const DeviceSpec *spec = &survey->request->spec;
  if (spec->kind == SPEC_DEVICE && spec->device->index > survey->gpus)
    return INVALID("%s is no longer visible: CUDA_VISIBLE_DEVICES was set after it was listed",
                   spec->device->label);
  double deadline = monotonic_seconds() + survey->request->wait;
  for (bool waited = false;; waited = true) {
    TRY(choose_now(survey, chosen));
    if (*chosen) return STATUS_OK;
    double left = deadline - monotonic_seconds();
    if (left <= 0 || !could_change(survey)) return refuse(survey, waited && left <= 0);
    TRY(session_sleep(survey->session, left < LOOK_AGAIN_SECONDS ? left : LOOK_AGAIN_SECONDS));
  }
}

Status selection_choose(Session *session, const Request *request, Commitment commitment,
                        Device **chosen) {
  Device *named = request->spec.kind == SPEC_DEVICE ? request->spec.device : NULL;
  *chosen = NULL;
  if (named && (named == device_cpu() || commitment == CHOICE_LOOK)) {
    if (commitment == CHOICE_START) {
      TRY(named->backend->select(named));
      session_move_seat(session, named);
    }
    *chosen = named;
    return STATUS_OK;
  }
  Survey *survey = malloc(sizeof *survey);
  if (!survey) return NO_HOST_MEMORY();
  survey->session = session;
  survey->request = request;
  survey->commitment = commitment;
  Status status = choose_gpu(survey, chosen);
  free(survey);
  return status;
}
