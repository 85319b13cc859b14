// The ways in which files store numbers, and reading and writing them in host memory.
#pragma once

#include "core/base/dtype.h"
#include "core/io/file.h"

typedef enum { FORM_LITTLE_ENDIAN, FORM_BIG_ENDIAN, FORM_TEXT } Form;

// Every dtype is an encoding. The others widen into a dtype that holds all their values.
typedef struct {
  const char *name;
  size_t bytes;
  Dtype dtype;
  Status (*widen)(void *elements, int64_t count); // in place; NULL for a dtype
} Encoding;

const Encoding *encoding_named(const char *name); // NULL if there is none

// Fills `elements` with `count` values of the encoding's dtype.
Status read_elements(File *file, const Encoding *encoding, Form form, void *elements,
                     int64_t count);
// Writes little-endian bytes, or one line of text.
Status write_elements(File *file, Dtype dtype, Form form, const void *elements, int64_t count);
