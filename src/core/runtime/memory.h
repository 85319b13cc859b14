// A block of memory that never moves, and knows which work last wrote and read it.
#pragma once

#include "core/runtime/host_copy.h"
#include "core/runtime/stream.h"

struct Memory {
  Place *place;
  void *data;
  size_t bytes;
  int references;
  struct Pinned *pinned; // NULL unless it is host memory that GPUs can reach
  struct {
    void (*release)(void *owner); // NULL unless the memory is an embedding host's
    void *owner;
    struct Memory *next; // among the session's `external_in_use`
  } external;
  bool is_placeholder; // `data` has no bytes behind it yet (core/graph/placeholders.h)
  bool abandoned;      // its storage was freed or moved elsewhere; a graph may still hold it

  Mark *written;
  Mark **reads; // since then, the latest on each stream, and perhaps earlier ones
  int read_count, read_capacity;
  Stream *exposed_on; // other code has the address, and may queue work there that no mark covers

  HostCopy host_copy;
  bool address_is_known; // to other code, now or at any earlier time
  bool given_to_kernel;  // a user's, which may keep the address or write despite a `const`

  uint64_t guard;      // the serial number of the tape that needs its values to stay
  uint64_t tracked_by; // and of the one for which they depend on the parameters

  uint64_t recorded_in; // the serial number of the last graph that listed it...
  int recorded_at;      // ...and where
};

// `pinned_by` is NULL, or a GPU where the place is the CPU's. `bytes` is at least 1.
Status memory_create(Place *place, size_t bytes, Device *pinned_by, Memory **memory);
Status memory_create_placeholder(Place *place, void *address, size_t bytes, Memory **memory);
// Gives a placeholder real bytes, and so another address. Other memory stays as it is.
Status memory_back(Memory *memory);
// Refuses a placeholder that its capture could not back.
Status check_backed(const Memory *memory);
// Wraps memory that is someone else's. `release` is called once no work uses it any more.
Status memory_borrow(Place *place, void *data, size_t bytes, void (*release)(void *owner),
                     void *owner, Memory **memory);
// Releases the external memory that Lua has dropped and that no queued work still uses. For a
// closed session it waits, and releases all of it.
void memory_release_external(Session *session);
Memory *memory_retain(Memory *memory);
void memory_release(Memory **reference); // accepts NULL, leaves NULL, and waits for no work
#define OWNED_MEMORY __attribute__((cleanup(memory_release))) Memory *

// Lets other code read and write the memory, in order with the place's current stream.
Status memory_expose(Memory *memory);
// Whether work that does not list it among its accesses may touch it.
static inline bool memory_is_exposed(const Memory *memory) {
  return memory->address_is_known || memory->given_to_kernel;
}

typedef struct {
  Memory *memory; // NULL is ignored
  bool writes;
} Access;

// Around every use: the first makes the stream wait for conflicting work, the second notes this
// work for later ones.
Status accesses_begin(Stream *stream, const Access *accesses, int count);
Status accesses_end(Stream *stream, const Access *accesses, int count);
