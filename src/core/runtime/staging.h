// Copies between a GPU and pageable host memory, staged through pinned blocks. They run on the
// place's current stream, and are finished with the host's bytes on return.
#pragma once

#include "core/runtime/memory.h"

Status staging_upload(Memory *to, size_t offset, const void *source, size_t bytes);
Status staging_download(Memory *from, size_t offset, void *target, size_t bytes);

// An upload this small is set aside whole, so it never waits for the stream.
enum { STAGED_WHOLE = 8 << 20 };
