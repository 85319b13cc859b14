// One session's use of one device: its streams there, and the bytes that it holds there.
#pragma once

#include "core/runtime/session.h"

typedef struct Stream Stream;

struct Place {
  Session *session; // NULL once that is closed; late finalisers keep the place alive
  Device *device;
  const Backend *backend;
  int references;

  Stream *streams;      // all of them, as a list
  Stream *current;      // where work goes now
  bool concurrent;      // the user holds a stream
  struct Pinned *fault; // holds a Fault on a GPU
  Fault host_fault;

  size_t kept;       // bytes on its streams' free lists, which are not `used`
  uint64_t requests; // for blocks that may be kept

  // Lua sees a tensor as a few bytes, so the place says when a collection is due.
  size_t used;
  size_t live;  // the least that `used` has been since the last collection
  size_t floor; // this much garbage is always allowed...
  size_t room;  // ...unless it would nearly fill the device
};

Status place_create(Session *session, Device *device, Place **created);
Place *place_retain(Place *place);
void place_release(Place *place);

// Counts bytes against the place, its device and the device's limit.
Status place_charge(Place *place, size_t bytes);
void place_refund(Place *place, size_t bytes);
Status place_out_of_memory(const Place *place, size_t bytes);
void place_note_collection(Place *place);

// Waits for all of the place's streams.
Status place_synchronize(Place *place);
// Waits, then gives cached memory back to the driver.
Status place_trim(Place *place);

Status place_fault(Place *place, Fault **fault);
// Reports, once, a bad index that finished work has met.
Status place_check_fault(Place *place);
