// cuSOLVER, as far as the doctor looks at it. It is too old to have the batched calls, and computes
// nothing.
#include <library_types.h>

#include "machine.h"

EXPORT int cusolverGetProperty(libraryPropertyType which, int *value) {
  *value = which == MAJOR_VERSION ? 12 : which == MINOR_VERSION ? 0 : 4;
  return 0;
}

#define REFUSE(name)                                              \
  EXPORT int cusolverDn##name(void) {                             \
    return VIOLATION(1, "cuSOLVER's " #name " is not simulated"); \
  }
REFUSE(Create)
REFUSE(CreateParams)
REFUSE(SetStream)
REFUSE(Xsyevd_bufferSize)
REFUSE(Xsyevd)
