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
} Meeting;

typedef struct {
  char text[PATH_MAX];
} Path;

static Path path_of(const Meeting *meeting, int rank) {
  Path path;
  snprintf(path.text, sizeof path.text, "%s/.lua-gpu-%u-%016" PRIx64 "-%d", meeting->folder,
           geteuid(), meeting->membership->job, rank + 1);
  return path;
}

static Status file_failure(const Meeting *meeting, const char *doing, int rank) {
  const char *cause = strerror(errno);
  return FAIL(STATUS_FAILED, "cannot %s %s: %s. " ELSEWHERE, doing, path_of(meeting, rank).text,
              cause, meeting->folder);
}

// Returns -1 unless the file is this user's alone. Opening afresh also gets past NFS's cache.
static int open_private(const Meeting *meeting, int rank, off_t *size) {
  int file = open(path_of(meeting, rank).text, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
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
static Status announce(const Meeting *meeting, int rank) {
  Path path = path_of(meeting, rank);
  char draft[sizeof path + 8];
  snprintf(draft, sizeof draft, "%s.XXXXXX", path.text);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return file_failure(meeting, "create", rank);
  close(file);
  if (rename(draft, path.text) == 0) return STATUS_OK;
  Status status = file_failure(meeting, "replace", rank);
  unlink(draft);
  return status;
}

static Status receive_id(const Meeting *meeting, int rank) {
  while (monotonic_seconds() < meeting->deadline) {
    off_t size = 0;
    int file = open_private(meeting, rank, &size);
    bool received = file >= 0 && read(file, meeting->id, sizeof(GroupId)) == sizeof(GroupId);
    if (file >= 0) close(file);
    if (received) return STATUS_OK;
    TRY(session_sleep(meeting->session, PAUSE));
  }
  return FAIL(STATUS_FAILED, "rank 1 of %d did not arrive within %s seconds. " ELSEWHERE,
              meeting->membership->size, number_text(meeting->membership->timeout).text,
              meeting->folder);
}

typedef enum { ABSENT, ANSWERED, ARRIVED } Attendance;

// A stale file is answered too, but nobody removes it.
static Status attend_to(const Meeting *meeting, int rank, Attendance *attendance) {
  off_t size = 0;
  int file = open_private(meeting, rank, &size);
  if (file < 0) {
    if (*attendance == ANSWERED && errno == ENOENT) *attendance = ARRIVED;
    return STATUS_OK;
  }
  bool written = size > 0 || write(file, meeting->id, sizeof(GroupId)) == sizeof(GroupId);
  if (close(file) != 0 && errno != ESTALE) written = false;
  if (size == 0) *attendance = ANSWERED;
  return written ? STATUS_OK : file_failure(meeting, "write", rank);
}

static Status report_absent(const Meeting *meeting, const Attendance *ranks, int absent) {
  enum { NAMED = 8 };
  const Membership *membership = meeting->membership;
  Text list = {""};
  for (int rank = 1, named = 0; rank < membership->size && named < NAMED; rank++)
    if (ranks[rank] != ARRIVED)
      list = format_text("%s%s%d", list.text, named++ ? ", " : "", rank + 1);
  return FAIL(STATUS_FAILED, "rank%s %s%s of %d did not arrive within %s seconds. " ELSEWHERE,
              absent > 1 ? "s" : "", list.text, absent > NAMED ? " and more" : "", membership->size,
              number_text(membership->timeout).text, meeting->folder);
}

static Status hand_out_id(const Meeting *meeting, Attendance *ranks) {
  for (;;) {
    // A change of its own makes an NFS client forget which names it found missing.
    TRY(announce(meeting, 0));
    int absent = 0;
    for (int rank = 1; rank < meeting->membership->size; rank++) {
      if (ranks[rank] != ARRIVED) TRY(attend_to(meeting, rank, &ranks[rank]));
      absent += ranks[rank] != ARRIVED;
    }
    if (absent == 0) return STATUS_OK;
    if (monotonic_seconds() >= meeting->deadline) return report_absent(meeting, ranks, absent);
    TRY(session_sleep(meeting->session, 4 * PAUSE));
  }
}

static Status preside(const Meeting *meeting) {
  Attendance *ranks = calloc(meeting->membership->size, sizeof *ranks);
  if (!ranks) return NO_HOST_MEMORY();
  Status status = hand_out_id(meeting, ranks);
  for (int rank = 1; rank < meeting->membership->size; rank++)
    if (ranks[rank] == ANSWERED) unlink(path_of(meeting, rank).text);
  free(ranks);
  return status;
}

Status meet(Session *session, const Membership *membership, const char *folder, double deadline,
            GroupId *id) {
  if (strlen(folder) > PATH_MAX / 2)
    return INVALID("the folder's name is longer than %d bytes", PATH_MAX / 2);
  Meeting meeting = {session, membership, folder, deadline, id};
  int rank = membership->rank;
  TRY(announce(&meeting, rank));
  Status status = rank == 0 ? preside(&meeting) : receive_id(&meeting, rank);
  unlink(path_of(&meeting, rank).text);
  return status;
}
