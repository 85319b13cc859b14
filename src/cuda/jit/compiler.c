#include "cuda/jit/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/cleanup.h"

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
// that kernels include out of habit.
static const char constants[] =
    "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n"
    "#ifndef NAN\n#define NAN __int_as_float(0x7fc00000)\n#endif\n"
    "#ifndef M_PI\n#define M_PI 3.14159265358979323846\n#endif\n";
static const char *const header_names[] = {"gpu_prelude.h", "stdint.h", "math.h", "stdio.h",
                                           "assert.h"};
static const char *const headers[] = {prelude, nvrtc_integers, constants, "", ""};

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

static Status explain_rejection(Unit unit, const char *name) {
  FREED char *log = NULL;
  size_t length = 0;
  TRY(nvrtc_fetch(unit, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog, &log, &length));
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

static Status compile(Unit unit, const KernelSource *source, const char *architecture) {
  // Warnings would push the errors out of the message, and there is nobody else to tell.
  const char *options[MAX_COMPILER_OPTIONS + 5] = {architecture, "--pre-include=gpu_prelude.h",
                                                   "--disable-warnings"};
  int count = 3;
  for (int i = 0; i < source->option_count; i++) options[count++] = source->options[i];
  options[count++] = "--include-path=" CUDA_INCLUDE_FOLDER;
  options[count++] = "--include-path=" CUDA_INCLUDE_FOLDER "/cccl";
  int result = nvrtc.CompileProgram(unit, count, options);
  if (result == 0 || result == NVRTC_OUT_OF_MEMORY) return nvrtc_check(result);
  return explain_rejection(unit, source->name);
}

Status compile_kernel(const KernelSource *source, int capability, Binary *binary,
                      Program *program) {
  Target target;
  TRY(nvrtc_open(capability, &target));
  FREED char *description = NULL;
  if (asprintf(&description, "&gpu_signature<decltype(gpu_describe(%s))>", source->name) < 0) {
    description = NULL;
    return NO_HOST_MEMORY();
  }
  OWNED_UNIT unit = NULL;
  TRY(nvrtc_check(nvrtc.CreateProgram(&unit, source->source, "source",
                                      sizeof headers / sizeof *headers, headers, header_names)));
  TRY(nvrtc_check(nvrtc.AddNameExpression(unit, source->name)));
  TRY(nvrtc_check(nvrtc.AddNameExpression(unit, description)));
  TRY(compile(unit, source, target.option.text));

  const char *entry = NULL, *signature = NULL;
  TRY(nvrtc_check(nvrtc.GetLoweredName(unit, source->name, &entry)));
  TRY(nvrtc_check(nvrtc.GetLoweredName(unit, description, &signature)));
  TRY(read_parameters(signature, program));
  binary->entry = strdup(entry);
  if (!binary->entry) return NO_HOST_MEMORY();
  return nvrtc_fetch_image(unit, &target, binary);
}
