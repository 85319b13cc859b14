// The epilogue with a plan's elementwise step after it.
#pragma once

#include "kernels/map/formula.cuh"
#include "kernels/matmul/epilogue.cuh"
#include "kernels/matmul/hints.cuh"

// Entries of one column of c: `count` of them, `gap` rows apart.
struct EntryRun {
  int matrix, row, column, gap, count;
};

template <typename Result> struct Step {
  MapOp op;
  Strided<Result> result, other;
  bool keeps_product;

  static Step of(const MatmulPlan &plan) {
    const MatmulStep &step = plan.step;
    return {step.op, Strided<Result>::of(step.result), Strided<Result>::of(step.other),
            step.result.data != plan.c.data};
  }
  Step transposed() const { return {op, result.transposed(), other.transposed(), keeps_product}; }

  __host__ __device__ bool exists() const { return result.data; }

  template <int Count> __device__ void apply(float (&values)[Count], const float *others) const {
#define STEP_CASE(name)                                               \
  case MAP_##name:                                                    \
    _Pragma("unroll") for (int i = 0; i < Count; i++) values[i] =     \
        Formula<MAP_##name>::apply(values[i], others[i], 0.0F, 1.0F); \
    break;
    switch (op) {
      MATMUL_STEPS(STEP_CASE)
    default: __builtin_unreachable();
    }
#undef STEP_CASE
  }
};

// Finishes a run of at most `Count` entries. `fetch` starts the loads of their other inputs.
template <typename Result, int Count> struct Finisher {
  const Epilogue<Result> &epilogue;
  const Step<Result> &step;
  EntryRun run;
  Word<Result> added[Count] = {}, others[Count] = {};

  __device__ Finisher(const Epilogue<Result> &epilogue_, const Step<Result> &step_, EntryRun run_)
      : epilogue(epilogue_), step(step_), run(run_) {}

  __device__ void fetch() {
    if (epilogue.beta != 0)
      for_each(epilogue.addend, [&](int i, const Result *entry) { added[i] = load_word(entry); });
    if (step.other.data)
      for_each(step.other, [&](int i, const Result *entry) { others[i] = load_word(entry); });
  }

  __device__ void finish(float (&sums)[Count]) {
    pin(added), pin(others); // or the compiler converts each at once, and so waits for its load
    auto store = [&](int i, Result *entry) { *entry = static_cast<Result>(sums[i]); };
#pragma unroll
    for (int i = 0; i < Count; i++) sums[i] = epilogue.combine(sums[i], value_of<Result>(added[i]));
    if (step.keeps_product) for_each(epilogue.c, store);
    if (!step.exists()) return;
    float other_values[Count];
#pragma unroll
    for (int i = 0; i < Count; i++) {
      sums[i] = static_cast<float>(static_cast<Result>(sums[i]));
      other_values[i] = value_of<Result>(others[i]);
    }
    step.apply(sums, other_values);
    for_each(step.result, store);
  }

private:
  template <typename Element, typename Use>
  __device__ void for_each(const Strided<Element> &matrix, Use use) const {
    Element *entry = &matrix(run.matrix, run.row, run.column);
#pragma unroll
    for (int i = 0; i < Count; i++, entry += run.gap * matrix.row_stride)
      if (i < run.count) use(i, entry);
  }
};
