// The simulated machine, as its stand-ins for cudart, the driver, NVML and the libraries share it.
//
// A machine is a folder, named by GPU_SIMULATOR, that init.lua makes: `settings` describes it,
// `log` records what every process did, and `contexts` says who holds how much memory where.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop
#define EXPORT __attribute__((visibility("default")))

// A `gpu` is a card's place in PCI order, from 1; MIG instances come after the cards. 0 is the
// machine itself in settings, the host for memory, and none elsewhere.
enum { MOST_GPUS = 15, MOST_TENANTS = 256, MOST_OPERANDS = 32 };
static const size_t CONTEXT_BYTES = (size_t)526 << 20;

// machine.c
void reload_settings(void);
const char *setting(int gpu, const char *key); // NULL if it is not set
double number(int gpu, const char *key);       // 0 if it is not set
int card_of(int gpu);
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Logs a use of CUDA that is wrong, whether or not real CUDA would notice, and gives `error`.
#define VIOLATION(error, ...) (note("violation " __VA_ARGS__), (error))
double now(void);

int lock_machine(void);
void unlock_machine(const int *unused);
#define LOCKED __attribute__((cleanup(unlock_machine), unused)) const int locked = lock_machine()

typedef struct {
  int pid, gpu;
  size_t bytes;
} Tenant;
// The processes on a GPU: those of the settings, then the live simulated ones.
int list_tenants(int gpu, Tenant tenants[MOST_TENANTS]);
size_t free_bytes(int gpu);
size_t reported_free_bytes(int gpu); // less the page cache, which an allocation would evict
cudaError_t move_in(int gpu);
bool charge(int gpu, int64_t bytes); // false, with no change, if the GPU has not that much free

// runtime.c
extern _Thread_local int current_gpu;
int gpu_of_ordinal(int ordinal); // 0 if there is none
int ordinal_of(int gpu);
typedef enum { NEEDS_DRIVER, NEEDS_CONTEXT, RELEASES } Need;
cudaError_t enter_call(const char *name, Need need);
cudaError_t remember(cudaError_t error); // for cudaGetLastError

#define CHECK(call)                        \
  do {                                     \
    cudaError_t checked = (call);          \
    if (checked) return remember(checked); \
  } while (0)
#define ENTER_AS(name, need) \
  LOCKED;                    \
  CHECK(enter_call(name, need))
#define ENTER(need) ENTER_AS(__func__, need)

// memory.c
typedef struct Block {
  int id, gpu;
  uintptr_t address; // a GPU's memory is not mapped there, so the host crashes if it looks
  char *bytes;
  size_t size;
  struct CUmemPoolHandle_st *pool;
  struct Block *next;
} Block;
bool was_allocated(const void *address); // on a GPU, whether or not it is freed by now
Block *block_at(const void *address);    // NULL for ordinary host memory, and for freed memory
// Whether a kernel on `gpu` may touch the address.
cudaError_t check_reach(int gpu, const void *address, const char *who);

// streams.c
struct CUstream_st {
  int id, gpu;
  bool destroyed;
  double busy_until;
  struct CUgraph_st *recording;
};
// Work is done as soon as it is submitted, unless its stream is recording.
typedef struct Work {
  enum { WORK_LAUNCH, WORK_COPY, WORK_SET } kind;
  const char *name;
  const void *operands[MOST_OPERANDS]; // a copy's are its target and its source
  int count, value;
  size_t bytes;
  struct Work *next;
} Work;
// Turns the default stream into the current GPU's, and refuses one that was destroyed.
cudaError_t resolve_stream(cudaStream_t *stream);
cudaError_t submit(cudaStream_t stream, const Work *work);
void wait_for_all_gpus(void);
// Copies and sets, in memory.c.
cudaError_t move_bytes(const Work *work);

// kernels.c
enum { MOST_PARAMETERS = 64 };
// Reads a kernel's parameters from its machine code. Their sizes end with 0.
void measure_parameters(const unsigned char *image, const char *kernel, uint16_t *parameter_bytes);
cudaError_t launch_measured(const char *name, const uint16_t *parameter_bytes, dim3 grid,
                            dim3 block, void **arguments, cudaStream_t stream);
