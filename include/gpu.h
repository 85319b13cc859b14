// The `gpu` module, for programs that embed Lua. Link with gpu/native.so; docs/embedding.md has
// an example.
//
// Call these from the thread that runs the state. Those that return an int return 0, or else a Lua
// error code with a message pushed, as lua_pcall does.
#ifndef GPU_H
#define GPU_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPU_API __attribute__((visibility("default")))

struct lua_State;

enum { GPU_CPU = -1 };

typedef struct {
  void *data;            // the first element
  int device;            // CUDA's number for the GPU, as in cudaSetDevice, or GPU_CPU
  const char *dtype;     // "float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8"
  int rank;              // 8 at most
  const int64_t *size;   // `rank` of them
  const int64_t *stride; // in elements; NULL stands for contiguous, row-major
  void *stream;          // a cudaStream_t; NULL is the default stream
} gpu_Tensor;

GPU_API int luaopen_gpu_native(struct lua_State *L);

// Makes `require "gpu"` take the code that this program is linked with, and its Lua files from
// `lua_folder`, which holds gpu/init.lua. With NULL they come from package.path. It starts no GPU.
GPU_API int gpu_preload(struct lua_State *L, const char *lua_folder);

// Pushes a tensor over the host's own memory, with no copy. Lua's work on it follows what is on
// `tensor->stream` now.
//
// `release(owner)` is called once, when Lua has dropped the tensor and its work on it has ended: at
// the latest in lua_close, and never after a failure here. It may call CUDA, but not Lua or these
// functions. It may be NULL. If Lua exports the tensor through DLPack, the call waits for that too.
GPU_API int gpu_push_tensor(struct lua_State *L, const gpu_Tensor *tensor,
                            void (*release)(void *owner), void *owner);

// Describes the tensor or buffer at `index`. Work that the host queues on `tensor->stream` comes
// after Lua's work so far, and before its later work. The description holds until Lua frees,
// resizes or collects the value.
GPU_API int gpu_to_tensor(struct lua_State *L, int index, gpu_Tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
