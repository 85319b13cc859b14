// Choosing the launch configuration of a reduction, a scan or a softmax.
#include "kernels/reduce/launch_config.h"

#include <cmath>

#include "kernels/common/walk.cuh"

namespace {

// Enough to fill the largest GPUs a few times over. Beyond that, threads do better to take more
// elements each and merge less.
constexpr int64_t PLENTY_OF_BLOCKS = 2048, PLENTY_OF_THREADS = PLENTY_OF_BLOCKS * BLOCK_THREADS;
// Scans and softmax read a line that is cut twice, so they make do with fewer.
constexpr int64_t ENOUGH_BLOCKS = 200;
// Up to this many loads a thread, a second launch would cost more than it saves.
constexpr int LOADS_WORTH_A_LAUNCH = 64;
constexpr int64_t LOADS_IN_A_PART = 8; // at least, for each thread
constexpr int64_t LONGEST_SPAN = 1 << 30;

// Bounds on the shape of a block, each the best of those timed for its case.
struct Limits {
  int most_threads = BLOCK_THREADS;
  int fewest_threads = BLOCK_THREADS;
  int fewest_in_row = 8;                  // members, so that they read whole cache lines
  int fewest_columns = WARP;              // groups, likewise
  int64_t plenty = 2 * PLENTY_OF_THREADS; // with so many threads, each takes twice as much
};

int power_of_2_from(int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return power;
}

bool are_columns(const Lines &lines) {
  const Walk &starts = lines.starts;
  return starts.count > 1 && lines.step[LINE_INPUT] > 1 &&
         starts.stride[LINE_INPUT][starts.rank - 1] < lines.step[LINE_INPUT];
}

// Short rows have too little between their unaligned ends.
bool are_packed(const Lines &lines, size_t element_size) {
  int64_t bytes = lines.length * static_cast<int64_t>(element_size);
  return lines.step[LINE_INPUT] == 1 && (bytes % PACK_BYTES == 0 || bytes >= 16 * PACK_BYTES);
}

// Whether every row of the input starts and ends on a multiple of `lanes` elements in memory.
bool are_aligned(const Lines &lines, size_t element_size, int lanes) {
  const Walk &starts = lines.starts;
  for (int d = 0; d < starts.rank; d++)
    if (starts.stride[LINE_INPUT][d] % lanes != 0) return false;
  return lines.length % lanes == 0 &&
         reinterpret_cast<uintptr_t>(starts.data[LINE_INPUT]) % (element_size * lanes) == 0;
}

// Whether the packs of each row lie at the same positions in the input and in the result.
bool are_aligned_alike(const Lines &lines, size_t element_size) {
  const Walk &starts = lines.starts;
  for (int d = 0; d < starts.rank; d++)
    if ((starts.stride[LINE_INPUT][d] - starts.stride[LINE_RESULT][d]) * element_size % PACK_BYTES)
      return false;
  return reinterpret_cast<uintptr_t>(starts.data[LINE_INPUT]) % PACK_BYTES ==
         reinterpret_cast<uintptr_t>(starts.data[LINE_RESULT]) % PACK_BYTES;
}

bool columns_form_packs(const Lines &lines, size_t element_size) {
  return lines.starts.count % COLUMNS_PER_THREAD == 0 &&
         lines.step[LINE_INPUT] % COLUMNS_PER_THREAD == 0 &&
         moves_in_packs(lines.starts, LINE_INPUT, element_size, COLUMNS_PER_THREAD);
}

// Groups for `count` lines of `shares` each, a share being what a thread loads at once.
LaunchConfig form_groups(int64_t count, int64_t shares, bool columns, Limits limits = {}) {
  int fewest_groups = columns ? power_of_2_from(count, limits.fewest_columns) : 1;
  int fewest_members = columns ? 1 : limits.fewest_in_row;
  int members = power_of_2_from(shares, limits.most_threads / fewest_groups);
  constexpr int64_t MOST_SHARES = 16; // for one thread, as long as others are wanted
  while (members > fewest_members &&
         count * members >=
             (shares / members < MOST_SHARES ? limits.plenty : 2 * PLENTY_OF_THREADS))
    members /= 2;
  return {members, std::max(1, limits.fewest_threads / members), columns, false, 1, 1};
}

int64_t count_blocks(const LaunchConfig &config, const Lines &lines) {
  return ceil_div(lines.starts.count, int64_t{config.groups} * config.columns_per_thread);
}

int lanes_of(const LaunchConfig &config, size_t element_size) {
  return config.packed ? PACK_BYTES / static_cast<int>(element_size) : 1;
}

// Cuts lines into `wanted` parts, or fewer, if a thread would load `lanes` elements more than
// `worth_a_launch` times.
void cut(LaunchConfig &config, const Lines &lines, int lanes, int64_t wanted, int worth_a_launch) {
  int64_t round = int64_t{config.members} * lanes, loads = ceil_div(lines.length, round);
  int64_t parts = loads > worth_a_launch ? std::min(wanted, loads / LOADS_IN_A_PART) : 1;
  int64_t span = ceil_div(ceil_div(loads, std::max<int64_t>(parts, 1)), LOADS_IN_A_PART) *
                 LOADS_IN_A_PART * round;
  config.span = static_cast<int>(std::clamp<int64_t>(span, round, LONGEST_SPAN));
  config.parts = static_cast<int>(std::max<int64_t>(1, ceil_div(lines.length, config.span)));
}

// Every group merges its line's partial results again, so those must stay few beside its own work.
void cut_for_two_passes(LaunchConfig &config, const Lines &lines, int lanes,
                        int worth_a_launch = LOADS_WORTH_A_LAUNCH) {
  int64_t blocks = count_blocks(config, lines);
  auto few = static_cast<int64_t>(std::sqrt(static_cast<double>(lines.length) / 16));
  cut(config, lines, lanes, blocks < ENOUGH_BLOCKS ? std::min(few, PLENTY_OF_BLOCKS / blocks) : 1,
      worth_a_launch);
}

LaunchConfig form_folding_groups(const Lines &lines, size_t element_size, bool packed,
                                 int columns_per_thread, Limits limits = {}) {
  int64_t share = packed ? 4 * PACK_BYTES / static_cast<int64_t>(element_size) : 8;
  LaunchConfig config = form_groups(lines.starts.count / columns_per_thread,
                                    ceil_div(lines.length, share), are_columns(lines), limits);
  config.packed = packed;
  config.columns_per_thread = columns_per_thread;
  return config;
}

// Groups that keep whole rows in their registers. `held` is 0 if the rows are too long for that.
LaunchConfig form_holding_groups(const Lines &lines, size_t element_size) {
  int lanes = PACK_BYTES / static_cast<int>(element_size);
  bool aligned = are_aligned(lines, element_size, lanes), is_narrow = element_size < sizeof(float);
  bool packed = are_aligned_alike(lines, element_size) && (aligned || lines.length > 128);
  bool is_small = lines.length <= BLOCK_THREADS * FEW_HELD &&
                  lines.starts.count * lines.length <= PLENTY_OF_THREADS;
  bool is_short = lines.length <= (is_narrow ? 64 : 256);
  int held = !packed || is_small || is_short ? FEW_HELD : many_held(element_size);
  int64_t wanted = ceil_div(packed ? lines.length / lanes * lanes : lines.length, held);
  // Single elements are read by enough members to fill a sector.
  if (!packed) wanted = std::max(wanted, std::min<int64_t>(lines.length / 4, 8));
  // Unaligned ends need a member for each of their elements.
  if (packed && !aligned) wanted = std::max<int64_t>(wanted, 2 * lanes);
  // With narrow elements, a block that fills a multiprocessor leaves the memory idle too long.
  if (wanted > (is_narrow ? MAX_BLOCK_THREADS / 2 : MAX_BLOCK_THREADS)) return {};
  int members = wanted < WARP ? power_of_2_from(wanted, WARP)
                              : static_cast<int>(ceil_div(wanted, WARP)) * WARP;
  return {members, std::max(1, BLOCK_THREADS / members), false, packed, 1,
          1,       static_cast<int>(lines.length),       held};
}

} // namespace

