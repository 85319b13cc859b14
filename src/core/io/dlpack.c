#include "core/io/dlpack.h"

#include <stdlib.h>

#include "core/runtime/shared_block.h"

enum { MAJOR_VERSION = 1, READ_ONLY = 1 };
enum { ON_CPU = 1, ON_CUDA = 2, ON_PINNED_HOST = 3, ON_MANAGED = 13 };
enum { CODE_INT = 0, CODE_UINT = 1, CODE_FLOAT = 2, CODE_BFLOAT = 4, CODE_COMPLEX, CODE_BOOL };

static uint8_t code_of(Dtype dtype) {
  if (dtype_is_float(dtype)) return dtype == DTYPE_BFLOAT16 ? CODE_BFLOAT : CODE_FLOAT;
  return dtype == DTYPE_UINT8 ? CODE_UINT : CODE_INT;
}

typedef struct {
  Dlpack dlpack;
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
} Export;

static void delete_export(Dlpack *dlpack) {
  shared_block_release(dlpack->context);
  free(dlpack);
}

Status dlpack_export(const Tensor *tensor, Dlpack **exported) {
  TRY(storage_expose(tensor->storage));
  Export *export = malloc(sizeof *export);
  if (!export) return NO_HOST_MEMORY();
  SharedBlock *block = NULL;
  Memory *memory = tensor_count(tensor) > 0 ? tensor->storage->memory : NULL;
  Status status = memory ? memory_share(memory, &block) : STATUS_OK;
  if (status != STATUS_OK) {
    free(export);
    return status;
  }
  int ordinal = device_ordinal(tensor_place(tensor)->device), rank = tensor->shape.rank;
  // A tensor with no dimensions is empty here, but would be one number there.
  *export = (Export){{MAJOR_VERSION, 0, block, delete_export, 0,
                      memory ? tensor_data(tensor) : NULL, ordinal < 0 ? ON_CPU : ON_CUDA,
                      ordinal < 0 ? 0 : ordinal, rank ? rank : 1, code_of(tensor->dtype),
                      (uint8_t)(8 * dtype_size(tensor->dtype)), 1, export->sizes, export->strides},
                     .strides = {1}};
  for (int d = 0; d < rank; d++) {
    export->sizes[d] = tensor->shape.size[d];
    export->strides[d] = tensor->stride[d];
  }
  *exported = &export->dlpack;
  return STATUS_OK;
}

static Status find_dtype(const Dlpack *given, Dtype *dtype) {
  static const char *const kinds[] = {"int",    "uint",    "float", "handle",
                                      "bfloat", "complex", "bool"};
  int code = given->code == CODE_BOOL ? CODE_UINT : given->code;
  for (int i = 0; i < DTYPE_COUNT && given->lanes == 1; i++) {
    *dtype = (Dtype)i;
    if (code == code_of(*dtype) && given->bits == 8 * dtype_size(*dtype)) return STATUS_OK;
  }
  return INVALID("there is no dtype for %s%d%s. Convert the array first",
                 given->code <= CODE_BOOL ? kinds[given->code] : "float", given->bits,
                 given->lanes == 1 ? "" : " vectors");
}

static Status find_device(const Dlpack *given, Device **device) {
  int type = given->device_type;
  if (type == ON_CPU || type == ON_PINNED_HOST) return device_from_ordinal(-1, device);
  if ((type == ON_CUDA || type == ON_MANAGED) && given->device_id >= 0)
    return device_from_ordinal(given->device_id, device);
  return INVALID("the array is on device %d of DLPack's type %d, which is neither the CPU nor CUDA",
                 given->device_id, type);
}

static void call_deleter(void *owner) {
  Dlpack *dlpack = owner;
  if (dlpack->deleter) dlpack->deleter(dlpack);
}

Status dlpack_describe(Dlpack *given, Device **device, ExternalMemory *external) {
  if (!is_readable(given, sizeof *given) || given->major != MAJOR_VERSION)
    return INVALID("this is not a DLManagedTensorVersioned of version 1. In Python, ask for one "
                   "with x.__dlpack__(max_version=(1, 0))");
  if (given->flags & READ_ONLY)
    return INVALID("the array is read-only, and every tensor can be written to. Pass a copy of it");
  if (given->rank < 0 || given->rank > MAX_RANK)
    return INVALID("the array has %d dimensions, and a tensor %d at most", given->rank, MAX_RANK);
  *external = (ExternalMemory){given->data ? (char *)given->data + given->byte_offset : NULL,
                               .shape = {given->rank ? given->rank : 1, {1}},
                               given->rank ? given->strides : NULL,
                               NULL,
                               call_deleter,
                               given};
  for (int d = 0; d < given->rank; d++) external->shape.size[d] = given->sizes[d];
  TRY(find_dtype(given, &external->dtype));
  return find_device(given, device);
}
