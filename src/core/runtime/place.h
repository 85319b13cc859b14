// One session's use of one device: its streams there, and the bytes that it holds there.
#pragma once

#include "core/base/recycler.h"
#include "core/runtime/session.h"

typedef struct Stream Stream;

typedef enum {
  STREAM_OWN,      // the place's first stream
  STREAM_DISPOSAL, // releases memory that several streams used, so that none of them waits
  STREAM_COPY,     // carries copies that must not queue behind the user's work
  STREAM_TAKEN,    // the user's
  STREAM_SPARE,    // was the user's, and may still be busy
} StreamRole;
enum { SINGLE_ROLES = STREAM_TAKEN }; // of these a place has one stream at most

struct Place {
  Session *session; // NULL once that is closed; late finalisers keep the place alive
  Device *device;
  const Backend *backend;
  int references;

  Stream *streams; // all of them, as a list
  Stream *active;  // the same, less the spare ones that are known to be idle
  Stream *current; // where work goes now
  Stream *with_role[SINGLE_ROLES];
  Stream *first_spare, *last_spare;
  int taken,
      taken_live; // streams that the user holds: now, and the fewest since the last collection

  uint64_t opaque_launches; // of users' kernels, and of graphs, which may hold some
  struct Pinned *fault;     // holds a Fault on a GPU
  Fault host_fault;

  size_t kept;                         // bytes on its streams' free lists, which are not `used`
  uint64_t requests;                   // for blocks that may be kept
  struct FreeList *stalest, *freshest; // the ends of a list of those, by when they were wanted

  Recycler storages, memories;

  // Lua sees a tensor as a few bytes, so the place says when a collection is due.
  size_t used;
  size_t live;  // the least that `used` has been since the last collection
  size_t floor; // this much garbage is always allowed...
  size_t room;  // ...unless it would nearly fill the device, or is cheap to collect
};

Status place_create(Session *session, Device *device, Place **created);
Place *place_retain(Place *place);
void place_release(Place *place);

// Counts bytes against the place, its device and the device's limit.
Status place_charge(Place *place, size_t bytes);
void place_refund(Place *place, size_t bytes);
// The same against the place alone, for memory that another session has paid for.
void place_count(Place *place, size_t bytes);
void place_uncount(Place *place, size_t bytes);
Status place_out_of_memory(const Place *place, size_t bytes);
void place_note_collection(Place *place, size_t lua_bytes); // the size of Lua's heap

// Waits for all of the place's streams.
Status place_synchronize(Place *place);
// Waits, then gives cached memory back to the driver.
Status place_trim(Place *place);

Status place_fault(Place *place, Fault **fault);
// Reports, once, a bad index that finished work has met.
Status place_check_fault(Place *place);
