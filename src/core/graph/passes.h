// What is done to a finished sequence, in this order. Each pass has a file.
#pragma once

#include "core/graph/sequence.h"

// Drops the steps whose results nobody can see.
Status drop_dead_steps(Sequence *sequence);

// Keeps the channels last from one convolution to the next, where the backend prefers that.
Status choose_layouts(Sequence *sequence);

// Gives a product or a norm the elementwise step beside it, where the backend finds that it pays.
Status fold_neighbours(Sequence *sequence);

// Lets products of the same unchanged operand pack it once.
Status share_packings(Sequence *sequence);

// Makes a large elementwise result again for its later readers, where fusion will make that cheap.
Status recompute_activations(Sequence *sequence);

// Joins neighbouring elementwise steps, as far as the backend can run the result.
Status fuse_elementwise(Sequence *sequence);

// On a GPU: starts collectives as early as they can, and moves them, and small steps that nothing
// waits for yet, to lanes of their own.
Status assign_lanes(Sequence *sequence);

// Gives temporaries and scratch their offsets in one block of `bytes`, where those that are not
// needed at the same time share their space. It can be done again.
Status plan_arena(Sequence *sequence, size_t *bytes);

// Whether the step works as well if the two blocks are the same bytes.
bool can_overwrite(const Sequence *sequence, const Step *step, int result, int operand);

// Makes the backend's graph.
Status emit_graph(const Sequence *sequence, void **handle, int *launches);
Status step_run(const Sequence *sequence, const Step *step, void *stream);
