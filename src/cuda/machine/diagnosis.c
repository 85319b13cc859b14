#include "cuda/machine/diagnosis.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/text.h"
#include "core/select/job.h"
#include "cuda/driver.h"
#include "cuda/machine/nvml.h"

#define PCI_DEVICES "/sys/bus/pci/devices"
#define CONTROL_FILE "/dev/nvidiactl"
#define WSL_FILE "/dev/dxg"
#define WSL_LIBRARIES "/usr/lib/wsl/lib"

// The first driver release that runs this build's major version of CUDA.
enum { OLDEST_DRIVER = CUDART_VERSION >= 13000 ? 580 : 525 };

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

static Text cuda_release(int version) {
  return format_text("%d.%d", version / 1000, version % 1000 / 10);
}

static bool diagnose_stub(Problem *why) {
  return problem_set(
      why, "stub-library", "Take its folder out of LD_LIBRARY_PATH: stubs are only for linking",
      "the toolkit's stub library %s was loaded in place of the driver", driver_file().path);
}

static bool diagnose_mismatch(Problem *why) {
  DriverFile library = driver_file();
  Text module = kernel_module_version();
  const char *remedy = "Reboot if the driver has just been updated; otherwise reinstall it";
  if (strstr(library.path, "/compat"))
    remedy = "Remove that compatibility package, or take its folder out of LD_LIBRARY_PATH and "
             "ld.so.conf, so that the driver's own library is loaded";
  else if (in_container())
    remedy = "A container must use the host's library: if that file came with the image, remove "
             "it; otherwise start the container again";
  return problem_set(
      why, "driver-mismatch", remedy,
      "the NVIDIA driver's kernel module (%s) and its library (%s), %s, do not match",
      module.text[0] ? module.text : "version unknown",
      library.release[0] ? library.release : "version unknown", library.path);
}

static bool diagnose_old_driver(int supported, Problem *why) {
  Text version = kernel_module_version();
  nvml_driver_version(version.text, sizeof version.text);
  return problem_set(why, "old-driver", "Update the driver, or build gpu with an older toolkit",
                     "the NVIDIA driver%s%s runs CUDA up to %s, but this build uses CUDA %s, "
                     "which needs driver %d or later",
                     version.text[0] ? " " : "", version.text, cuda_release(supported).text,
                     cuda_release(CUDART_VERSION).text, OLDEST_DRIVER);
}

// Windows supplies the library there. One from a Linux driver package cannot reach the GPU.
static bool diagnose_wsl_library(const DriverFile *library, Problem *why) {
  return problem_set(why, "wsl-library",
                     "Remove any NVIDIA driver packages from Linux, and put " WSL_LIBRARIES
                     " first in LD_LIBRARY_PATH. If it is empty, install the driver in Windows",
                     "under WSL only the libcuda.so.1 in " WSL_LIBRARIES
                     " works, but %s was loaded",
                     library->path[0] ? library->path : "none");
}

// The file is still there, but the container's device cgroup no longer admits it.
static bool container_lost_gpus(void) {
  if (!in_container() || !exists(CONTROL_FILE)) return false;
  return access(CONTROL_FILE, R_OK | W_OK) == 0 ? nvml_start() == NVML_UNKNOWN : errno == EPERM;
}

