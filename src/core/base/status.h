// How the core and the backends report failure. They never raise: a Lua error is a longjmp.
#pragma once

typedef enum {
  STATUS_OK,
  STATUS_INVALID,       // the caller's input is wrong
  STATUS_OUT_OF_MEMORY, // worth another try after a collection, so nothing may have changed yet
  STATUS_UNAVAILABLE,   // no such device, driver or library
  STATUS_FAILED,        // the device or a library failed
  STATUS_INTERRUPTED,
  STATUS_DECLINED, // a backend has no kernel for this plan; nothing has run, and there is no
                   // message
} Status;

enum { MESSAGE_SIZE = 2048 };

// Sets this thread's message. The arguments may include the message that it replaces.
void set_failure_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *failure_message(void);

#define FAIL(status, ...) (set_failure_message(__VA_ARGS__), (status))
#define INVALID(...) FAIL(STATUS_INVALID, __VA_ARGS__)
#define NO_HOST_MEMORY() FAIL(STATUS_OUT_OF_MEMORY, "out of host memory")

// For a failure after something has changed, when another try would do that again.
static inline Status final_status(Status status) {
  return status == STATUS_OUT_OF_MEMORY ? STATUS_FAILED : status;
}

#define TRY(call)                         \
  do {                                    \
    Status tried = (call);                \
    if (tried != STATUS_OK) return tried; \
  } while (0)
