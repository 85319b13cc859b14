#include "core/io/zip.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/library.h"
#include "core/io/locale.h"

typedef struct archive Archive;
typedef struct archive_entry Entry;

enum { ARCHIVE_OK = 0, ARCHIVE_EOF = 1 }; // as in archive.h
enum { BLOCK_BYTES = 1 << 16 };

// X(result, the name after archive_, parameters)
#define FUNCTIONS(X)                                      \
  X(Archive *, read_new, void)                            \
  X(int, read_support_format_zip_seekable, Archive *)     \
  X(int, read_open_fd, Archive *, int, size_t)            \
  X(int, read_next_header, Archive *, Entry **)           \
  X(ssize_t, read_data, Archive *, void *, size_t)        \
  X(Archive *, write_new, void)                           \
  X(int, write_set_format_zip, Archive *)                 \
  X(int, write_zip_set_compression_store, Archive *)      \
  X(int, write_zip_set_compression_deflate, Archive *)    \
  X(int, write_set_bytes_per_block, Archive *, int)       \
  X(int, write_open_FILE, Archive *, FILE *)              \
  X(int, write_header, Archive *, Entry *)                \
  X(ssize_t, write_data, Archive *, const void *, size_t) \
  X(int, write_close, Archive *)                          \
  X(int, free, Archive *)                                 \
  X(int, errno, Archive *)                                \
  X(const char *, error_string, Archive *)                \
  X(int64_t, filter_bytes, Archive *, int)                \
  X(const char *, format_name, Archive *)                 \
  X(Entry *, entry_new, void)                             \
  X(void, entry_free, Entry *)                            \
  X(const char *, entry_pathname, Entry *)                \
  X(int64_t, entry_size, Entry *)                         \
  X(void, entry_set_pathname, Entry *, const char *)      \
  X(void, entry_set_size, Entry *, int64_t)               \
  X(void, entry_set_mode, Entry *, mode_t)

#define DECLARE(Result, name, ...) static Result (*archive_##name)(__VA_ARGS__);
#define SYMBOL(Result, name, ...) {"archive_" #name, &archive_##name},
FUNCTIONS(DECLARE)

static Library libarchive = {"libarchive.so.13",
                             ".npz files need libarchive (Debian and Ubuntu: libarchive13)",
                             (const Symbol[]){FUNCTIONS(SYMBOL){NULL}}};

// libarchive gives and takes names in the locale's character set.
#define NAMES_IN_UTF8 USE_LOCALE("C.UTF-8")

static Status failure(const Zip *zip, const char *action) {
  const char *cause = archive_error_string(zip->archive);
  int number = archive_errno(zip->archive);
  // Its own errors have these numbers. Its words for the system's say too little.
  if (number > 0 && number != EILSEQ && number != EINVAL) cause = strerror(number);
  if (!cause) cause = "it is truncated or damaged";
  return FAIL(STATUS_FAILED, "cannot %s: %.*s", action, (int)strcspn(cause, "\n"), cause);
}

void zip_close(Zip *zip) {
  if (zip->archive) archive_free(zip->archive);
  free(zip->header);
  *zip = (Zip){0};
}

Status zip_open(Zip *zip, FILE *stream) {
  TRY(library_load(&libarchive));
  zip_close(zip);
  zip->archive = archive_read_new();
  if (!zip->archive) return NO_HOST_MEMORY();
  zip->descriptor = fileno(stream);
  lseek(zip->descriptor, 0, SEEK_SET);
  // Only the directory at the end has every size, and shows that no member is missing.
  if (archive_read_support_format_zip_seekable(zip->archive) != ARCHIVE_OK)
    return failure(zip, "unzip it");
  if (archive_read_open_fd(zip->archive, zip->descriptor, BLOCK_BYTES) == ARCHIVE_OK)
    return STATUS_OK;
  return archive_errno(zip->archive) == EILSEQ
             ? INVALID(
                   "the file is truncated, or no zip archive: it lacks the directory at the end")
             : failure(zip, "unzip it");
}

static int number_at(const char *bytes) { return (uint8_t)bytes[0] | (uint8_t)bytes[1] << 8; }

