#include "core/io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/base/text.h"

enum { MAX_LINKS = 40, MAX_ACL_BYTES = 65536 };

static Status system_failure(const char *action) {
  return FAIL(STATUS_FAILED, "cannot %s: %s", action, strerror(errno));
}

// The length of the path up to and including its last slash.
static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path) + 1 : 0;
}

// `result` may be `path` itself.
static Status path_beside(char result[PATH_MAX], const char *path, const char *name) {
  size_t kept = name[0] == '/' ? 0 : folder_length(path), added = strlen(name) + 1;
  if (kept + added > PATH_MAX) return INVALID("the path is too long");
  memmove(result, path, kept);
  memcpy(result + kept, name, added);
  return STATUS_OK;
}

static Status opening_failure(const char *path, const char *action) {
  if (errno != ENOENT) return system_failure(action);
  char folder[PATH_MAX];
  TRY(path_beside(folder, path, "."));
  if (access(folder, F_OK) == 0) return INVALID("there is no such file");
  return INVALID("the folder %.*s does not exist%s", folder_length(path), path,
                 path[0] == '~' ? ". Only a shell expands ~; use os.getenv(\"HOME\")" : "");
}

static Status check_regular(const struct stat *facts) {
  if (S_ISREG(facts->st_mode)) return STATUS_OK;
  return INVALID("this is a %s, not a file",
                 S_ISDIR(facts->st_mode) ? "folder" : "pipe, socket or device");
}

static Status adopt(File *file, int descriptor, const char *mode, struct stat *facts) {
  file->stream = fdopen(descriptor, mode);
  if (!file->stream) close(descriptor);
  return file->stream && fstat(descriptor, facts) == 0 ? STATUS_OK : system_failure("open it");
}

Status file_open(File *file, const char *path) {
  // Without O_NONBLOCK, a pipe that nobody writes to would never open.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (descriptor < 0) return opening_failure(path, "open it");
  struct stat facts;
  TRY(adopt(file, descriptor, "r", &facts));
  file->size = facts.st_size;
  return check_regular(&facts);
}

// Unlike realpath, this reaches a file that does not exist yet.
static Status follow_links(char target[PATH_MAX], const char *path) {
  TRY(path_beside(target, "", path));
  for (int followed = 0; followed < MAX_LINKS; followed++) {
    char link[PATH_MAX];
    ssize_t length = readlink(target, link, sizeof link - 1);
    if (length < 0) return STATUS_OK;
    link[length] = '\0';
    TRY(path_beside(target, target, link));
  }
  return INVALID("its symbolic links form a loop");
}

// A rename would replace anything, so refuse what an ordinary write could not change.
static Status check_replaceable(const char *path) {
  struct stat facts;
  if (stat(path, &facts) != 0) return errno == ENOENT ? STATUS_OK : system_failure("create it");
  TRY(check_regular(&facts));
  return eaccess(path, W_OK) == 0 ? STATUS_OK : system_failure("replace it");
}

static Status choose_temporary(char name[PATH_MAX], const char *target) {
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof unique, 0) < 0) return system_failure("name a temporary file");
  return path_beside(name, target, format_text(".gpu-save-%016" PRIx64, unique).text);
}

Status file_create(File *file, const char *path) {
  Replacement *replacement = &file->replacement;
  TRY(check_replaceable(path));
  TRY(follow_links(replacement->target, path));
  char name[PATH_MAX];
  TRY(path_beside(name, replacement->target, "."));
  // A file with no name vanishes with a killed process. Naming it later takes /proc, and some file
  // systems, NFS among them, have no such files.
  int descriptor =
      access("/proc/self/fd", X_OK) == 0 ? open(name, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
  if (descriptor < 0) {
    TRY(choose_temporary(name, replacement->target));
    descriptor = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0) return opening_failure(replacement->target, "create a file in its folder");
    memcpy(replacement->temporary, name, sizeof name);
  }
  struct stat facts;
  TRY(adopt(file, descriptor, "w", &facts));
  replacement->fresh_mode = facts.st_mode & ACCESSPERMS;
  fchmod(descriptor, S_IRUSR | S_IWUSR);
  return STATUS_OK;
}

