// Moving bytes between blocks of memory, and between a block and the caller. Offsets and lengths
// are in range, and lengths at least 1.
#pragma once

#include "core/runtime/memory.h"

Status memory_transfer(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                       size_t bytes);
// One operation of the backend, for ends that are known to reach each other.
Status memory_transfer_directly(Memory *to, size_t to_offset, Memory *from, size_t from_offset,
                                size_t bytes);
// `source` is free for reuse on return.
Status memory_write(Memory *to, size_t offset, const void *source, size_t bytes);
// It may wait for the bytes, so it is not for use while recording.
Status memory_read(Memory *from, size_t offset, void *target, size_t bytes);