// libarchive composes the accents of a UTF-8 name, which to NumPy makes another name. The true one
// is in the header that ends where the member's data starts.
static Status restore_name(Zip *zip, const char **name) {
  enum { FLAGS = 6, NAME_LENGTH = 26, EXTRA_LENGTH = 28, NAME = 30, IS_UTF8 = 1 << 11 };
  int64_t end = archive_filter_bytes(zip->archive, 0), length = 3 * (int64_t)strlen(*name) + 1024;
  if (length > end) length = end;
  free(zip->header);
  zip->header = malloc(length + 1);
  if (!zip->header) return NO_HOST_MEMORY();
  if (pread(zip->descriptor, zip->header, length, end - length) != length)
    return FAIL(STATUS_FAILED, "cannot read the name of a member");
  for (int64_t start = length - NAME; start >= 0; start--) {
    char *header = zip->header + start;
    int name_end = NAME + number_at(header + NAME_LENGTH);
    if (memcmp(header, "PK\3\4", 4) == 0 && number_at(header + FLAGS) & IS_UTF8 &&
        start + name_end + number_at(header + EXTRA_LENGTH) == length) {
      header[name_end] = '\0';
      *name = header + NAME;
      break;
    }
  }
  return STATUS_OK;
}

Status zip_next(Zip *zip, ZipMember *member) {
  NAMES_IN_UTF8;
  Entry *entry = NULL;
  *member = (ZipMember){0};
  zip->position = zip->size = 0;
  int outcome = archive_read_next_header(zip->archive, &entry);
  if (outcome == ARCHIVE_EOF) return STATUS_OK;
  if (outcome != ARCHIVE_OK || !archive_entry_pathname(entry)) return failure(zip, "unzip it");
  member->name = archive_entry_pathname(entry);
  member->compressed = !strstr(archive_format_name(zip->archive), "uncompressed");
  zip->size = archive_entry_size(entry);
  return restore_name(zip, &member->name);
}

Status zip_read(Zip *zip, void *target, size_t bytes) {
  ssize_t count = archive_read_data(zip->archive, target, bytes);
  if (count < 0) return failure(zip, "unzip it");
  zip->position += count;
  if ((size_t)count < bytes || zip->position > zip->size)
    return INVALID("the file is damaged: this member has another size than it claims");
  char beyond = 0;
  if (zip->position < zip->size || archive_read_data(zip->archive, &beyond, 1) == 0)
    return STATUS_OK;
  return failure(zip, "unzip it");
}

Status zip_create(Zip *zip, FILE *stream, bool compress) {
  TRY(library_load(&libarchive));
  zip_close(zip);
  Archive *archive = zip->archive = archive_write_new();
  if (!archive) return NO_HOST_MEMORY();
  int (*set_compression)(Archive *) = compress ? archive_write_zip_set_compression_deflate
                                               : archive_write_zip_set_compression_store;
  // Blocks are for tapes, and would pad the end.
  bool opened = archive_write_set_format_zip(archive) == ARCHIVE_OK &&
                set_compression(archive) == ARCHIVE_OK &&
                archive_write_set_bytes_per_block(archive, 0) == ARCHIVE_OK &&
                archive_write_open_FILE(archive, stream) == ARCHIVE_OK;
  return opened ? STATUS_OK : failure(zip, "write");
}

Status zip_add(Zip *zip, const char *name, int64_t size) {
  NAMES_IN_UTF8;
  Entry *entry = archive_entry_new();
  if (!entry) return NO_HOST_MEMORY();
  archive_entry_set_pathname(entry, name);
  archive_entry_set_size(entry, size);
  archive_entry_set_mode(entry, S_IFREG | 0644);
  int outcome = archive_write_header(zip->archive, entry);
  archive_entry_free(entry);
  return outcome == ARCHIVE_OK ? STATUS_OK : failure(zip, "write");
}

Status zip_write(Zip *zip, const void *source, size_t bytes) {
  ssize_t count = archive_write_data(zip->archive, source, bytes);
  return count == (ssize_t)bytes ? STATUS_OK : failure(zip, "write");
}

Status zip_finish(Zip *zip) {
  if (archive_write_close(zip->archive) != ARCHIVE_OK) return failure(zip, "write");
  zip_close(zip);
  return STATUS_OK;
}