LaunchConfig divide_reduction(const ReducePlan &plan) {
  const Lines &lines = plan.lines;
  Fold fold = plan.recipe.fold;
  size_t size = dtype_size(plan.dtype);
  bool pairs = reduces_pairs(&plan), is_large = lines.starts.count * lines.length > 1 << 18;
  bool packed = are_packed(lines, size) && (!pairs || lines.step[LINE_EXTRA] == 1);
  // Columns that a block can finish if it takes only a few, which saves a second launch.
  constexpr int FEW_COLUMNS = 8;
  int64_t loads = ceil_div(lines.length, BLOCK_THREADS / FEW_COLUMNS);
  bool takes_few = !plan.whole && lines.starts.count * lines.length <= 1 << 19 &&
                   loads <= LOADS_WORTH_A_LAUNCH && loads >= FEW_COLUMNS;
  bool column_packs = are_columns(lines) && is_large && !takes_few && !pairs &&
                      can_fold_column_packs(fold, size) && columns_form_packs(lines, size);
  // The more a fold's merge costs, the fewer threads and blocks should share a line.
  bool merges_cheaply = fold == FOLD_SUM || fold == FOLD_EXTREME || fold == FOLD_SQUARES;
  Limits limits;
  limits.fewest_in_row = fold == FOLD_MOMENTS || !packed ? 2 : 4;
  limits.fewest_columns = takes_few ? FEW_COLUMNS : is_large && !column_packs ? 2 * WARP : WARP;
  limits.plenty = PLENTY_OF_THREADS * (merges_cheaply && !are_columns(lines) ? 2 : 1) / 3;
  if (!are_columns(lines) && is_large)
    limits.fewest_threads = BLOCK_THREADS / 2; // they share out more evenly
  // Starting and merging cost a thread as much as dozens of elements do.
  constexpr int64_t ELEMENTS_FOR_A_BLOCK = 128 * BLOCK_THREADS;
  bool is_narrow =
      size < sizeof(float) && !packed && !column_packs; // and needs more loads in flight
  int64_t blocks = std::clamp(lines.starts.count * lines.length / ELEMENTS_FOR_A_BLOCK,
                              PLENTY_OF_BLOCKS / (is_narrow ? 2 : 4), PLENTY_OF_BLOCKS);
  LaunchConfig config =
      form_folding_groups(lines, size, packed, column_packs ? COLUMNS_PER_THREAD : 1, limits);
  cut(config, lines, lanes_of(config, size), blocks / count_blocks(config, lines),
      LOADS_WORTH_A_LAUNCH);
  return config;
}

