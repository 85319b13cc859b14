#include "cuda/ops/cudnn/library.h"

#include <pthread.h>

#include "core/base/library.h"

struct Cudnn cudnn;

#define SYMBOL(Result, name, ...) {"cudnn" #name, (void *)&cudnn.name},
static const Symbol symbols[] = {CUDNN_FUNCTIONS(SYMBOL){NULL}};
static Library library = {"libcudnn.so.9", "Convolutions work without it", symbols};

static void load(void) { library_load(&library); }

bool cudnn_is_present(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return library.loaded;
}

void cudnn_examine(Installation *installation) {
  if (!cudnn_is_present()) return;
  installation->cudnn_version = cudnn.GetVersion();
  library_path(library.file, symbols[0].name, installation->cudnn_path,
               sizeof installation->cudnn_path);
}

Status cudnn_check(int status) {
  if (status == CUDNN_STATUS_SUCCESS) return STATUS_OK;
  if (status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000 ||
      status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
      status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED)
    return STATUS_DECLINED;
  bool is_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                   status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return FAIL(is_memory ? STATUS_OUT_OF_MEMORY : STATUS_FAILED, "cuDNN failed: %s",
              cudnn.GetErrorString(status));
}

Status cudnn_describe(Descriptor *owned, int kind, const Attribute *attributes) {
  TRY(cudnn_check(cudnn.BackendCreateDescriptor(kind, owned)));
  for (const Attribute *a = attributes; a->count; a++)
    TRY(cudnn_check(cudnn.BackendSetAttribute(*owned, a->name, a->type, a->count, a->values)));
  return cudnn_check(cudnn.BackendFinalize(*owned));
}

void cudnn_release(Descriptor *owned) {
  if (*owned) cudnn.BackendDestroyDescriptor(*owned);
  *owned = NULL;
}
