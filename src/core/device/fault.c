#include "core/device/fault.h"

#include <inttypes.h>

#include "core/base/dtype.h"

static Text of_matrix(Fault fault, const char *trouble) {
  return fault.index ? format_text("matrix %" PRId64 " of the batch %s", fault.index, trouble)
                     : format_text("the matrix %s", trouble);
}

Text fault_text(Fault fault) {
  switch (fault.raised) {
  case FAULT_DIVISION:
    return format_text("an integer was divided by 0. Replace the zeros, or use a floating dtype");
  case FAULT_WEIGHTS:
    return format_text("each row's weights must be finite and not negative, with at least %" PRId64
                       " above 0; row %" PRId64 "'s are not",
                       fault.size, fault.index);
  case FAULT_COUNT:
    return format_text("%s cannot hold a count of %" PRId64 ". Give histc an int64 result in front",
                       dtype_name((Dtype)fault.size), fault.index);
  case FAULT_CLASS:
    return format_text("class %" PRId64 " is out of range: there are %" PRId64 ", numbered from 1",
                       fault.index, fault.size);
  case FAULT_CHANCE:
    return format_text("binary cross-entropy's targets must be from 0 to 1, but number %" PRId64
                       " is not. For the classes 1 and 2, subtract 1",
                       fault.index);
  case FAULT_BOUNDS: return format_text("clamp's lower bound is above its upper bound");
  case FAULT_MARKS:
    return format_text("the mask marks %" PRId64 " elements, but the source has %s%" PRId64 "%s",
                       fault.index, fault.size < fault.index ? "only " : "", fault.size,
                       fault.size < fault.index
                           ? ""
                           : ". For its elements in the same places write source[mask]; for its "
                             "first n, source:flatten():narrow(1, 1, n)");
  case FAULT_SINGULAR:
    return of_matrix(fault, "is singular, or within rounding of it. Use linalg.lstsq, or float64");
  case FAULT_INDEFINITE:
    return of_matrix(fault, "is not positive definite, as linalg.cholesky needs. If rounding made "
                            "it so, add a little to its diagonal");
  case FAULT_UNCONVERGED:
    return of_matrix(fault, "has eigenvalues or singular values that did not converge");
  case FAULT_NOT_FINITE:
    return of_matrix(fault, "holds a NaN or an infinity, or its factors overflow");
  default:
    return format_text("index %" PRId64 " is out of range (1 to %" PRId64 ")", fault.index,
                       fault.size);
  }
}
