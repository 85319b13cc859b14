#include "binding/module.h"

#include "binding/device.h"
#include "include/gpu.h"

int luaopen_gpu_native(lua_State *L) {
  static void (*const parts[])(lua_State *) = {
      open_device,       open_memory,    open_buffer,  open_tensor,         open_batched_copy,
      open_constructors, open_table,     open_view,    open_subscript,      open_map,
      open_matmul,       open_reduce,    open_index,   open_checks,         open_sort,
      open_statistics,   open_matrices,  open_shaping, open_random,         open_stream,
      open_graph,        open_kernel,    open_group,   open_file,           open_embedding,
      open_join,         open_attention, open_nn,      open_tape_functions, open_images,
      open_torch7,       open_compile,   open_arrange, open_linalg,         open_exchange};
  if (push_module(L))
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) parts[i](L);
  return 1;
}
