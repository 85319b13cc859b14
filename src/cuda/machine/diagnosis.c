#include "cuda/machine/diagnosis.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/library.h"
#include "core/base/text.h"
#include "core/select/job.h"
#include "cuda/machine/nvml.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define CONTROL_FILE "/dev/nvidiactl"

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static Text first_line(const char *path) {
  Text line = {""};
  FILE *file = fopen(path, "re");
  if (!file) return line;
  if (!fgets(line.text, sizeof line.text, file)) line.text[0] = '\0';
  fclose(file);
  line.text[strcspn(line.text, "\n")] = '\0';
  return line;
}

static bool has_nvidia_card(void) {
  DIR *folder = opendir(PCI_DEVICES);
  if (!folder) return false;
  bool found = false;
  for (struct dirent *entry; !found && (entry = readdir(folder));) {
    Text vendor = first_line(format_text(PCI_DEVICES "/%.64s/vendor", entry->d_name).text);
    Text class = first_line(format_text(PCI_DEVICES "/%.64s/class", entry->d_name).text);
    found = strcmp(vendor.text, "0x10de") == 0 && strncmp(class.text, "0x03", 4) == 0;
  }
  closedir(folder);
  return found;
}

static bool in_container(void) {
  return exists("/.dockerenv") || exists("/run/.containerenv") || exists("/.singularity.d") ||
         getenv("KUBERNETES_SERVICE_HOST");
}

static bool in_wsl(void) {
  return strcasestr(first_line("/proc/sys/kernel/osrelease").text, "microsoft");
}

// Empty if the module is not loaded.
static Text kernel_module_version(void) { return first_line("/sys/module/nvidia/version"); }

static bool diagnose_stub(Problem *why) {
  char path[256];
  library_path("libcuda.so.1", "cuInit", path, sizeof path);
  return problem_set(why, "stub-library",
                     "Take its folder out of LD_LIBRARY_PATH: stubs are only for linking",
                     "the toolkit's stub library %s was loaded in place of the driver", path);
}

static bool diagnose_mismatch(Problem *why) {
  // The library's file is named for its version: libcuda.so.580.65.06.
  char path[256];
  library_path("libcuda.so.1", "cuInit", path, sizeof path);
  const char *version = strstr(path, "libcuda.so.");
  Text module = kernel_module_version();
  return problem_set(why, "driver-mismatch",
                     "Reboot if the driver has just been updated; otherwise reinstall it",
                     "the NVIDIA driver's kernel module (%s) and its library (%s) do not match",
                     module.text[0] ? module.text : "version unknown",
                     version ? version + strlen("libcuda.so.") : path);
}

static bool diagnose_old_driver(int supported, Problem *why) {
  Text version = kernel_module_version();
  nvml_driver_version(version.text, sizeof version.text);
  return problem_set(why, "old-driver", "Update the driver, or build gpu with an older toolkit",
                     "the NVIDIA driver%s%s runs CUDA up to %d.%d, but this build uses CUDA %d.%d, "
                     "which needs driver %d or later",
                     version.text[0] ? " " : "", version.text, supported / 1000,
                     supported % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     OLDEST_DRIVER);
}

static bool diagnose_fence(const char *fence, cudaError_t error, int gpus, Problem *why) {
  if (error == cudaErrorInvalidDevice)
    return problem_set(why, "visible-devices-repeated", "Name each GPU once",
                       "CUDA_VISIBLE_DEVICES=%.100s repeats a GPU, which hides them all", fence);
  if (!fence[strspn(fence, " ")])
    return problem_set(why, "visible-devices-empty", "Unset it, or list GPUs in it",
                       "CUDA_VISIBLE_DEVICES is empty, which hides every GPU");
  return problem_set(why, "visible-devices-invalid",
                     "Unset it, or give it UUIDs or numbers from 0, separated by commas",
                     "CUDA_VISIBLE_DEVICES=%.100s does not begin with one of this machine's GPUs%s",
                     fence, gpus ? format_text(" (it has %d)", gpus).text : "");
}

