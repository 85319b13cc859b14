// The File type behind lua/gpu/files/: bytes, numbers, and tensors streamed a piece at a time.
#include "core/io/file.h"

#include <stdlib.h>
#include <string.h>

#include "binding/arguments.h"
#include "binding/module.h"
#include "binding/tensor.h"
#include "core/io/encoding.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

// The most of a tensor that is in host memory at once.
enum { PIECE_BYTES = 16 << 20 };

typedef struct {
  File file; // first, for check_open
  const Encoding *encoding;
  Form form;
  bool fits; // whether the encoding has held every value so far
  void *staging;
  size_t staging_bytes;
} Handle;

static Handle *check_handle(lua_State *L) {
  check_open(L, 1, TYPE_FILE);
  return lua_touserdata(L, 1);
}

static const Encoding *check_encoding(lua_State *L, int index) {
  const Encoding *encoding = encoding_named(check_string(L, index, "the encoding"));
  if (!encoding) raise_expected(L, index, "the encoding", "a known one");
  return encoding;
}

// For the methods that start with (encoding, form).
static Handle *check_encoded(lua_State *L) {
  static const char *const forms[] = {"little", "big", "text", NULL};
  Handle *handle = check_handle(L);
  handle->encoding = check_encoding(L, 2);
  handle->form = luaL_checkoption(L, 3, NULL, forms);
  return handle;
}

static int describe_encoding(lua_State *L) {
  const Encoding *encoding = check_encoding(L, 1);
  lua_pushstring(L, dtype_name(encoding->dtype));
  push_integer(L, (int64_t)encoding->bytes);
  return 2;
}

enum { READING, WRITING, TRYING };

// The caller closes the file, so only a failure here has to.
static int open_path(lua_State *L) {
  const char *path = check_string(L, 1, "the path");
  if (session_of(L)->recording)
    raise_error(L,
                "files cannot be used inside gpu.capture, which records work without running it");
  Handle *handle = push_object(L, TYPE_FILE, sizeof *handle);
  Status status = (call_variant(L) == WRITING ? file_create : file_open)(&handle->file, path);
  if (status != STATUS_OK) file_close(&handle->file);
  check_status(L, status);
  return 1;
}

static int close_handle(lua_State *L) {
  Handle *handle = check_object(L, 1, TYPE_FILE);
  file_close(&handle->file);
  free(handle->staging);
  handle->staging = NULL;
  return 0;
}

static int commit(lua_State *L) {
  check_status(L, file_commit(&check_handle(L)->file));
  return 0;
}

enum { POSITION, REMAINING };

static int position_or_remaining(lua_State *L) {
  File *file = &check_handle(L)->file;
  push_integer(L, (call_variant(L) == POSITION ? file_position : file_remaining)(file));
  return 1;
}

static int seek(lua_State *L) {
  check_status(L, file_seek(&check_handle(L)->file, check_count(L, 2, "the position")));
  return 0;
}

static int start_zip(lua_State *L) {
  File *file = &check_handle(L)->file;
  check_status(L, call_variant(L) == READING
                      ? zip_open(&file->zip, file->stream)
                      : zip_create(&file->zip, file->stream, lua_toboolean(L, 2)));
  return 0;
}

static Zip *check_zip(lua_State *L) {
  Zip *zip = &check_handle(L)->file.zip;
  if (!zip->archive) raise_error(L, "this file is not open as a zip archive");
  return zip;
}

static int next_member(lua_State *L) {
  ZipMember member;
  check_status(L, zip_next(check_zip(L), &member));
  lua_pushstring(L, member.name); // or nil
  lua_pushboolean(L, member.compressed);
  return 2;
}

static int add_member(lua_State *L) {
  check_status(
      L, zip_add(check_zip(L), check_string(L, 2, "the name"), check_count(L, 3, "the size")));
  return 0;
}

static Status reserve_staging(Handle *handle, size_t bytes) {
  if (handle->staging && bytes <= handle->staging_bytes) return STATUS_OK;
  free(handle->staging);
  handle->staging = malloc(bytes + 1);
  handle->staging_bytes = bytes;
  return handle->staging ? STATUS_OK : NO_HOST_MEMORY();
}

static int read_string(lua_State *L) {
  Handle *handle = check_handle(L);
  size_t length = check_count(L, 2, "the length");
  RUN(L, reserve_staging(handle, length));
  check_status(L, file_read(&handle->file, handle->staging, length));
  lua_pushlstring(L, handle->staging, length);
  return 1;
}

static int write_string(lua_State *L) {
  size_t length = 0;
  const char *bytes = luaL_checklstring(L, 2, &length);
  check_status(L, file_write(&check_handle(L)->file, bytes, length));
  return 0;
}

