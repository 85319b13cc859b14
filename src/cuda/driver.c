#include "cuda/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/library.h"

Driver driver;

#define SYMBOL(name) {#name, &driver.name},
static const Symbol symbols[] = {DRIVER_FUNCTIONS(SYMBOL){NULL}};
static Library library = {"libcuda.so.1", "gpu.doctor() says what is wrong with the driver",
                          symbols};

Status driver_load(void) { return library_load(&library); }

int driver_cuda_version(void) {
  int version = 0;
  bool answers = driver_load() == STATUS_OK && driver.cuDriverGetVersion(&version) == CUDA_SUCCESS;
  return answers ? version : 0;
}

DriverFile driver_file(void) {
  static const char stem[] = "/libcuda.so.";
  DriverFile file = {""};
  library_path(library.file, "cuInit", file.path, sizeof file.path);
  const char *name = strstr(file.path, stem);
  if (name && strtol(name + strlen(stem), NULL, 10) > 1)
    snprintf(file.release, sizeof file.release, "%.31s", name + strlen(stem));
  return file;
}
