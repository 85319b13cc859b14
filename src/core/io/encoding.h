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
  // Both work in place, and are NULL for a dtype.
  Status (*widen)(void *elements, int64_t count);
  bool (*narrow)(void *elements, int64_t count); // false if a value would change
} Encoding;

const Encoding *encoding_named(const char *name); // NULL if there is none

// Fills `elements` with `count` values of the encoding's dtype.
Status read_elements(File *file, const Encoding *encoding, Form form, void *elements,
                     int64_t count);
// Writes them, as bytes or as one line of text, and may overwrite `elements`.
Status write_elements(File *file, const Encoding *encoding, Form form, void *elements,
                      int64_t count);