static bool diagnose_rank(const Job *job, const char *fence, Problem *why) {
  bool slurm = strcmp(job->name, "Slurm") == 0 || getenv("SLURM_JOB_ID");
  Text evidence = {"no GPU is open to it"};
  if (fence) evidence = format_text("its CUDA_VISIBLE_DEVICES is \"%.100s\"", fence);
  return problem_set(why, "rank-without-gpu",
                     slurm ? "Ask Slurm for GPUs, with --gpus-per-task=1 or --gres=gpu:N"
                           : "Do not set CUDA_VISIBLE_DEVICES for each rank: gpu.use(\"rank\") "
                             "shares out the GPUs, however many ranks there are",
                     "this process, local rank %d under %s, was given no GPU: %s", job->local_rank,
                     job->name, evidence.text);
}

// There is no driver library, or no device file for it to open.
static bool diagnose_no_driver(bool has_library, Problem *why) {
  bool has_module = kernel_module_version().text[0];
  if (in_wsl() && !(in_container() && !exists("/dev/dxg")))
    return problem_set(why, "wsl-without-gpu",
                       "Use WSL 2, and install the NVIDIA driver in Windows, not in Linux",
                       "Windows has not passed a GPU to this WSL system");
  if (!has_module && !has_nvidia_card() && !in_wsl() && (exists(PCI_DEVICES) || !in_container()))
    return problem_set(why, "no-hardware", "Run on a machine that has one",
                       "this machine has no NVIDIA GPU");
  if (in_container())
    return problem_set(why, "container-without-gpu",
                       "Start it with docker run --gpus all, podman run --device "
                       "nvidia.com/gpu=all or apptainer run --nv",
                       "this container was started without the GPU");
  if (has_module && has_library)
    return problem_set(why, "no-device-file", "Run nvidia-smi once as root to create it",
                       "the NVIDIA driver is loaded, but " CONTROL_FILE " is missing");
  if (has_library)
    return problem_set(why, "driver-not-loaded",
                       "Run sudo modprobe nvidia; Secure Boot refuses a module that is not signed",
                       "the NVIDIA driver is installed, but its kernel module is not loaded");
  return problem_set(
      why, "no-driver",
      "Install it (Debian: nvidia-driver; Ubuntu: ubuntu-drivers install) and reboot",
      "this machine has an NVIDIA GPU, but no driver: libcuda.so.1 is missing");
}

// The driver is there and answers, but shows this process no GPU.
static bool diagnose_none_shown(cudaError_t error, Problem *why) {
  Identity gpus[MAX_GPUS];
  int count = nvml_list(gpus), lost = 0, partitioned = 0;
  for (int i = 0; i < count; i++) {
    lost += gpus[i].lost;
    partitioned += gpus[i].mig;
  }
  const char *fence = getenv("CUDA_VISIBLE_DEVICES");
  Job job;
  bool launched = job_read(&job) == STATUS_OK && job.name;
  if (!launched && getenv("SLURM_JOB_ID")) job = (Job){.name = "Slurm"}, launched = true;

  if (count && lost == count)
    return problem_set(why, "lost", "See dmesg for the cause; the machine may need a reboot",
                       "the driver has lost contact with every GPU");
  if (launched && error == cudaErrorNoDevice && (fence || !count))
    return diagnose_rank(&job, fence, why);
  if (!count && nvml_start() == 0 && (in_container() || in_wsl()))
    return diagnose_no_driver(true, why);
  if (fence && (error == cudaErrorNoDevice || error == cudaErrorInvalidDevice))
    return diagnose_fence(fence, error, count, why);
  if (lost)
    return problem_set(
        why, "lost", "Give the others' UUIDs in CUDA_VISIBLE_DEVICES until the machine is rebooted",
        "the driver has lost contact with a GPU, and CUDA fails with it in view");
  if (partitioned)
    return problem_set(why, "mig-without-instance",
                       "Create one with nvidia-smi mig -cgi PROFILE -C, or turn MIG off",
                       "MIG is on, but no instance is open to this process");
  return problem_set(why, "driver-failure", "See what nvidia-smi and dmesg say",
                     "the NVIDIA driver shows no GPU: %s (error %d)", cudaGetErrorString(error),
                     error);
}

