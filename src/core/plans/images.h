// The dimensions of a batch of images. Weights have outputs and inputs in the first two.
#pragma once

enum { IMAGE_BATCH, IMAGE_CHANNELS, IMAGE_HEIGHT, IMAGE_WIDTH, IMAGE_RANK };
enum { IMAGE_AXES = 2 }; // axis 0 is the height, and axis 1 the width

// Positions along an axis, and sums of a few of them, fit an int.
enum { LARGEST_SIDE = 1 << 29 };
