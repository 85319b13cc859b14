// The backend's interface for collectives, such as all-reduce. A process is one rank of one job, so
// it joins once, and stays a member until it exits.
#pragma once

#include "core/base/dtype.h"
#include "core/device/device.h"

typedef struct Session Session;

typedef enum {
  COLLECTIVE_BARRIER,
  COLLECTIVE_REDUCE,
  COLLECTIVE_BROADCAST,
  COLLECTIVE_GATHER
} CollectiveKind;

typedef enum { COMBINE_SUM, COMBINE_MEAN, COMBINE_MIN, COMBINE_MAX, COMBINE_PROD } Combination;

// What all ranks must agree on.
typedef struct {
  CollectiveKind kind;
  Combination combination;
  int root;
  Dtype dtype;
  int64_t count; // of each rank's elements
} Collective;

typedef struct {
  Collective collective;
  const void *from;
  void *to;
  Session *session;
} CollectivePlan;

// By this the ranks find each other.
typedef struct {
  char bytes[128];
} GroupId;

// Ranks count from 0.
typedef struct {
  int rank, size;
  uint64_t job;   // the same in all its ranks, and in no other job's
  double timeout; // seconds
} Membership;

struct Collectives {
  // `is_common` if every rank makes the same id. Otherwise only rank 0 has made one.
  Status (*create_id)(Device *device, int rank, GroupId *id, bool *is_common);
  Status (*join)(Session *session, Device *device, const Membership *membership, const GroupId *id,
                 double deadline);
  // For a Lua state that takes over from a closed one.
  Status (*rejoin)(Device *device, double timeout);
  Operation collective;
};