static const char *forbidden_device_file(void) {
  static const char *const files[] = {CONTROL_FILE, "/dev/nvidia-uvm", "/dev/nvidia0"};
  for (size_t i = 0; i < sizeof files / sizeof *files; i++)
    if (access(files[i], R_OK | W_OK) != 0 && errno == EACCES) return files[i];
  return NULL;
}

bool diagnose_no_gpu(cudaError_t error, Problem *why) {
  int supported = 0;
  cudaDriverGetVersion(&supported);
  cudaGetLastError();
  if (error == cudaErrorStubLibrary) return diagnose_stub(why);
  if (error == cudaErrorSystemDriverMismatch || error == cudaErrorCompatNotSupportedOnDevice ||
      nvml_start() == NVML_VERSION_MISMATCH)
    return diagnose_mismatch(why);
  if (error == cudaErrorInsufficientDriver)
    return supported ? diagnose_old_driver(supported, why) : diagnose_no_driver(false, why);
  const char *file = forbidden_device_file();
  if (file)
    return problem_set(why, "permissions",
                       "Join the group that owns it (ls -l /dev/nvidia*), and log in again",
                       "this user may not open %s", file);
  if (!exists(CONTROL_FILE) && !exists("/dev/dxg")) return diagnose_no_driver(true, why);
  if (error == cudaErrorInitializationError)
    return problem_set(why, "fork",
                       "Fork before anything uses CUDA, or start a new program; if nothing forked, "
                       "see what dmesg says",
                       "CUDA cannot initialise, as happens in a process forked after CUDA started");
  if (error == cudaErrorSystemNotReady)
    return problem_set(why, "fabric-manager", "Start the nvidia-fabricmanager service",
                       "the NVLink switches between the GPUs are not ready");
  if (error >= cudaErrorMpsConnectionFailed && error <= cudaErrorMpsClientTerminated)
    return problem_set(why, "mps", "See the log of nvidia-cuda-mps-control, or restart it",
                       "the MPS server turned this process away: %s", cudaGetErrorString(error));
  return diagnose_none_shown(error, why);
}

bool diagnose_fork(Problem *why) {
  return problem_set(
      why, "fork",
      "Fork before the first use of a GPU (listing is safe unless "
      "CUDA_VISIBLE_DEVICES is set or MIG is on), or start a new program",
      "this process was forked after CUDA started, and CUDA does not survive a fork");
}

bool diagnose_lost(const Device *device, Problem *why) {
  return problem_set(why, "lost", "See dmesg for the cause; the machine may need a reboot",
                     "%s is lost: the driver cannot reach it", device->label);
}

bool diagnose_hidden(const Device *device, Problem *why) {
  return problem_set(why, "hidden",
                     "Set CUDA_VISIBLE_DEVICES, if at all, before the program starts, and check "
                     "that this user may open every /dev/nvidia* file",
                     "%s was listed, but CUDA does not show it to this process", device->label);
}

bool diagnose_start(const Device *device, cudaError_t error, Problem *why) {
  Activity activity;
  gpu_activity(device, READ_MODE | READ_PROCESSES, &activity);
  if (!gpu_admits(device, &activity, error == cudaErrorDevicesUnavailable, why)) return false;
  if (error == cudaErrorMemoryAllocation)
    return problem_set(why, "full", "gpu.use(\"auto\", {memory = \"2GiB\", wait = 600}) finds room",
                       "%s has too little free memory even to start", device->label);
  return problem_set(why, "start", "gpu.doctor() may say more",
                     "%s cannot be started: %s (error %d)", device->label,
                     cudaGetErrorString(error), error);
}
