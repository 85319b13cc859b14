// A file holds a hash of the code, the key, and the code. It is replaced in one step, so processes
// need no lock, and one that is killed leaves nothing half written.
#include "cuda/jit/cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/io/file.h"
#include "core/plans/checksum.h"

// Keys share this many names, which bounds the folder.
enum { MOST_FILES = 1 << 14, LARGEST_FILE = 16 << 20 };

uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) hash = checksum_mix(hash, (unsigned char)bytes[i]);
  return hash;
}

// Code is run from this folder, so nobody else may be able to write to it.
static bool find_file(char path[PATH_MAX], const char *key) {
  const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  bool is_given = cache && cache[0] == '/';
  if (!is_given && !(home && home[0] == '/')) return false;
  int length = snprintf(path, PATH_MAX, "%s%s", is_given ? cache : home, is_given ? "" : "/.cache");
  if (length > PATH_MAX - 64) return false;
  mkdir(path, S_IRWXU);
  length += sprintf(path + length, "/lua-gpu");
  mkdir(path, S_IRWXU);
  struct stat folder;
  if (stat(path, &folder) != 0 || folder.st_uid != geteuid() ||
      folder.st_mode & (S_IWGRP | S_IWOTH))
    return false;
  sprintf(path + length, "/%04x.kernel", (unsigned)(hash_bytes(0, key, strlen(key)) % MOST_FILES));
  return true;
}

#define OWNED_FILE __attribute__((cleanup(file_close))) File

bool cache_load(const char *key, Binary *binary) {
  char path[PATH_MAX];
  OWNED_FILE file = {0};
  uint64_t hash = 0;
  size_t key_bytes = strlen(key) + 1;
  if (!find_file(path, key) || file_open(&file, path) != STATUS_OK || file.size > LARGEST_FILE ||
      (size_t)file.size <= sizeof hash + key_bytes)
    return false;
  size_t size = file.size - sizeof hash - key_bytes;
  char *bytes = malloc(key_bytes + size);
  bool is_sound = bytes && file_read(&file, &hash, sizeof hash) == STATUS_OK &&
                  file_read(&file, bytes, key_bytes + size) == STATUS_OK &&
                  memcmp(bytes, key, key_bytes) == 0 &&
                  hash_bytes(0, bytes + key_bytes, size) == hash;
  if (is_sound)
    *binary = (Binary){memmove(bytes, bytes + key_bytes, size), size};
  else
    free(bytes);
  return is_sound;
}

void cache_store(const char *key, const Binary *binary) {
  char path[PATH_MAX];
  OWNED_FILE file = {0};
  uint64_t hash = hash_bytes(0, binary->image, binary->size);
  if (find_file(path, key) && file_create(&file, path) == STATUS_OK &&
      file_write(&file, &hash, sizeof hash) == STATUS_OK &&
      file_write(&file, key, strlen(key) + 1) == STATUS_OK &&
      file_write(&file, binary->image, binary->size) == STATUS_OK)
    file_commit(&file);
}
