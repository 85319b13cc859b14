// A zip archive over an open stream, read or written one member after another, through libarchive.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "core/base/status.h"

typedef struct {
  struct archive *archive; // NULL while closed
  int64_t position, size;  // in the member at hand, unpacked
  int descriptor;          // of an archive being read
  char *header;            // holds the name of the member at hand
} Zip;

typedef struct {
  const char *name; // UTF-8, valid until the next call; NULL after the last member
  bool compressed;
} ZipMember;

// Both start afresh. The Zip needs zip_close even if they fail, and before the stream is closed.
Status zip_open(Zip *zip, FILE *stream);
Status zip_create(Zip *zip, FILE *stream, bool compress);
void zip_close(Zip *zip);

// Steps over what is left of the member at hand.
Status zip_next(Zip *zip, ZipMember *member);
// Reading a member's last byte verifies its checksum.
Status zip_read(Zip *zip, void *target, size_t bytes);

Status zip_add(Zip *zip, const char *name, int64_t size);
Status zip_write(Zip *zip, const void *source, size_t bytes);
// Writes the directory.
Status zip_finish(Zip *zip);
