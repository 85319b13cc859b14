// One pass of a reduction over some lines, shared among the cores in parts that depend only on the
// shape.
#pragma once

#include "core/plans/reduce.h"
#include "cpu/lanes.h"

// The bundles that give `results` values: one for each line of a single bundle, or one for all.
typedef struct {
  const ReducePlan *plan;
  const Bundling *bundling;
  int64_t first, bundles;
  int results;
  int64_t each; // elements in one result
} Subject;

// What is folded. All but the first are for floats, and magnitudes are of x - y where there are
// pairs.
typedef enum {
  TERMS_ELEMENTS,
  TERMS_MAGNITUDES,
  TERMS_POWERS,       // of magnitudes over the pivot
  TERMS_EXPONENTIALS, // of the elements less the pivot
} Terms;

// With fewer bundles than this, each pass is shared; otherwise the bundles are.
enum { MANY_BUNDLES = 8 };

// Takes each result's pivot from its lane, and leaves its values there.
void run_pass(const Subject *subject, Pass pass, Terms terms, Lanes *lanes);
