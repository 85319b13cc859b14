// Claims: how a process tells the others on this machine, at once, that it has chosen a GPU.
//
// A claim is a socket bound to a name in Linux's abstract namespace, and never listened on. Every
// user can read the names; no file is involved; and the kernel drops the name with its process.
#pragma once

#include "core/device/device.h"

typedef enum { CLAIM_NONE, CLAIM_SHARED, CLAIM_EXCLUSIVE } ClaimLevel;
enum { MAX_CLAIMS = 1024, HOLDER_SIZE = 24 };

typedef struct {
  int index; // of the GPU
  int pid;
  bool exclusive;
  bool own; // this process's, or that of the `gpu run` that started it
  char holder[HOLDER_SIZE], giver[HOLDER_SIZE]; // the giver is the holder's `gpu run`, if any
} Claim;

typedef struct {
  int count;
  Claim list[MAX_CLAIMS];
} Claims;

// Everyone's claims on GPUs 1 to `gpus`.
Status claims_read(int gpus, Claims *claims);

ClaimLevel claim_level(const Device *device);
// Raises this process's claim to at least `level`.
Status claim_raise(const Device *device, ClaimLevel level);
// Lowers it to at most `level`.
void claim_lower(const Device *device, ClaimLevel level);

// Keeps the claim across an exec. `setting` is for the new program's environment: by it, this
// module knows the claim for its own there.
Status claim_bequeath(const Device *device, char *setting, size_t size);

// Processes take turns to read the claims and add theirs. False if the turn cannot be had: the
// caller then goes ahead without it, and has none to end.
bool claims_take_turn(void);
void claims_end_turn(void);
