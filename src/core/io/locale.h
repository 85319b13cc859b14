// Setting this thread's locale, so that a file does not depend on the one that the host has chosen.
#pragma once

#include <locale.h>

#include "core/base/status.h"

static inline void restore_locale(const locale_t *previous) { freelocale(uselocale(*previous)); }

// Until the end of the block, this thread has the named locale's characters and C's numbers.
#define USE_LOCALE(name)                                                     \
  locale_t chosen = newlocale(LC_CTYPE_MASK, name, (locale_t)0);             \
  if (!chosen) return FAIL(STATUS_FAILED, "cannot use the locale %s", name); \
  __attribute__((cleanup(restore_locale), unused)) const locale_t previous = uselocale(chosen)