// Reads as many numbers as asked, one by default, and gives the last.
static int read_number(lua_State *L) {
  Handle *handle = check_encoded(L);
  _Alignas(double) char element[sizeof(double)] = {0};
  for (int64_t left = lua_isnoneornil(L, 4) ? 1 : check_count(L, 4, "the count"); left > 0; left--)
    check_status(L, read_elements(&handle->file, handle->encoding, handle->form, element, 1));
  push_scalar(L, handle->encoding->dtype, scalar_load(handle->encoding->dtype, element));
  return 1;
}

static int write_numbers(lua_State *L) {
  Handle *handle = check_encoded(L);
  Dtype dtype = handle->encoding->dtype;
  int count = lua_gettop(L) - 3;
  RUN(L, reserve_staging(handle, count * dtype_size(dtype)));
  for (int i = 0; i < count; i++) {
    Scalar value = check_scalar(L, 4 + i, "a number");
    check_status(L, scalar_check(value, dtype));
    scalar_store(dtype, (char *)handle->staging + i * dtype_size(dtype), value);
  }
  check_status(
      L, write_elements(&handle->file, handle->encoding, handle->form, handle->staging, count));
  return 0;
}

static Status upload(const Tensor *piece, Dtype dtype, const void *elements) {
  if (piece->dtype == dtype && tensor_is_contiguous(piece)) return tensor_write(piece, elements);
  OWNED Tensor packed = {0};
  TRY(tensor_create(&packed, tensor_place(piece), dtype, &piece->shape));
  TRY(tensor_write(&packed, elements));
  return tensor_copy(piece, &packed);
}

static Status download(const Tensor *piece, Dtype dtype, void *elements) {
  if (piece->dtype == dtype) return tensor_read(piece, elements);
  OWNED Tensor converted = {0};
  TRY(tensor_convert(&converted, piece, tensor_place(piece), dtype));
  return tensor_read(&converted, elements);
}

static void stream_piece(lua_State *L, Handle *handle, const Tensor *piece) {
  const Encoding *encoding = handle->encoding;
  int64_t count = tensor_count(piece);
  check_status(L, check_not_interrupted(session_of(L)));
  RUN(L, reserve_staging(handle, count * dtype_size(encoding->dtype)));
  if (call_variant(L) == READING) {
    check_status(L, read_elements(&handle->file, encoding, handle->form, handle->staging, count));
    RUN(L, upload(piece, encoding->dtype, handle->staging));
    return;
  }
  RUN(L, download(piece, encoding->dtype, handle->staging));
  if (call_variant(L) == WRITING)
    check_status(L, write_elements(&handle->file, encoding, handle->form, handle->staging, count));
  else
    handle->fits = !encoding->narrow || encoding->narrow(handle->staging, count);
}

// Goes through the view in row-major order. The sizes before `dimension` are all 1.
static void stream_view(lua_State *L, Handle *handle, const Tensor *view, int dimension) {
  int64_t count = tensor_count(view);
  if (count == 0) return;
  int64_t size = view->shape.size[dimension],
          fitting = PIECE_BYTES / (int64_t)dtype_size(handle->encoding->dtype) / (count / size),
          step = fitting > 0 ? fitting : 1;
  for (int64_t start = 0; start < size && handle->fits; start += step) {
    Tensor piece = *view;
    view_narrow(&piece, dimension, start, step < size - start ? step : size - start);
    if (fitting > 0)
      stream_piece(L, handle, &piece);
    else
      stream_view(L, handle, &piece, dimension + 1);
  }
}

static int stream_tensor(lua_State *L) {
  Handle *handle = check_encoded(L);
  handle->fits = true;
  stream_view(L, handle, check_tensor(L, 4), 0);
  lua_pushboolean(L, handle->fits);
  return call_variant(L) == TRYING ? 1 : 0;
}

void open_file(lua_State *L) {
  static const Function methods[] = {{"__gc", close_handle},
                                     {"close", close_handle},
                                     {"commit", commit},
                                     {"position", position_or_remaining, POSITION},
                                     {"remaining", position_or_remaining, REMAINING},
                                     {"seek", seek},
                                     {"openZip", start_zip, READING},
                                     {"createZip", start_zip, WRITING},
                                     {"nextMember", next_member},
                                     {"addMember", add_member},
                                     {"read", read_string},
                                     {"write", write_string},
                                     {"readNumber", read_number},
                                     {"writeNumbers", write_numbers},
                                     {"readTensor", stream_tensor, READING},
                                     {"writeTensor", stream_tensor, WRITING},
                                     {"canWriteTensor", stream_tensor, TRYING},
                                     {NULL}};
  static const Function internals[] = {{"openFile", open_path, READING},
                                       {"createFile", open_path, WRITING},
                                       {"encoding", describe_encoding},
                                       {NULL}};
  define_methods(L, TYPE_FILE, methods);
  define_internals(L, internals);
}
