// Settings, the log, and the table of contexts that all of a machine's processes share.
#include "machine.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char settings[1 << 16];

// ThreadSanitizer must not see inside: this one lock would order all threads, and hide their races.
typedef void Annotation(const char *file, int line);
__attribute__((weak)) EXPORT Annotation AnnotateIgnoreSyncBegin, AnnotateIgnoreSyncEnd,
    AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd;

static void annotate(Annotation *annotation) {
  if (annotation) annotation(__FILE__, __LINE__);
}

int lock_machine(void) {
  annotate(AnnotateIgnoreSyncBegin);
  annotate(AnnotateIgnoreWritesBegin); // and reads
  return pthread_mutex_lock(&mutex);
}

void unlock_machine(const int *unused __attribute__((unused))) {
  pthread_mutex_unlock(&mutex);
  annotate(AnnotateIgnoreWritesEnd);
  annotate(AnnotateIgnoreSyncEnd);
}

static int open_part(const char *name, int flags) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", getenv("GPU_SIMULATOR"), name);
  int descriptor = open(path, flags | O_CLOEXEC);
  if (descriptor >= 0) return descriptor;
  perror(path);
  abort();
}

// Each line is "GPU.KEY=VALUE".
void reload_settings(void) {
  int descriptor = open_part("settings", O_RDONLY);
  memset(settings, 0, sizeof settings);
  if (read(descriptor, settings, sizeof settings - 2) < 0) abort();
  close(descriptor);
  for (char *end = settings; (end = strchr(end, '\n')); end++) *end = '\0';
}

const char *setting(int gpu, const char *key) {
  if (!settings[0]) reload_settings();
  char wanted[64];
  size_t length = (size_t)snprintf(wanted, sizeof wanted, "%d.%s=", gpu, key);
  for (const char *line = settings; *line; line += strlen(line) + 1)
    if (strncmp(line, wanted, length) == 0) return line + length;
  return NULL;
}

double number(int gpu, const char *key) {
  const char *text = setting(gpu, key);
  return text ? strtod(text, NULL) : 0;
}

int card_of(int gpu) { return setting(gpu, "card") ? (int)number(gpu, "card") : gpu; }

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void note(const char *format, ...) {
  static int descriptor;
  if (!descriptor) descriptor = open_part("log", O_WRONLY | O_APPEND);
  char line[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  dprintf(descriptor, "%d %s\n", (int)getpid(), line);
}

// A process locks the byte that has its row's number, so a row dies with its process.
static Tenant *table, *own_rows[MOST_GPUS + 1];
static int table_file;
enum { TABLE_GUARD = MOST_TENANTS };

static int lock_byte(int command, short type, int byte) {
  struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
  return fcntl(table_file, command, &lock) < 0 ? -1 : lock.l_type;
}

static void open_table(void) {
  if (table) return;
  table_file = open_part("contexts", O_RDWR);
  size_t size = MOST_TENANTS * sizeof(Tenant);
  if (ftruncate(table_file, (off_t)size) != 0) abort();
  table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, table_file, 0);
}

static bool is_taken(int row) {
  if (!table[row].pid) return false;
  if (table[row].pid == getpid() && own_rows[table[row].gpu] == &table[row]) return true;
  return lock_byte(F_GETLK, F_WRLCK, row) != F_UNLCK;
}

int list_tenants(int gpu, Tenant tenants[MOST_TENANTS]) {
  int count = 0;
  for (char *next = (char *)setting(gpu, "processes"); next && *next; count++) {
    tenants[count] = (Tenant){.pid = (int)strtol(next, &next, 10), .gpu = gpu};
    tenants[count].bytes = (size_t)strtod(next, &next);
  }
  open_table();
  for (int row = 0; row < MOST_TENANTS && count < MOST_TENANTS; row++)
    if (table[row].gpu == gpu && is_taken(row)) tenants[count++] = table[row];
  return count;
}

size_t free_bytes(int gpu) {
  Tenant tenants[MOST_TENANTS];
  double left = number(gpu, "memory");
  for (int i = list_tenants(gpu, tenants) - 1; i >= 0; i--) left -= (double)tenants[i].bytes;
  return left > 0 ? (size_t)left : 0;
}

size_t reported_free_bytes(int gpu) {
  size_t free = free_bytes(gpu), cache = (size_t)number(gpu, "pageCache");
  return free > cache ? free - cache : 0;
}

static cudaError_t take_row(int gpu) {
  Tenant tenants[MOST_TENANTS];
  int mode = (int)number(card_of(gpu), "computeMode");
  bool occupied = list_tenants(gpu, tenants) && !number(gpu, "mps");
  if (mode == cudaComputeModeProhibited || (mode == cudaComputeModeExclusiveProcess && occupied))
    return cudaErrorDevicesUnavailable;
  if (free_bytes(gpu) < CONTEXT_BYTES) return cudaErrorMemoryAllocation;
  for (int row = 0; row < MOST_TENANTS; row++) {
    if (is_taken(row)) continue;
    table[row] = (Tenant){getpid(), gpu, CONTEXT_BYTES};
    own_rows[gpu] = &table[row];
    lock_byte(F_SETLK, F_WRLCK, row);
    return cudaSuccess;
  }
  return cudaErrorDevicesUnavailable;
}

cudaError_t move_in(int gpu) {
  open_table();
  lock_byte(F_SETLKW, F_WRLCK, TABLE_GUARD);
  cudaError_t error = take_row(gpu);
  lock_byte(F_SETLK, F_UNLCK, TABLE_GUARD);
  return error;
}

bool charge(int gpu, int64_t bytes) {
  if (!own_rows[gpu] || (bytes > 0 && (size_t)bytes > free_bytes(gpu))) return false;
  own_rows[gpu]->bytes += (size_t)bytes;
  return true;
}
