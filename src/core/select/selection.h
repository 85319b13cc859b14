// Choosing a device among those that other processes are choosing too.
#pragma once

#include "core/runtime/session.h"
#include "core/select/device_spec.h"

typedef struct {
  DeviceSpec spec;
  // Conditions on a GPU.
  size_t memory;
  const char *name; // NULL for any
  bool exclusive;
  double wait; // seconds
} Request;

// How far a choice goes.
typedef enum { CHOICE_LOOK, CHOICE_CLAIM, CHOICE_START } Commitment;

// A failure changes nothing, and says why each GPU was passed over. CHOICE_START moves the
// session's seat.
Status selection_choose(Session *session, const Request *request, Commitment commitment,
                        Device **chosen);
