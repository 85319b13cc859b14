// `FREED char *text = malloc(n);` frees it at the end of the enclosing block.
#pragma once

#include <stdlib.h>

static inline void free_variable(void *variable) { free(*(void **)variable); }
#define FREED __attribute__((cleanup(free_variable)))
