// The functions that register each part of the binding, which the module's entry point calls.
#pragma once

#include "binding/compat.h"

void open_arrange(lua_State *L);
void open_attention(lua_State *L);
void open_buffer(lua_State *L);
void open_compile(lua_State *L);
void open_constructors(lua_State *L);
void open_batched_copy(lua_State *L);
void open_embedding(lua_State *L);
void open_exchange(lua_State *L);
void open_file(lua_State *L);
void open_graph(lua_State *L);
void open_group(lua_State *L);
void open_images(lua_State *L);
void open_index(lua_State *L);
void open_join(lua_State *L);
void open_kernel(lua_State *L);
void open_linalg(lua_State *L);
void open_map(lua_State *L);
void open_matmul(lua_State *L);
void open_memory(lua_State *L);
void open_nn(lua_State *L);
void open_random(lua_State *L);
void open_reduce(lua_State *L);
void open_checks(lua_State *L);
void open_sort(lua_State *L);
void open_statistics(lua_State *L);
void open_stream(lua_State *L);
void open_subscript(lua_State *L);
void open_table(lua_State *L);
void open_tape_functions(lua_State *L);
void open_tensor(lua_State *L);
void open_torch7(lua_State *L);
void open_matrices(lua_State *L);
void open_shaping(lua_State *L);
void open_view(lua_State *L);
