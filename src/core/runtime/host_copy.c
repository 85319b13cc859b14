#include "core/runtime/host_copy.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/bytes.h"
#include "core/runtime/staging.h"

// The narrow stretch arrives as soon as one element would. The wide one takes a little longer.
enum { NARROW = 4 << 10, WIDE = 64 << 10 };

static bool has(const Memory *memory, size_t offset, size_t bytes) {
  const HostCopy *copy = &memory->host_copy;
  if (memory->given_to_kernel && copy->taken_at != memory->place->opaque_launches) return false;
  return offset >= copy->offset && offset + bytes <= copy->offset + copy->bytes;
}

static Status take(Memory *memory, size_t offset, size_t bytes) {
  HostCopy *copy = &memory->host_copy;
  // Reads that alternate with writes, or that jump about, have no use for their neighbours.
  size_t width = smaller(larger(copy->unread ? NARROW : WIDE, bytes), memory->bytes);
  // Centred, since a loop may run either way.
  size_t start = smaller(excess(offset, (width - bytes) / 2 / 16 * 16), memory->bytes - width);
  if (width > copy->capacity) {
    char *data = realloc(copy->data, width);
    if (!data) return NO_HOST_MEMORY();
    copy->data = data;
    copy->capacity = width;
  }
  copy->bytes = 0;
  TRY(staging_download(memory, start, copy->data, width));
  *copy =
      (HostCopy){copy->data, copy->capacity, start, width, memory->place->opaque_launches, true};
  return STATUS_OK;
}

Status host_copy_read(Memory *from, size_t offset, void *target, size_t bytes) {
  // Code that has the address may write through it at any time.
  if (from->address_is_known || bytes > WIDE) return staging_download(from, offset, target, bytes);
  HostCopy *copy = &from->host_copy;
  if (has(from, offset, bytes)) {
    TRY(check_not_interrupted(from->place->session));
    TRY(place_check_fault(from->place));
    copy->unread = false;
  } else {
    TRY(take(from, offset, bytes));
  }
  memcpy(target, copy->data + (offset - copy->offset), bytes);
  return STATUS_OK;
}
