#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0U;
