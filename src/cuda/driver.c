#include "cuda/driver.h"

#include "core/base/library.h"

Driver driver;

#define SYMBOL(name) {#name, &driver.name},
static const Symbol symbols[] = {DRIVER_FUNCTIONS(SYMBOL){NULL}};
static Library library = {"libcuda.so.1", "gpu.doctor() says what is wrong with the driver",
                          symbols};

Status driver_load(void) { return library_load(&library); }