LaunchConfig divide_merge(int64_t results, int64_t partials) {
  return form_groups(results, ceil_div(partials, 4), false);
}

LaunchConfig divide_scan(const ScanPlan &plan) {
  constexpr int64_t SHORTEST_CHAINED = 1 << 14, MOST_PARTS = 65535;
  const Lines &lines = plan.lines;
  int tile = BLOCK_THREADS *
             chained_run(dtype_is_float(plan.dtype) ? dtype_size(plan.dtype) : sizeof(int64_t));
  if (int64_t tiles = ceil_div(lines.length, tile);
      !are_columns(lines) && lines.length >= SHORTEST_CHAINED && tiles <= MOST_PARTS) {
    LaunchConfig config = {BLOCK_THREADS, 1, false, false, 1, static_cast<int>(tiles), tile};
    config.chained = true;
    return config;
  }
  size_t size = dtype_size(plan.dtype);
  bool is_aligned = are_aligned(lines, size, SCAN_RUN), is_long = lines.length >= WARP * SCAN_RUN;
  // A run of 64-bit results is too long for one access, and other runs may be out of step.
  bool exchanges = !are_columns(lines) && lines.length > 2 * SCAN_RUN &&
                   (!dtype_is_float(plan.dtype) || size == 8 || lines.step[LINE_INPUT] != 1 ||
                    !(is_aligned || (is_long && are_aligned_alike(lines, size))));
  bool shifts = !exchanges && lines.step[LINE_INPUT] == 1 && is_long && !is_aligned;
  int slack = shifts ? SCAN_RUN - 1 : 0;
  Limits limits;
  if (!are_columns(lines)) limits.plenty = PLENTY_OF_THREADS / 2;
  LaunchConfig config = form_groups(lines.starts.count, ceil_div(lines.length + slack, SCAN_RUN),
                                    are_columns(lines), limits);
  config.slack = slack;
  config.exchanges = exchanges;
  // Rounds of a scan wait for each other, so each counts as several loads.
  cut_for_two_passes(config, lines, 1);
  return config;
}

LaunchConfig divide_softmax(const SoftmaxPlan &plan) {
  const Lines &lines = plan.lines;
  size_t size = dtype_size(plan.dtype);
  bool rows = lines.step[LINE_INPUT] == 1 && lines.step[LINE_RESULT] == 1;
  if (rows) {
    LaunchConfig holding = form_holding_groups(lines, size);
    if (holding.held > 0) return holding;
  }
  LaunchConfig config = form_folding_groups(lines, size, rows, 1);
  if (rows && lines.starts.count < ENOUGH_BLOCKS / 3) {
    cut_for_two_passes(config, lines, lanes_of(config, size), LOADS_WORTH_A_LAUNCH / 4);
    if (config.parts > 1) return config;
  }
  // The fewer rows are in progress, the more of each is still cached for its second reading.
  if (!config.columns) config = form_folding_groups(lines, size, rows, 1, {MAX_BLOCK_THREADS});
  cut_for_two_passes(config, lines, lanes_of(config, size));
  return config;
}

LaunchConfig divide_alike(const LaunchConfig &config, const Lines &lines, Dtype dtype) {
  size_t size = dtype_size(dtype);
  LaunchConfig alike = form_folding_groups(lines, size, are_packed(lines, size), 1);
  alike.parts = config.parts;
  alike.span = config.span;
  return alike;
}
