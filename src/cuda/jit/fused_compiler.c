#include "cuda/jit/fused_compiler.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

#include "core/base/cleanup.h"
#include "cuda/jit/cache.h"

// The module holds the very headers that its plain kernels were built from.
// clang-format off
#define OWN_HEADERS(X) \
  X(dtype, "src/", "core/base/dtype.h") \
  X(rank, "src/", "core/base/rank.h") \
  X(status, "src/", "core/base/status.h") \
  X(map, "src/", "core/plans/map.h") \
  X(shared, "src/", "core/plans/shared.h") \
  X(walk, "src/", "core/plans/walk.h") \
  X(dependency, "", "kernels/common/dependency.cuh") \
  X(element, "", "kernels/common/element.cuh") \
  X(formula, "", "kernels/map/formula.cuh") \
  X(fused, "", "kernels/map/fused.cuh")

#define EMBED(name, folder, path) \
  __asm__(".pushsection .rodata\n" #name "_header: .incbin \"" folder path "\"\n.byte 0\n.popsection"); \
  extern const char name##_header[] __attribute__((visibility("hidden")));
OWN_HEADERS(EMBED)
// clang-format on

// What they use of the standard library, whose headers NVRTC lacks.
static const char type_traits[] =
    "#pragma once\n"
    "namespace std {\n"
    "template <class A, class B> constexpr bool is_same_v = false;\n"
    "template <class A> constexpr bool is_same_v<A, A> = true;\n"
    "template <class T> constexpr bool is_integral_v = is_same_v<T, unsigned char> ||\n"
    "  is_same_v<T, int> || is_same_v<T, long long>;\n"
    "template <bool, class A, class> struct conditional { using type = A; };\n"
    "template <class A, class B> struct conditional<false, A, B> { using type = B; };\n"
    "template <bool C, class A, class B> using conditional_t = typename conditional<C, A, "
    "B>::type;\n"
    "}\n";

#define PATH(name, folder, path) path,
#define TEXT(name, folder, path) name##_header,
static const char *const names[] = {OWN_HEADERS(PATH) "type_traits",
                                    "stdint.h",
                                    "stddef.h",
                                    "stdbool.h",
                                    "cstring",
                                    "cuda_runtime.h"};
static const char *const texts[] = {OWN_HEADERS(TEXT) type_traits, nvrtc_integers, "", "", "", ""};
enum { HEADERS = sizeof names / sizeof *names };

static Status explain_rejection(Unit unit) {
  FREED char *log = NULL;
  size_t length = 0;
  TRY(nvrtc_fetch(unit, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog, &log, &length));
  return FAIL(STATUS_UNAVAILABLE, "NVRTC: %.*s", (int)strcspn(log, "\n"), log);
}

static Status compile(const char *source, int capability, Binary *binary) {
  Target target;
  TRY(nvrtc_open(capability, &target));
  OWNED_UNIT unit = NULL;
  TRY(nvrtc_check(nvrtc.CreateProgram(&unit, source, "fused", HEADERS, texts, names)));
  // With no contraction, as in the plain kernels, the two round alike.
  const char *options[] = {target.option.text,
                           "--std=c++17",
                           "--fmad=false",
                           "--device-int128",
                           "--device-as-default-execution-space",
                           "--disable-warnings",
                           "-D__typeof__=decltype",
                           ("--include-path=" CUDA_INCLUDE_FOLDER)};
  int result = nvrtc.CompileProgram(unit, sizeof options / sizeof *options, options);
  if (result != 0 && result != NVRTC_OUT_OF_MEMORY) return explain_rejection(unit);
  TRY(nvrtc_check(result));
  return nvrtc_fetch_image(unit, &target, binary);
}

Status compile_fused(const char *source, int capability, Binary *binary) {
  uint64_t headers = 0;
  for (int i = 0; i < HEADERS; i++) headers = hash_bytes(headers, texts[i], strlen(texts[i]));
  Text setting = format_text("CUDA %d, capability %d, headers %llx\n", CUDART_VERSION, capability,
                             (unsigned long long)headers);
  FREED char *key = malloc(strlen(setting.text) + strlen(source) + 1);
  if (!key) return NO_HOST_MEMORY();
  stpcpy(stpcpy(key, setting.text), source);
  if (cache_load(key, binary)) return STATUS_OK;
  TRY(compile(source, capability, binary));
  cache_store(key, binary);
  return STATUS_OK;
}
