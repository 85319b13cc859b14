#include "core/distributed/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ELSEWHERE                                                                              \
  "The ranks meet in %s; if they cannot all use it, give init a 'folder' that they share, or " \
  "set NCCL_COMM_ID to a host:port of rank 1"

static const double PAUSE = 5e-3;

typedef struct {
  Session *session;
  const Membership *membership;
  const char *folder;
  double deadline;
  GroupId *id;
} Rendezvous;

typedef struct {
  char text[PATH_MAX];
} Path;

static Path path_of(const Rendezvous *rendezvous, int rank) {
  Path path;
  snprintf(path.text, sizeof path.text, "%s/.lua-gpu-%u-%016" PRIx64 "-%d", rendezvous->folder,
           geteuid(), rendezvous->membership->job, rank + 1);
  return path;
}

static Status file_failure(const Rendezvous *rendezvous, const char *doing, int rank) {
  const char *cause = strerror(errno);
  return FAIL(STATUS_FAILED, "cannot %s %s: %s. " ELSEWHERE, doing, path_of(rendezvous, rank).text,
              cause, rendezvous->folder);
}

// Returns -1 unless the file is this user's alone. Opening afresh also gets past NFS's cache.
static int open_private(const Rendezvous *rendezvous, int rank, off_t *size) {
  int file = open(path_of(rendezvous, rank).text, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  struct stat facts;
  if (file < 0) return -1;
  if (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid() &&
      facts.st_nlink == 1 && !(facts.st_mode & (S_IRWXG | S_IRWXO))) {
    *size = facts.st_size;
    return file;
  }
  close(file);
  return -1;
}

// Renaming replaces a stale file with no moment between in which rank 0 would find none.
static Status announce(const Rendezvous *rendezvous, int rank) {
  Path path = path_of(rendezvous, rank);
  char draft[sizeof path + 8];
  snprintf(draft, sizeof draft, "%s.XXXXXX", path.text);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return file_failure(rendezvous, "create", rank);
  close(file);
  if (rename(draft, path.text) == 0) return STATUS_OK;
  Status status = file_failure(rendezvous, "replace", rank);
  unlink(draft);
  return status;
}

static Status receive_id(const Rendezvous *rendezvous, int rank) {
  while (monotonic_seconds() < rendezvous->deadline) {
    off_t size = 0;
    int file = open_private(rendezvous, rank, &size);
    bool received = file >= 0 && read(file, rendezvous->id, sizeof(GroupId)) == sizeof(GroupId);
    if (file >= 0) close(file);
    if (received) return STATUS_OK;
    TRY(session_sleep(rendezvous->session, PAUSE));
  }
  return FAIL(STATUS_FAILED, "rank 1 of %d did not arrive within %s seconds. " ELSEWHERE,
              rendezvous->membership->size, number_text(rendezvous->membership->timeout).text,
              rendezvous->folder);
}

typedef enum { ABSENT, ANSWERED, ARRIVED } Attendance;

// A stale file is answered too, but nobody removes it.
static Status attend_to(const Rendezvous *rendezvous, int rank, Attendance *attendance) {
  off_t size = 0;
  int file = open_private(rendezvous, rank, &size);
  if (file < 0) {
    if (*attendance == ANSWERED && errno == ENOENT) *attendance = ARRIVED;
    return STATUS_OK;
  }
  bool written = size > 0 || write(file, rendezvous->id, sizeof(GroupId)) == sizeof(GroupId);
  if (close(file) != 0 && errno != ESTALE) written = false;
  if (size == 0) *attendance = ANSWERED;
  return written ? STATUS_OK : file_failure(rendezvous, "write", rank);
}

static Status report_absent(const Rendezvous *rendezvous, const Attendance *ranks, int absent) {
  enum { NAMED = 8 };
  const Membership *membership = rendezvous->membership;
  Text list = {""};
  for (int rank = 1, named = 0; rank < membership->size && named < NAMED; rank++)
    if (ranks[rank] != ARRIVED)
      list = format_text("%s%s%d", list.text, named++ ? ", " : "", rank + 1);
  return FAIL(STATUS_FAILED, "rank%s %s%s of %d did not arrive within %s seconds. " ELSEWHERE,
              absent > 1 ? "s" : "", list.text, absent > NAMED ? " and more" : "", membership->size,
              number_text(membership->timeout).text, rendezvous->folder);
}

static Status hand_out_id(const Rendezvous *rendezvous, Attendance *ranks) {
  for (;;) {
    // A change of its own makes an NFS client forget which names it found missing.
    TRY(announce(rendezvous, 0));
    int absent = 0;
    for (int rank = 1; rank < rendezvous->membership->size; rank++) {
      if (ranks[rank] != ARRIVED) TRY(attend_to(rendezvous, rank, &ranks[rank]));
      absent += ranks[rank] != ARRIVED;
    }
    if (absent == 0) return STATUS_OK;
    if (monotonic_seconds() >= rendezvous->deadline)
      return report_absent(rendezvous, ranks, absent);
    TRY(session_sleep(rendezvous->session, 4 * PAUSE));
  }
}

static Status preside(const Rendezvous *rendezvous) {
  Attendance *ranks = calloc(rendezvous->membership->size, sizeof *ranks);
  if (!ranks) return NO_HOST_MEMORY();
  Status status = hand_out_id(rendezvous, ranks);
  for (int rank = 1; rank < rendezvous->membership->size; rank++)
    if (ranks[rank] == ANSWERED) unlink(path_of(rendezvous, rank).text);
  free(ranks);
  return status;
}

Status rendezvous_exchange_id(Session *session, const Membership *membership, const char *folder,
                              double deadline, GroupId *id) {
  if (strlen(folder) > PATH_MAX / 2)
    return INVALID("the folder's name is longer than %d bytes", PATH_MAX / 2);
  Rendezvous rendezvous = {session, membership, folder, deadline, id};
  int rank = membership->rank;
  TRY(announce(&rendezvous, rank));
  Status status = rank == 0 ? preside(&rendezvous) : receive_id(&rendezvous, rank);
  unlink(path_of(&rendezvous, rank).text);
  return status;
}
