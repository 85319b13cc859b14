#include "cuda/jit/compiler.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/library.h"
#include "core/base/text.h"

// What is used of nvrtc.h, which a toolkit need not have. Every function returns 0 on success.
typedef struct NvrtcProgram *Unit;
enum { NVRTC_OUT_OF_MEMORY = 1 };

static struct {
  const char *(*GetErrorString)(int result);
  int (*GetNumSupportedArchs)(int *count);
  int (*GetSupportedArchs)(int *capabilities);
  int (*CreateProgram)(Unit *unit, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names);
  int (*DestroyProgram)(Unit *unit);
  int (*AddNameExpression)(Unit unit, const char *expression);
  int (*CompileProgram)(Unit unit, int option_count, const char *const *options);
  int (*GetLoweredName)(Unit unit, const char *expression, const char **name);
  int (*GetProgramLogSize)(Unit unit, size_t *size), (*GetProgramLog)(Unit unit, char *log);
  int (*GetCUBINSize)(Unit unit, size_t *size), (*GetCUBIN)(Unit unit, char *image);
  int (*GetPTXSize)(Unit unit, size_t *size), (*GetPTX)(Unit unit, char *image);
} nvrtc;

#define SYMBOL(name) \
  { "nvrtc" #name, &nvrtc.name }
static const Symbol symbols[] = {SYMBOL(GetErrorString),
                                 SYMBOL(GetNumSupportedArchs),
                                 SYMBOL(GetSupportedArchs),
                                 SYMBOL(CreateProgram),
                                 SYMBOL(DestroyProgram),
                                 SYMBOL(AddNameExpression),
                                 SYMBOL(CompileProgram),
                                 SYMBOL(GetLoweredName),
                                 SYMBOL(GetProgramLogSize),
                                 SYMBOL(GetProgramLog),
                                 SYMBOL(GetCUBINSize),
                                 SYMBOL(GetCUBIN),
                                 SYMBOL(GetPTXSize),
                                 SYMBOL(GetPTX),
                                 {NULL}};
static Library library = {
    CUDART_VERSION >= 13000 ? "libnvrtc.so.13" : "libnvrtc.so.12",
    "Install NVRTC from the CUDA toolkit, or add its folder to LD_LIBRARY_PATH", symbols};

// The compiler itself describes the parameters, so typedefs, macros and templates all count. Each
// type becomes a number (see `decode`), and the numbers are read back from the mangled name of a
// function that has them as template arguments. Kinds are numbered as in ValueKind. Every name is
// prefixed, because the user's -D options apply here too.
static const char prelude[] =
    "struct __half; struct __half2; struct __nv_bfloat16; struct __nv_bfloat162;\n"
    "typedef unsigned long long gpu_Code;\n"
    "template <class gpu_T, class = int> struct gpu_Size {\n"
    "  static constexpr gpu_Code gpu_code = 1 << 16; };\n"
    "template <class gpu_T> struct gpu_Size<gpu_T, decltype(int(sizeof(gpu_T)))> {\n"
    "  static constexpr gpu_Code gpu_code = sizeof(gpu_T) << 32 | alignof(gpu_T) << 16; };\n"
    "template <class gpu_T, bool = __is_enum(gpu_T)> struct gpu_Kind {\n"
    "  static constexpr gpu_Code gpu_code = 0; };\n"
    "template <class gpu_T> struct gpu_Kind<gpu_T, true> : gpu_Kind<__underlying_type(gpu_T)> {};\n"
    "template <class gpu_T, gpu_Code gpu_n> struct gpu_Kind<gpu_T[gpu_n], false>\n"
    "  : gpu_Kind<gpu_T> {};\n"
    "#define GPU_KIND(T, kind, bytes) template <> struct gpu_Kind<T, false> {\\\n"
    "  static constexpr gpu_Code gpu_code = kind | bytes << 8; };\n"
    "#define GPU_KINDS(T, V, kind) GPU_KIND(T, kind, sizeof(T))\\\n"
    "  GPU_KIND(V##1, kind, sizeof(T)) GPU_KIND(V##2, kind, sizeof(T))\\\n"
    "  GPU_KIND(V##3, kind, sizeof(T)) GPU_KIND(V##4, kind, sizeof(T))\n"
    "GPU_KIND(void, 1, 0) GPU_KIND(bool, 2, 1) GPU_KIND(char, (char(-1) < 0 ? 3 : 4), 1)\n"
    "GPU_KINDS(signed char, char, 3) GPU_KINDS(unsigned char, uchar, 4)\n"
    "GPU_KINDS(short, short, 3) GPU_KINDS(unsigned short, ushort, 4)\n"
    "GPU_KINDS(int, int, 3) GPU_KINDS(unsigned, uint, 4)\n"
    "GPU_KINDS(long, long, 3) GPU_KINDS(unsigned long, ulong, 4)\n"
    "GPU_KINDS(long long, longlong, 3) GPU_KINDS(unsigned long long, ulonglong, 4)\n"
    "GPU_KINDS(float, float, 5) GPU_KINDS(double, double, 5)\n"
    "GPU_KIND(__half, 6, 2) GPU_KIND(__half2, 6, 2)\n"
    "GPU_KIND(__nv_bfloat16, 7, 2) GPU_KIND(__nv_bfloat162, 7, 2)\n"
    "#undef GPU_KIND\n"
    "#undef GPU_KINDS\n"
    "template <class gpu_T, gpu_Code gpu_flags = 0> struct gpu_Value {\n"
    "  static constexpr gpu_Code gpu_code =\n"
    "    gpu_Kind<gpu_T>::gpu_code | gpu_Size<gpu_T>::gpu_code | gpu_flags; };\n"
    "template <class gpu_T> struct gpu_Type : gpu_Value<gpu_T> {};\n"
    "template <class gpu_T> struct gpu_Type<gpu_T &> : gpu_Value<gpu_T, 64> {};\n"
    "template <class gpu_T> struct gpu_Type<gpu_T *> : gpu_Value<gpu_T, 16> {};\n"
    "template <class gpu_T> struct gpu_Type<volatile gpu_T *> : gpu_Value<gpu_T, 16> {};\n"
    "template <class gpu_T> struct gpu_Type<const gpu_T *> : gpu_Value<gpu_T, 48> {};\n"
    "template <class gpu_T> struct gpu_Type<const volatile gpu_T *> : gpu_Value<gpu_T, 48> {};\n"
    "template <gpu_Code...> struct gpu_Codes;\n"
    "template <class... gpu_T>\n"
    "__device__ gpu_Codes<gpu_Type<gpu_T>::gpu_code...> *gpu_describe(void (*)(gpu_T...));\n"
    "template <class> __global__ void gpu_signature() {}\n";

// NVRTC has none of the C library's headers, though its functions are built in. These are the ones
// that kernels include out of habit. The integers are those of CUDA's own <cuda/std/cstdint>.
static const char integers[] =
    "#pragma once\n"
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
    "typedef short int16_t; typedef unsigned short uint16_t;\n"
    "typedef int int32_t; typedef unsigned uint32_t;\n"
    "typedef long long int64_t, intptr_t; typedef unsigned long long uint64_t, uintptr_t;\n";
static const char constants[] =
    "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n"
    "#ifndef NAN\n#define NAN __int_as_float(0x7fc00000)\n#endif\n"
    "#ifndef M_PI\n#define M_PI 3.14159265358979323846\n#endif\n";
static const char *const header_names[] = {"gpu_prelude.h", "stdint.h", "math.h", "stdio.h",
                                           "assert.h"};
static const char *const headers[] = {prelude, integers, constants, "", ""};

enum { KIND = 15, POINTER = 16, CONSTANT = 32, REFERENCE = 64 };

static Parameter decode(unsigned long long code) {
  return (Parameter){.kind = (ValueKind)(code & KIND),
                     .is_pointer = code & POINTER,
                     .is_const = code & CONSTANT,
                     .lane_bytes = code >> 8 & 0xff,
                     .alignment = code >> 16 & 0xffff,
                     .bytes = code >> 32};
}

// A template argument of type unsigned long long is mangled as "Ly", its digits, and "E".
static Status read_parameters(const char *mangled, Program *program) {
  for (const char *code = mangled; (code = strstr(code, "Ly")); code += 2) {
    if (program->parameter_count == MAX_PARAMETERS)
      return INVALID("a kernel may have %d parameters at most", MAX_PARAMETERS);
    unsigned long long type = strtoull(code + 2, NULL, 10);
    program->parameters[program->parameter_count++] = decode(type);
    if (type & REFERENCE)
      return INVALID("parameter %d is a reference, which a kernel cannot be given. Make it a "
                     "pointer or a value",
                     program->parameter_count);
  }
  return STATUS_OK;
}

static Status check(int result) {
  if (result == NVRTC_OUT_OF_MEMORY) return NO_HOST_MEMORY();
  return result ? FAIL(STATUS_FAILED, "NVRTC failed: %s", nvrtc.GetErrorString(result)) : STATUS_OK;
}

static void free_text(char **text) { free(*text); }
#define OWNED_TEXT __attribute__((cleanup(free_text))) char *

static void destroy_unit(Unit *unit) {
  if (*unit) nvrtc.DestroyProgram(unit);
}

static Status fetch(Unit unit, int (*get_size)(Unit, size_t *), int (*get)(Unit, char *),
                    char **bytes, size_t *size) {
  TRY(check(get_size(unit, size)));
  *bytes = calloc(1, *size + 1);
  if (!*bytes) return NO_HOST_MEMORY();
  return *size ? check(get(unit, *bytes)) : STATUS_OK;
}

static Status explain_rejection(Unit unit, const char *name) {
  OWNED_TEXT log = NULL;
  size_t length = 0;
  TRY(fetch(unit, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog, &log, &length));
  // NVRTC compiles names after the source, as a file of their own.
  char *about_name = strstr(log, "__nv_name_map(");
  if (about_name == log) {
    const char *error = strstr(log, "error: "), *reason = error ? error + strlen("error: ") : log;
    return INVALID("the source has no single __global__ function \"%s\" (%.*s). Give a template "
                   "its arguments, as in \"scale<float>\"",
                   name, (int)strcspn(reason, "\n"), reason);
  }
  if (about_name) *about_name = '\0';
  enum { SHOWN = MESSAGE_SIZE - 256 };
  length = strlen(log);
  bool is_cut = length > SHOWN;
  const char *last_line = is_cut ? memrchr(log, '\n', SHOWN) : NULL;
  if (is_cut) length = last_line ? (size_t)(last_line - log) : SHOWN;
  while (length > 0 && log[length - 1] == '\n') length--;
  return INVALID("%.100s does not compile:\n%.*s%s", name, (int)length, log,
                 is_cut ? "\n(and more)" : "");
}

// The newest architecture that NVRTC knows and the GPU can run.
static Status choose_target(int capability, int *target) {
  int count = 0;
  TRY(check(nvrtc.GetNumSupportedArchs(&count)));
  int known[count + 1];
  TRY(check(nvrtc.GetSupportedArchs(known)));
  *target = 0;
  for (int i = 0; i < count; i++)
    if (known[i] <= capability && known[i] > *target) *target = known[i];
  if (*target) return STATUS_OK;
  return FAIL(STATUS_UNAVAILABLE, "%s cannot compile for compute capability %d.%d", library.file,
              capability / 10, capability % 10);
}

static Status compile(Unit unit, const KernelSource *source, const char *architecture) {
  // Warnings would push the errors out of the message, and there is nobody else to tell.
  const char *options[MAX_COMPILER_OPTIONS + 5] = {architecture, "--pre-include=gpu_prelude.h",
                                                   "--disable-warnings"};
  int count = 3;
  for (int i = 0; i < source->option_count; i++) options[count++] = source->options[i];
  options[count++] = "--include-path=" CUDA_INCLUDE_FOLDER;
  options[count++] = "--include-path=" CUDA_INCLUDE_FOLDER "/cccl";
  int result = nvrtc.CompileProgram(unit, count, options);
  if (result == 0 || result == NVRTC_OUT_OF_MEMORY) return check(result);
  return explain_rejection(unit, source->name);
}

Status compile_kernel(const KernelSource *source, int capability, Binary *binary,
                      Program *program) {
  TRY(library_load(&library));
  int target = 0;
  TRY(choose_target(capability, &target));
  bool is_exact = target == capability;
  // The code serves this GPU alone, so it may use what only this architecture has.
  Text architecture = is_exact ? format_text("-arch=sm_%d%s", target, target >= 90 ? "a" : "")
                               : format_text("-arch=compute_%d", target);

  OWNED_TEXT description = NULL;
  if (asprintf(&description, "&gpu_signature<decltype(gpu_describe(%s))>", source->name) < 0) {
    description = NULL;
    return NO_HOST_MEMORY();
  }
  __attribute__((cleanup(destroy_unit))) Unit unit = NULL;
  TRY(check(nvrtc.CreateProgram(&unit, source->source, "source", sizeof headers / sizeof *headers,
                                headers, header_names)));
  TRY(check(nvrtc.AddNameExpression(unit, source->name)));
  TRY(check(nvrtc.AddNameExpression(unit, description)));
  TRY(compile(unit, source, architecture.text));

  const char *entry = NULL, *signature = NULL;
  TRY(check(nvrtc.GetLoweredName(unit, source->name, &entry)));
  TRY(check(nvrtc.GetLoweredName(unit, description, &signature)));
  TRY(read_parameters(signature, program));
  binary->entry = strdup(entry);
  if (!binary->entry) return NO_HOST_MEMORY();
  return is_exact ? fetch(unit, nvrtc.GetCUBINSize, nvrtc.GetCUBIN, &binary->image, &binary->size)
                  : fetch(unit, nvrtc.GetPTXSize, nvrtc.GetPTX, &binary->image, &binary->size);
}

void binary_release(Binary *binary) {
  free(binary->image);
  free(binary->entry);
}
