#include "core/ops/kernel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/runtime/task.h"

enum { MAX_SOURCE_BYTES = 16 << 20, MAX_NAME_LENGTH = 1024 };

struct Kernel {
  KernelSource source;
  const char *options[MAX_COMPILER_OPTIONS];
  const Program *programs[MAX_GPUS + 1]; // by device index
  char texts[];
};

// The name is compiled too, so it must be no more than a name.
static Status check_name(const char *name) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_:<>, *&+-";
  size_t length = strspn(name, allowed);
  if (name[strspn(name, " ")] && !name[length] && length <= MAX_NAME_LENGTH) return STATUS_OK;
  return INVALID("the name must be that of a __global__ function in the source, such as \"scale\" "
                 "or \"scale<float, 4>\", with no parameters and at most %d characters",
                 MAX_NAME_LENGTH);
}

static const char *append(char **end, const char *text) {
  const char *start = *end;
  *end = stpcpy(*end, text) + 1;
  return start;
}

Status kernel_create(const KernelSource *source, Kernel **created) {
  TRY(check_name(source->name));
  size_t bytes = strlen(source->source) + strlen(source->name) + 2;
  for (int i = 0; i < source->option_count; i++) bytes += strlen(source->options[i]) + 1;
  if (bytes > MAX_SOURCE_BYTES)
    return INVALID("the source is %s long, and the limit is %s", bytes_text(bytes).text,
                   bytes_text(MAX_SOURCE_BYTES).text);
  Kernel *kernel = calloc(1, sizeof *kernel + bytes);
  if (!kernel) return NO_HOST_MEMORY();
  char *end = kernel->texts;
  kernel->source = (KernelSource){.options = kernel->options, .option_count = source->option_count};
  // NVRTC refuses the byte-order mark that some editors put first.
  bool is_marked = strncmp(source->source, "\xef\xbb\xbf", 3) == 0;
  kernel->source.source = append(&end, source->source + (is_marked ? 3 : 0));
  kernel->source.name = append(&end, source->name);
  for (int i = 0; i < source->option_count; i++)
    kernel->options[i] = append(&end, source->options[i]);
  *created = kernel;
  return STATUS_OK;
}

void kernel_destroy(Kernel *kernel) { free(kernel); }

const char *kernel_name(const Kernel *kernel) { return kernel->source.name; }

Status kernel_program(Kernel *kernel, Place *place, const Program **program) {
  const struct Compiler *compiler = place->backend->compiler;
  if (!compiler)
    return INVALID("CUDA kernels need a GPU, and cannot run on %s. Select one with gpu.use, and "
                   "keep the kernel's tensors there",
                   place->device->label);
  const Program **loaded = &kernel->programs[place->device->index];
  if (!*loaded) TRY(compiler->load(place->device, &kernel->source, loaded));
  *program = *loaded;
  return STATUS_OK;
}

static Text signature_text(const Kernel *kernel, const Program *program) {
  Text list = {""};
  for (int i = 0; i < program->parameter_count; i++)
    list = format_text("%s%s%s", list.text, i ? ", " : "",
                       parameter_text(&program->parameters[i]).text);
  return format_text("%.60s(%.124s%s)", kernel_name(kernel), list.text,
                     strlen(list.text) > 124 ? "..." : "");
}

static Status check_extents(const char *option, const int64_t *sizes, const int64_t *limits) {
  for (int axis = 0; axis < 3; axis++)
    if (sizes[axis] < 1 || sizes[axis] > limits[axis])
      return INVALID("option '%s' must be from 1 to %" PRId64 " along %c, not %" PRId64, option,
                     limits[axis], "xyz"[axis], sizes[axis]);
  return STATUS_OK;
}

static Status check_geometry(const Kernel *kernel, const Program *program,
                             const Geometry *geometry) {
  // These are the same on every GPU that CUDA 12 supports.
  static const int64_t grid_limits[] = {INT32_MAX, 65535, 65535}, block_limits[] = {1024, 1024, 64};
  TRY(check_extents("grid", geometry->grid, grid_limits));
  TRY(check_extents("block", geometry->block, block_limits));
  int64_t threads = geometry->block[0] * geometry->block[1] * geometry->block[2];
  if (threads > program->max_threads)
    return INVALID("a block of %" PRId64 " threads is too large: %s can have %d at most%s", threads,
                   kernel_name(kernel), program->max_threads,
                   program->max_threads < block_limits[0]
                       ? ", because of its registers or its __launch_bounds__"
                       : "");
  if (geometry->shared > (size_t)program->max_shared)
    return INVALID("option 'shared' is %zu bytes, but on %s %s can have %d at most, besides the %d "
                   "that it declares",
                   geometry->shared, program->device->label, kernel_name(kernel),
                   program->max_shared, program->static_shared);
  return STATUS_OK;
}

Status kernel_launch(Kernel *kernel, Place *place, const Geometry *geometry,
                     const Argument *arguments, int count) {
  const Program *program = NULL;
  TRY(kernel_program(kernel, place, &program));
  TRY(check_geometry(kernel, program, geometry));
  if (count != program->parameter_count)
    return INVALID("%s takes %d argument%s after the launch options, not %d",
                   signature_text(kernel, program).text, program->parameter_count,
                   program->parameter_count == 1 ? "" : "s", count);

  KernelPlan plan;
  plan.program = program;
  plan.geometry = *geometry;
  char *end = plan.arguments;
  Access accesses[MAX_PARAMETERS];
  for (int i = 0; i < count; i++) {
    const Parameter *parameter = &program->parameters[i];
    // The kernel may keep the address, so even in a capture it must be the real one.
    Memory *memory = reading(arguments[i].tensor).memory;
    if (memory) TRY(memory_back(memory));
    uint64_t slot = 0;
    void *value = NULL;
    if (argument_encode(&arguments[i], parameter, place, &slot, &value) != STATUS_OK)
      return INVALID("parameter %d of %s is %s: %s", i + 1, kernel_name(kernel),
                     parameter_text(parameter).text, failure_message());
    end = mempcpy(end, value, argument_bytes(parameter));
    accesses[i] = (Access){memory, !parameter->is_const};
    if (memory) memory->given_to_kernel = true;
  }
  place->opaque_launches++;
  return task_submit(place, &(Task){&place->backend->compiler->launch, &plan, end - (char *)&plan,
                                    accesses, count});
}
