// An open file: one being read, or the unpublished replacement of one.
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include "core/base/status.h"
#include "core/io/zip.h"

typedef struct {
  char target[PATH_MAX];    // after symbolic links
  char temporary[PATH_MAX]; // empty while the new file has no name
  mode_t fresh_mode;        // what the umask gives a new file
} Replacement;

typedef struct {
  FILE *stream; // NULL once closed
  int64_t size; // of a file being read
  Zip zip;      // while it is open, reads and writes go to its member
  Replacement replacement;
} File;

// Both fill a zeroed File, which needs file_close even if they fail.
Status file_open(File *file, const char *path);
// Nothing shows at `path` until file_commit.
Status file_create(File *file, const char *path);
// Puts the new file in the old one's place, in one step that survives a crash.
Status file_commit(File *file);
// Discards a replacement that was not committed. Closing twice is harmless.
void file_close(File *file);

int64_t file_position(const File *file);
int64_t file_remaining(const File *file);
Status file_seek(File *file, int64_t position);
Status file_read(File *file, void *target, size_t bytes);
Status file_write(File *file, const void *source, size_t bytes);