static bool diagnose_container_loss(Problem *why) {
  return problem_set(why, "container-lost-gpu",
                     "Restart the container. To keep its GPUs, pass them through CDI (--device "
                     "nvidia.com/gpu=all), or name each /dev/nvidia* file with --device",
                     "this container has lost its access to the GPUs, as happens after systemctl "
                     "daemon-reload on the host");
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

static const char *how_to_ask_for_gpus(const char *launcher) {
  if (strcmp(launcher, "Flux") == 0) return "Ask Flux for GPUs, with --gpus-per-node=N";
  if (strcmp(launcher, "jsrun") == 0) return "Ask jsrun for GPUs, with --gpu_per_rs N";
  // Not --gpus-per-task, which hides the ranks' GPUs from each other, and so breaks NCCL.
  if (strcmp(launcher, "Slurm") == 0 || getenv("SLURM_JOB_ID"))
    return "Ask Slurm for GPUs, with --gpus-per-node=N or --gres=gpu:N";
  return "Do not set CUDA_VISIBLE_DEVICES for each rank: gpu.use(\"rank\") shares out the GPUs, "
         "however many ranks there are";
}

static bool diagnose_rank(const Job *job, const char *fence, Problem *why) {
  Text evidence = {"no GPU is open to it"};
  if (fence) evidence = format_text("its CUDA_VISIBLE_DEVICES is \"%.100s\"", fence);
  return problem_set(why, "rank-without-gpu", how_to_ask_for_gpus(job->name),
                     "this process, local rank %d under %s, was given no GPU: %s", job->local_rank,
                     job->name, evidence.text);
}

// There is no driver library, or no device file for it to open.
static bool diagnose_no_driver(bool has_library, Problem *why) {
  bool has_module = kernel_module_version().text[0];
  if (in_wsl() && !(in_container() && !exists(WSL_FILE)))
    return problem_set(why, "wsl-without-gpu",
                       "Use WSL 2, and install the NVIDIA driver in Windows, not in Linux",
                       "Windows has not passed a GPU to this WSL system");
  if (!has_module && !has_nvidia_card() && !in_wsl() && (exists(PCI_DEVICES) || !in_container()))
    return problem_set(why, "no-hardware", "Run on a machine that has one",
                       "this machine has no NVIDIA GPU");
  if (in_container() && !has_library && nvml_start() == 0)
    return problem_set(why, "container-without-gpu",
                       "Start it with \"compute\" in NVIDIA_DRIVER_CAPABILITIES",
                       "this container was given nvidia-smi's library, but not libcuda.so.1");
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
  if (in_wsl())
    return problem_set(why, "wsl-without-gpu",
                       "Update the NVIDIA driver in Windows, run wsl --update and wsl --shutdown, "
                       "and check that " WSL_LIBRARIES "/nvidia-smi shows the GPU",
                       "CUDA finds no GPU under WSL: %s (error %d)", cudaGetErrorString(error),
                       error);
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
  DriverFile library = driver_file();
  bool finds_none = error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver;
  if (finds_none && in_wsl() && exists(WSL_FILE) && (library.release[0] || !library.path[0]))
    return diagnose_wsl_library(&library, why);
  if (error == cudaErrorSystemDriverMismatch || error == cudaErrorCompatNotSupportedOnDevice ||
      nvml_start() == NVML_VERSION_MISMATCH)
    return diagnose_mismatch(why);
  if (error == cudaErrorInsufficientDriver)
    return supported ? diagnose_old_driver(supported, why) : diagnose_no_driver(false, why);
  if (container_lost_gpus()) return diagnose_container_loss(why);
  const char *file = forbidden_device_file();
  if (file)
    return problem_set(
        why, "permissions",
        in_container() ? "Restart the container if it had the GPUs before. If not, start it with "
                         "--group-add and the group that owns the file (Podman: keep-groups)"
                       : "Join the group that owns it (ls -l /dev/nvidia*), and log in again",
        "this user may not open %s", file);
  if (!exists(CONTROL_FILE) && !exists(WSL_FILE)) return diagnose_no_driver(true, why);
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

bool diagnose_no_code(const Device *device, Problem *why) {
  const Identity *gpu = &device->identity;
  const char *remedy = "Build gpu again on this machine, or add the card to CUDA_ARCH";
  if (CUDART_VERSION >= 13000 && gpu->capability < 75)
    remedy = "CUDA 13 dropped such cards: build gpu on this machine with a CUDA 12 toolkit";
  if (gpu->capability < 50) remedy = "Use a card of compute capability 5.0 (Maxwell) or later";
  return problem_set(why, "unsupported", remedy,
                     "%s (%s) has compute capability %d.%d, and this build has code only for %s",
                     device->label, gpu->name, gpu->capability / 10, gpu->capability % 10,
                     CUDA_TARGETS);
}

bool diagnose_new_ptx(const Device *device, Problem *why) {
  const Identity *gpu = &device->identity;
  return problem_set(
      why, "old-driver",
      "Build gpu again on this machine, add the card to CUDA_ARCH, or update the driver",
      "this build has only PTX for %s (compute capability %d.%d), and a driver for "
      "CUDA %s cannot compile the PTX of CUDA %s",
      device->label, gpu->capability / 10, gpu->capability % 10,
      cuda_release(driver_cuda_version()).text, cuda_release(CUDART_VERSION).text);
}

bool diagnose_start(const Device *device, cudaError_t error, Problem *why) {
  if (container_lost_gpus()) return diagnose_container_loss(why);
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
