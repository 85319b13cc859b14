#include "core/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_SIZE];

void set_failure_message(const char *format, ...) {
  char next[MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(next, sizeof next, format, arguments);
  va_end(arguments);
  memcpy(message, next, strlen(next) + 1);
}

const char *failure_message(void) { return message; }
