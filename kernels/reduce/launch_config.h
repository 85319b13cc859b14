// The launch configuration of a reduction, a scan or a softmax. A long line is cut into parts, and
// a group of threads in one block works on each part. The configuration depends on the plan alone,
// and so does the order of the arithmetic: every run gives the same bits.
#pragma once

#include "core/plans/reduce.h"
#include "core/plans/scan.h"
#include "core/plans/softmax.h"
#include "kernels/common/warp.cuh"

constexpr int BLOCK_THREADS = 256, MAX_BLOCK_THREADS = 1024;
constexpr int PACK_BYTES = 16;
constexpr int COLUMNS_PER_THREAD = 4; // the neighbouring columns that a thread can take in one load
constexpr int SCAN_RUN = 8;           // the consecutive elements that a thread scans on its own
constexpr size_t PARTIAL_BYTES = sizeof(Moments); // the largest state of a fold

// The elements that a thread keeps in registers during a softmax.
constexpr int FEW_HELD = 8;
constexpr int many_held(size_t element_size) { return element_size < sizeof(double) ? 32 : 16; }

struct LaunchConfig {
  int members, groups; // threads in a group and groups in a block: powers of 2, unless `held`
  bool columns;        // neighbouring threads are in different groups, since their lines interleave
  bool packed;         // rows move PACK_BYTES at a time, where aligned
  int columns_per_thread; // 1 or COLUMNS_PER_THREAD; a group takes that many lines
  int parts;              // of each line
  int span;               // the elements in a part
  int held;               // FEW_HELD or `many_held` if a softmax keeps its lines in registers, or 0
  int slack;              // how far before its part a scan may start its first run
  bool exchanges;         // a scan's members move adjacent elements, and trade them for their runs
  bool chained;           // a scan's parts are tiles that wait for each other
};

// The elements that a thread takes in a chained scan. Being odd keeps them in different banks.
__host__ __device__ constexpr int chained_run(size_t slot_size) {
  return slot_size < sizeof(double) ? 31 : 15;
}

constexpr bool can_fold_column_packs(Fold fold, size_t element_size) {
  return element_size <= sizeof(float) && fold != FOLD_PRODUCT && fold < FOLD_POWERS;
}

LaunchConfig divide_reduction(const ReducePlan &plan);
// For merging `partials` states into each of `results` values.
LaunchConfig divide_merge(int64_t results, int64_t partials);
LaunchConfig divide_scan(const ScanPlan &plan);
LaunchConfig divide_softmax(const SoftmaxPlan &plan);
// For folding the parts of another config, whose threads may be arranged differently.
LaunchConfig divide_alike(const LaunchConfig &config, const Lines &lines, Dtype dtype);

// The states that a first kernel leaves in scratch for a second; 0 if one kernel does it all.
inline int64_t count_partials(const LaunchConfig &config, const Lines &lines,
                              int64_t lines_each = 1) {
  bool merges = config.parts > 1 || lines_each > 1;
  return merges ? config.parts * lines.starts.count : 0;
}
