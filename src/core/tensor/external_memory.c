#include "core/tensor/external_memory.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/device/gpus.h"

int device_ordinal(const Device *device) {
  return device->backend->is_host ? -1 : device->backend->ordinal(device);
}

Status device_from_ordinal(int ordinal, Device **device) {
  *device = device_cpu();
  if (ordinal == -1) return STATUS_OK;
  TRY(gpus_start_driver());
  for (int index = gpus_count(NULL); index > 0 && ordinal >= 0; index--) {
    *device = device_gpu(index);
    if (device_ordinal(*device) == ordinal) return STATUS_OK;
  }
  return INVALID("CUDA has no device %d. Give the number that cudaSetDevice takes, or GPU_CPU",
                 ordinal);
}

static Status arrange(Tensor *view, const ExternalMemory *external) {
  TRY(shape_check(&external->shape));
  tensor_set_contiguous(view, &external->shape);
  int64_t extent = 0, reach = 0;
  for (int d = 0; d < external->shape.rank && external->strides; d++) {
    int64_t stride = external->strides[d];
    if (stride < 0 && external->shape.size[d] <= 1) continue; // it is never taken
    view->stride[d] = stride;
    if (stride < 0 || __builtin_mul_overflow(stride, external->shape.size[d], &reach) ||
        __builtin_add_overflow(extent, reach, &extent) || extent > MAX_ELEMENTS)
      return INVALID("stride %d is %" PRId64 "; strides cannot be negative, or reach past 2^59",
                     d + 1, stride);
  }
  return STATUS_OK;
}

bool is_readable(const void *data, size_t bytes) {
  char ends[2];
  struct iovec to = {ends, 2}, from[] = {{(void *)data, 1}, {(char *)data + bytes - 1, 1}};
  ssize_t copied = data ? process_vm_readv(getpid(), &to, 1, from, 2, 0) : 0;
  return copied == 2 || (copied < 0 && errno != EFAULT); // a sandbox may forbid the call
}

// A kernel that met a wrong address would end the GPU for the whole process.
static Status check_address(Place *place, const Tensor *view, char *data, size_t bytes) {
  if (!data) return INVALID("the data of a %s tensor cannot be NULL", tensor_text(view).text);
  if ((uintptr_t)data % dtype_size(view->dtype) != 0)
    return INVALID("the address %p is not a multiple of %zu, as %s needs", (void *)data,
                   dtype_size(view->dtype), dtype_name(view->dtype));
  if (place->backend->is_host)
    return is_readable(data, bytes)
               ? STATUS_OK
               : INVALID("the %s at %p are not host memory. Check the device and the sizes",
                         bytes_text(bytes).text, (void *)data);
  bool holds = false;
  TRY(place->backend->holds(place->device, data, &holds));
  if (holds) TRY(place->backend->holds(place->device, data + bytes - 1, &holds));
  if (holds) return STATUS_OK;
  return INVALID("the %s at %p are not memory of CUDA's device %d (%s). Check the device and the "
                 "sizes; for host memory, give the CPU (GPU_CPU in C)",
                 bytes_text(bytes).text, (void *)data, device_ordinal(place->device),
                 place->device->label);
}

static Status follow_owner(Place *place, void *stream) {
  void *event = NULL;
  TRY(place->backend->record_event(place->device, stream, false, &event));
  Status status = place->backend->follow_event(place->device, place->current->handle, event);
  place->backend->destroy_event(place->device, event);
  return status;
}

static void keep(void *owner) { (void)owner; }

Status tensor_wrap_external(Tensor *owned, Place *place, const ExternalMemory *external) {
  OWNED Tensor tensor = {.dtype = external->dtype};
  TRY(arrange(&tensor, external));
  size_t bytes = tensor_extent(&tensor) * dtype_size(tensor.dtype);
  if (bytes > 0) TRY(check_address(place, &tensor, external->data, bytes));
  if (external->stream && place->backend->is_host)
    return INVALID("host memory has no stream. Wait for the stream first, and give NULL");
  if (external->stream) TRY(follow_owner(place, external->stream));
  TRY(storage_create(place, 0, NULL, &tensor.storage));
  TRY(memory_borrow(place, external->data, bytes, external->release ? external->release : keep,
                    external->owner, &tensor.storage->memory));
  tensor_assign(owned, &tensor);
  return STATUS_OK;
}
