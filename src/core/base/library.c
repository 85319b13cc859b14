#include "core/base/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Status open_library(const Library *library) {
  const char *const files[] = {library->preferred[0], library->preferred[1], library->file};
  void *handle = NULL;
  for (size_t i = 0; i < sizeof files / sizeof *files && !handle; i++)
    if (files[i]) handle = dlopen(files[i], RTLD_NOW | RTLD_LOCAL);
  if (!handle) return FAIL(STATUS_UNAVAILABLE, "cannot load %s. %s", dlerror(), library->remedy);
  for (const Symbol *symbol = library->symbols; symbol->name; symbol++) {
    void *address = dlsym(handle, symbol->name);
    if (!address && !symbol->optional)
      return FAIL(STATUS_UNAVAILABLE, "%s has no %s, so it is too old. %s", library->file,
                  symbol->name, library->remedy);
    memcpy(symbol->slot, &address, sizeof address);
  }
  return STATUS_OK;
}

Status library_load(Library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (library->loaded) return STATUS_OK;
  pthread_mutex_lock(&lock);
  Status status = library->loaded ? STATUS_OK : open_library(library);
  library->loaded = status == STATUS_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

void library_path(const char *file, const char *symbol, char *path, size_t size) {
  char resolved[PATH_MAX];
  Dl_info info;
  void *library = dlopen(file, RTLD_LAZY | RTLD_NODELETE);
  void *address = library ? dlsym(library, symbol) : NULL;
  bool found = address && dladdr(address, &info) && realpath(info.dli_fname, resolved);
  snprintf(path, size, "%.*s", (int)size - 1, found ? resolved : "");
  if (library) dlclose(library);
}