// With an access list, a mode's group bits are only its mask: the two must travel together.
static void copy_access_list(int descriptor, const char *from) {
  static const char attribute[] = "system.posix_acl_access";
  char list[MAX_ACL_BYTES];
  ssize_t length = getxattr(from, attribute, list, sizeof list);
  if (length > 0)
    fsetxattr(descriptor, attribute, list, length, 0);
  else
    fremovexattr(descriptor, attribute);
}

// Not every file system has owners and modes. What fails here leaves the file private.
static void set_permissions(int descriptor, const Replacement *replacement) {
  struct stat old;
  mode_t mode = replacement->fresh_mode;
  if (stat(replacement->target, &old) == 0) {
    mode = old.st_mode & ACCESSPERMS;
    bool same_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                      fchown(descriptor, (uid_t)-1, old.st_gid) == 0;
    if (!same_group) mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
    copy_access_list(descriptor, replacement->target);
  }
  fchmod(descriptor, mode);
}

static Status give_name(int descriptor, Replacement *replacement) {
  char name[PATH_MAX];
  TRY(choose_temporary(name, replacement->target));
  Text nameless = format_text("/proc/self/fd/%d", descriptor);
  if (linkat(AT_FDCWD, nameless.text, AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0)
    return system_failure("create a file in its folder");
  memcpy(replacement->temporary, name, sizeof name);
  return STATUS_OK;
}

// The save has happened by now, so a folder that cannot be synchronised is no failure.
static void synchronize_folder(const char *path) {
  char folder[PATH_MAX];
  if (path_beside(folder, path, ".") != STATUS_OK) return;
  int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

Status file_commit(File *file) {
  Replacement *replacement = &file->replacement;
  int descriptor = fileno(file->stream);
  if (file->zip.archive) TRY(zip_finish(&file->zip));
  if (fflush(file->stream) != 0) return system_failure("write");
  set_permissions(descriptor, replacement);
  if (fsync(descriptor) != 0 && errno != EINVAL) return system_failure("write");
  if (!replacement->temporary[0]) TRY(give_name(descriptor, replacement));
  // Some network file systems report a full disk only on closing.
  int closed = fclose(file->stream);
  file->stream = NULL;
  if (closed != 0) return system_failure("write");
  if (rename(replacement->temporary, replacement->target) != 0) return system_failure("replace it");
  replacement->temporary[0] = '\0';
  synchronize_folder(replacement->target);
  return STATUS_OK;
}

void file_close(File *file) {
  zip_close(&file->zip);
  if (file->stream) fclose(file->stream);
  file->stream = NULL;
  if (file->replacement.temporary[0]) unlink(file->replacement.temporary);
  file->replacement.temporary[0] = '\0';
}

int64_t file_position(const File *file) {
  return file->zip.archive ? file->zip.position : ftello(file->stream);
}

int64_t file_remaining(const File *file) {
  return (file->zip.archive ? file->zip.size : file->size) - file_position(file);
}

Status file_seek(File *file, int64_t position) {
  if (ftello(file->stream) == position) return STATUS_OK; // seeking would empty the buffer
  return fseeko(file->stream, position, SEEK_SET) == 0 ? STATUS_OK : system_failure("seek");
}

Status file_read(File *file, void *target, size_t bytes) {
  if (file->zip.archive) return zip_read(&file->zip, target, bytes);
  if (fread(target, 1, bytes, file->stream) == bytes) return STATUS_OK;
  if (ferror(file->stream)) return system_failure("read");
  return INVALID("the file is truncated: it ends after %" PRId64 " bytes",
                 (int64_t)ftello(file->stream));
}

Status file_write(File *file, const void *source, size_t bytes) {
  if (file->zip.archive) return zip_write(&file->zip, source, bytes);
  return fwrite(source, 1, bytes, file->stream) == bytes ? STATUS_OK : system_failure("write");
}
