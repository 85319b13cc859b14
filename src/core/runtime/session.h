// What one Lua state owns. Nothing reachable from a session is shared between threads, except its
// devices, so none of it is locked.
#pragma once

#include "core/device/device.h"
#include "core/plans/generate.h"

typedef struct Place Place;
typedef struct Recorder Recorder;

// Without a seed from the user, each device takes its own, and again in each forked process.
typedef struct {
  Generator generator;
  bool given;
  unsigned process; // the fork generation that took the seed; 0 before there is one
} RandomState;

// What gpu.grad and gpu.autocast ask of the calls inside them. All is zero outside.
typedef struct {
  struct Tape *open, *recording; // the second is NULL while suspended, and in the backward pass
  uint64_t guard;                // memory that has this as its own cannot be written to
  bool holds_new;                // the tape releases new tensors once the running rule returns
  bool promotes;                 // elementwise operands may have different floating dtypes
  bool casts;                    // products are made in `autocast`
  Dtype autocast;
} Autograd;

typedef struct Session {
  Device *selected;            // NULL before any selection
  Device *seat;                // the device that counts this session among its `states`
  Place *places[MAX_GPUS + 1]; // by device index; NULL until the device is first used
  RandomState random[MAX_GPUS + 1];
  Recorder *recording; // inside gpu.capture
  Autograd autograd;
  struct Memory *external_in_use; // a host's memory that Lua has dropped, but queued work has not
  bool collection_due;            // some place has outgrown its allowance
  bool short_of_memory;           // collecting did not help: do without optional scratch
  bool on_default_stream;         // in place of a first stream of its own on each GPU
  bool closed;
  uint64_t uses;        // of any stream, so far
  uint64_t changes;     // frees, sets and resizes of any tensor, so far
  uint64_t storage_ids; // the last that it gave out. They rise, across devices: Lua relies on that.
  bool (*interrupted)(struct Session *session); // polled during every wait
} Session;

void session_open(Session *session, bool (*interrupted)(Session *session));
void session_close(Session *session);

// By their seats, the states of one process spread over the GPUs as processes do. NULL is none.
void session_move_seat(Session *session, Device *device);
// Goes back to an earlier selection, which may be none.
Status session_reselect(Session *session, Device *device);

Generator *session_generator(Session *session, const Device *device);
// Both restart the random numbers of every device from one seed. The second chooses it.
void session_seed(Session *session, uint64_t seed);
uint64_t session_seed_unpredictably(Session *session);
uint64_t unpredictable_seed(void);

// Starts the device if need be. The session keeps the reference.
Status session_place(Session *session, Device *device, Place **place);

Status check_not_interrupted(Session *session);
unsigned interruption_count(void); // of calls, in the whole process

// Calls `poll` until it sets `done` or fails, or the user interrupts. It spins at first and then
// sleeps, so that short waits are prompt and long ones leave the core free. With no session
// it cannot be interrupted.
Status session_wait(Session *session, Status (*poll)(void *subject, bool *done), void *subject);
// Ends early, with STATUS_INTERRUPTED, if the user interrupts.
Status session_sleep(Session *session, double seconds);

double monotonic_seconds(void);
