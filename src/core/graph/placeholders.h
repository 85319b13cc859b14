// While a capture records, a new tensor gets an address with no memory behind it. Only at the end
// is it known which tensors are temporaries, and which of those can share their bytes. A plan is
// given the real addresses as it runs.
#pragma once

#include "core/graph/sequence.h"

// An address after the `reserved` bytes that are taken, which it adds to. NULL if none is left.
void *placeholder_next(uintptr_t *reserved, size_t bytes);

// Gives plans the real addresses of the blocks that got memory while recording, so that each
// element has one address.
void placeholders_settle(Sequence *sequence);
// Writes the step's plan with real addresses.
void placeholders_replace(const Sequence *sequence, const Step *step, char *plan);
// Drops the step's uses of temporaries that its plan has no address in.
void placeholders_prune_uses(const Sequence *sequence, Step *step);
// Makes the step use another temporary, of the same size.
void placeholders_rename(const Sequence *sequence, Step *step, int from, int to);
