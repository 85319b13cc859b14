#include "binding/device_facts.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "binding/arguments.h"
#include "core/device/gpus.h"
#include "core/select/claim.h"
#include "core/select/job.h"

// Each of these sets a field of the table on top of the stack, and leaves an unknown one nil.

static void set_text(lua_State *L, const char *key, const char *text) {
  if (!text || !*text) return;
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

static void set_reading(lua_State *L, const char *key, double value) {
  if (value == UNKNOWN) return;
  if (value == (double)(int64_t)value)
    push_integer(L, (int64_t)value);
  else
    lua_pushnumber(L, value);
  lua_setfield(L, -2, key);
}

static void set_amount(lua_State *L, const char *key, double value) {
  if (value > 0) set_reading(L, key, value);
}

static void set_flag(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

static void set_problem(lua_State *L, const char *key, const Problem *problem) {
  if (!problem->id) return;
  lua_newtable(L);
  set_text(L, "id", problem->id);
  set_text(L, "cause", problem->cause);
  set_text(L, "remedy", problem->remedy);
  lua_setfield(L, -2, key);
}

// Another user chooses this name, and it must not be able to steer a terminal.
static void set_process_name(lua_State *L, int pid) {
  char name[256] = "";
  if (!gpu_process_name(pid, name, sizeof name)) {
    FILE *file = fopen(format_text("/proc/%d/cmdline", pid).text, "re");
    if (!file) return;
    name[fread(name, 1, sizeof name - 1, file)] = '\0';
    fclose(file);
  }
  char *kept = name;
  for (const char *next = name; *next; next++) {
    bool continues_character = (*next & 0xc0) == 0x80;
    if (!continues_character) *kept++ = (char)(*next >= ' ' && *next <= '~' ? *next : '?');
  }
  *kept = '\0';
  set_text(L, "name", name);
}

static const Device *device_argument(lua_State *L) {
  return *(Device **)check_object(L, 1, TYPE_DEVICE);
}

static int identity(lua_State *L) {
  const Device *device = device_argument(L);
  const Identity *gpu = &device->identity;
  lua_newtable(L);
  set_text(L, "kind", device->backend->kind);
  if (device == device_cpu()) {
    set_text(L, "name", "CPU");
    set_amount(L, "cores", (double)sysconf(_SC_NPROCESSORS_ONLN));
    Capacity host;
    if (cpu_backend.capacity(device_cpu(), &host) == STATUS_OK)
      set_amount(L, "totalMemory", (double)host.total);
    return 1;
  }
  set_amount(L, "index", device->index);
  set_reading(L, "smiIndex", gpu->smi_row - 1);
  set_text(L, "name", gpu->name);
  if (gpu->lost) return 1;
  set_text(L, "uuid", gpu->uuid);
  set_text(L, "pci", pci_text(gpu->pci).text);
  if (gpu->capability)
    set_text(L, "capability",
             format_text("%d.%d", gpu->capability / 10, gpu->capability % 10).text);
  set_amount(L, "totalMemory", (double)gpu->total_memory);
  set_flag(L, "mig", gpu->mig);
  return 1;
}

static int specification(lua_State *L) {
  const Device *device = device_argument(L);
  Specification found = {0};
  if (device != device_cpu()) gpu_specification(device, &found);
  lua_newtable(L);
  set_amount(L, "multiprocessors", found.multiprocessors);
  set_amount(L, "cores", found.cores);
  set_amount(L, "clockMHz", found.clock_mhz);
  // A core finishes a multiply and an add in each cycle; memory moves data on both clock edges.
  set_amount(L, "peakGflops", 2.0 * found.cores * found.clock_mhz / 1e3);
  set_amount(L, "peakBandwidth", 2.0 * found.memory_clock_mhz * found.bus_bits / 8 / 1e3);
  set_text(L, "virtualization", found.virtualization);
  return 1;
}

static void set_processes(lua_State *L, const Activity *activity) {
  if (activity->process_count == UNKNOWN) return;
  lua_newtable(L);
  for (int i = 0; i < activity->process_count; i++) {
    const Process *process = &activity->processes[i];
    lua_newtable(L);
    set_reading(L, "pid", process->pid);
    set_process_name(L, process->pid);
    set_reading(L, "memory", process->memory);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "processes");
}

// The reason that this process could not use the GPU, whatever it asked for.
static void set_obstacle(lua_State *L, const Device *device, const Activity *activity) {
  Problem why = {0};
  int others = gpu_is_started(device) ? 0 : activity->process_count;
  if (gpu_is_supported(device, &why)) gpu_admits(device, activity, others > 0, &why);
  set_problem(L, "problem", &why);
}

// activity(device [, field]): the fields that change, or at least the one named.
static int activity(lua_State *L) {
  static const char *const fields[] = {"computeMode", "freeMemory", "usedMemory", "utilization",
                                       "temperature", "power",      "processes",  "mps",
                                       "problem",     "all",        NULL};
  static const unsigned parts[] = {
      READ_MODE,  READ_MEMORY,    READ_MEMORY,    READ_UTILIZATION,           READ_TEMPERATURE,
      READ_POWER, READ_PROCESSES, READ_PROCESSES, READ_MODE | READ_PROCESSES, READ_ALL};
  static const char *const modes[] = {NULL, "default", "exclusive", "prohibited"};
  Device *device = *(Device **)check_object(L, 1, TYPE_DEVICE);
  unsigned wanted = parts[luaL_checkoption(L, 2, "all", fields)];
  Activity found = {.free_memory = UNKNOWN};
  bool is_gpu = device != device_cpu();
  if (is_gpu) gpu_activity(device, wanted, &found);
  // Asking a GPU itself would start it.
  Capacity capacity;
  if (wanted & READ_MEMORY && found.free_memory == UNKNOWN &&
      (!is_gpu || session_of(L)->selected == device) &&
      device->backend->capacity(device, &capacity) == STATUS_OK)
    found.free_memory = (double)capacity.free;

  lua_newtable(L);
  set_reading(L, "freeMemory", found.free_memory);
  if (!is_gpu) return 1;
  set_reading(L, "usedMemory", found.used_memory);
  set_text(L, "computeMode", modes[found.mode]);
  set_reading(L, "utilization", found.utilization);
  set_reading(L, "temperature", found.temperature);
  set_reading(L, "power", found.power);
  if (found.mps != UNKNOWN) set_flag(L, "mps", found.mps);
  set_processes(L, &found);
  set_obstacle(L, device, &found);
  return 1;
}

static int claims(lua_State *L) {
  const Device *device = device_argument(L);
  if (device == device_cpu()) return 0;
  Claims *all = lua_newuserdata(L, sizeof *all);
  if (claims_read(device->index, all) != STATUS_OK) return 0;
  lua_newtable(L);
  for (int i = 0, count = 0; i < all->count; i++) {
    const Claim *claim = &all->list[i];
    if (claim->index != device->index) continue;
    lua_newtable(L);
    set_reading(L, "pid", claim->pid);
    set_process_name(L, claim->pid);
    set_flag(L, "exclusive", claim->exclusive);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

// Ranks count from 1 here. A size that the launcher does not give is nil.
static int job(lua_State *L) {
  Job found;
  check_status(L, job_read(&found));
  check_status(L, job_check_placed(&found));
  lua_newtable(L);
  set_text(L, "name", found.name);
  set_amount(L, "rank", found.rank + 1);
  set_amount(L, "size", found.size);
  set_amount(L, "localRank", found.local_rank + 1);
  set_amount(L, "localSize", found.local_size);
  return 1;
}

static int installation(lua_State *L) {
  Installation found;
  gpus_examine(&found);
  lua_newtable(L);
  set_text(L, "targets", found.targets);
  set_amount(L, "runtimeVersion", found.runtime_version);
  set_text(L, "runtimePath", found.runtime_path);
  set_text(L, "driverVersion", found.driver_version);
  set_amount(L, "driverCudaVersion", found.driver_cuda_version);
  set_text(L, "driverPath", found.driver_path);
  set_amount(L, "blasVersion", (double)found.blas_version);
  set_text(L, "blasPath", found.blas_path);
  set_amount(L, "cudnnVersion", (double)found.cudnn_version);
  set_text(L, "cudnnPath", found.cudnn_path);
  set_amount(L, "solverVersion", (double)found.solver_version);
  set_text(L, "solverPath", found.solver_path);
  set_problem(L, "cuda", &found.cuda);
  set_problem(L, "nvml", &found.nvml);
  set_problem(L, "blas", &found.blas);
  return 1;
}

void open_device_facts(lua_State *L) {
  static const Function internals[] = {{"deviceIdentity", identity},
                                       {"deviceSpecification", specification},
                                       {"deviceActivity", activity},
                                       {"deviceClaims", claims},
                                       {"job", job},
                                       {"installation", installation},
                                       {NULL}};
  define_internals(L, internals);
}
