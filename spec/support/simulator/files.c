// Preloaded, this shows a program the simulated machine's /dev, /sys and marks of a container in
// place of the real ones. They are under root/ in the machine's folder.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char *redirect(const char *path, char moved[PATH_MAX]) {
  static const char *const prefixes[] = {"/dev/nvidia",
                                         "/dev/dxg",
                                         "/sys/bus/pci",
                                         "/sys/module/nvidia",
                                         "/proc/sys/kernel/osrelease",
                                         "/.dockerenv",
                                         "/run/.containerenv",
                                         "/.singularity.d"};
  snprintf(moved, PATH_MAX, "%s/root%s", getenv("GPU_SIMULATOR"), path);
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0) return moved;
  // Any other file is the real one, unless the machine has its own.
  struct stat status;
  return stat(moved, &status) == 0 && S_ISREG(status.st_mode) ? moved : path;
}

// As if the process lost its core just after reading the file, which makes a race easy to lose.
static FILE *read_and_lag(FILE *file) {
  FILE *copy = tmpfile();
  if (!copy) abort();
  for (int byte; (byte = getc(file)) != EOF;) putc(byte, copy);
  fclose(file);
  rewind(copy);
  usleep(10000);
  return copy;
}

EXPORT FILE *fopen(const char *path, const char *mode) {
  char moved[PATH_MAX];
  FILE *file = REAL(fopen)(redirect(path, moved), mode);
  const char *lagging = getenv("GPU_SIMULATOR_LAG");
  return file && lagging && strcmp(path, lagging) == 0 ? read_and_lag(file) : file;
}

EXPORT DIR *opendir(const char *path) {
  char moved[PATH_MAX];
  return REAL(opendir)(redirect(path, moved));
}

// A simulated file that says "forbidden" is closed by its mode, even to root, and one that says
// "revoked" by the device cgroup.
EXPORT int access(const char *path, int mode) {
  char moved[PATH_MAX];
  struct stat status;
  if (redirect(path, moved) == path) return REAL(access)(path, mode);
  if (stat(moved, &status) != 0) return -1;
  if (mode == F_OK || status.st_size == 0) return 0;
  errno = status.st_size == sizeof "revoked" - 1 ? EPERM : EACCES;
  return -1;
}
