#include "core/select/device_spec.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/base/text.h"
#include "core/device/gpus.h"

#define SPACES " \t\r\n"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define FORMS "a GPU's number, UUID or PCI address, \"auto\", \"rank\" or \"cpu\""

enum { SHORTEST_UUID = 4 }; // fewer digits, as in "gpu-1", are too likely meant as a number

Status require_gpus(int *count) {
  Problem why;
  *count = gpus_count(&why);
  return *count ? STATUS_OK : problem_fail(&why);
}

// Fails with `complaint`, followed by the choices.
static Status list_choices(Text complaint, bool with_addresses) {
  Problem why;
  int count = gpus_count(&why);
  if (!count) return INVALID("%s There is no GPU here: %s", complaint.text, why.cause);
  const char *fence = getenv("CUDA_VISIBLE_DEVICES");
  Text scope = fence ? format_text("CUDA_VISIBLE_DEVICES=%.100s leaves", fence)
                     : format_text("This machine has");
  set_failure_message("%s %s:", complaint.text, scope.text);
  for (int index = 1; index <= count; index++) {
    const Identity *gpu = &device_gpu(index)->identity;
    Activity activity;
    gpu_activity(device_gpu(index), READ_MEMORY, &activity);
    Text detail = {""};
    if (activity.lost)
      detail = format_text("  lost");
    else if (with_addresses)
      detail = format_text("  %s  %s", gpu->uuid, pci_text(gpu->pci).text);
    else if (activity.free_memory != UNKNOWN)
      detail = format_text("  %s free", bytes_text((size_t)activity.free_memory).text);
    set_failure_message("%s\n  %d  %s%s", failure_message(), index, gpu->name, detail.text);
  }
  return STATUS_INVALID;
}

static Status refuse_zero(void) {
  int count = gpus_count(NULL), index = 1;
  while (index <= count && device_gpu(index)->identity.smi_row != 1) index++;
  Text hint = index <= count ? format_text("nvidia-smi's GPU 0 is gpu.use(%d)", index)
                             : format_text("The first is gpu.use(1)");
  return list_choices(format_text("GPUs are numbered from 1, as in Torch. %s.", hint.text), false);
}

Status device_spec_from_number(double number, DeviceSpec *spec) {
  if (number == 0) return refuse_zero();
  if (!(number > 0) || number != floor(number) || isinf(number))
    return list_choices(
        format_text("a GPU's number is a whole number from 1, not %s.", number_text(number).text),
        false);
  int count;
  TRY(require_gpus(&count));
  if (number > count)
    return list_choices(format_text("there is no GPU %s.", number_text(number).text), false);
  *spec = (DeviceSpec){SPEC_DEVICE, device_gpu((int)number)};
  return STATUS_OK;
}

static bool has_uuid_prefix(const char *name) {
  return strncasecmp(name, "GPU-", 4) == 0 || strncasecmp(name, "MIG-", 4) == 0;
}

static bool looks_like_uuid(const char *name) {
  const char *digits = has_uuid_prefix(name) ? name + 4 : name;
  return strspn(digits, HEX_DIGITS) >= SHORTEST_UUID && !digits[strspn(digits, HEX_DIGITS "-")];
}

static bool is_named(const Identity *gpu, const char *name) {
  PciAddress address;
  if (!gpu->uuid[0]) return false;
  if (pci_from_text(name, &address)) return pci_compare(address, gpu->pci) == 0;
  return strncasecmp(has_uuid_prefix(name) ? gpu->uuid : gpu->uuid + 4, name, strlen(name)) == 0;
}

static Status find_named(const char *name, const char *form, DeviceSpec *spec) {
  int count, matches = 0;
  TRY(require_gpus(&count));
  for (int index = 1; index <= count; index++) {
    if (!is_named(&device_gpu(index)->identity, name)) continue;
    *spec = (DeviceSpec){SPEC_DEVICE, device_gpu(index)};
    matches++;
  }
  if (matches == 1) return STATUS_OK;
  if (matches == 0) return list_choices(format_text("no GPU has the %s %s.", form, name), true);
  return list_choices(
      format_text("the %s %s fits %d GPUs. Give a number or a whole UUID.", form, name, matches),
      true);
}

static bool is_number(const char *name, double *number) {
  const char *rest = read_decimal(name + (*name == '-' || *name == '+'), number);
  if (rest && *name == '-') *number = -*number;
  return rest && !*rest;
}

static Status refuse_text(char *name) {
  for (char *c = name; *c; c++)
    if (iscntrl((unsigned char)*c)) *c = '?';
  const char *hint = "";
  if (strncasecmp(name, "cuda", 4) == 0) hint = ". \"cuda:0\" elsewhere is 1 here";
  if (strncasecmp(name, "gpu", 3) == 0 || has_uuid_prefix(name))
    hint = ". The first GPU is 1 or \"GPU 1\", and the start of a UUID needs four digits";
  if (strchr(name, ',')) hint = ". To show a program several GPUs, set CUDA_VISIBLE_DEVICES";
  return INVALID("\"%s\" names no device. Give " FORMS "%s", name, hint);
}

Status device_spec_from_text(const char *text, DeviceSpec *spec) {
  text += strspn(text, SPACES);
  size_t length = strlen(text);
  while (length && strchr(SPACES, text[length - 1])) length--;
  Text trimmed = format_text("%.*s", length < 64 ? (int)length : 64, text);
  char *name = trimmed.text;

  *spec = (DeviceSpec){SPEC_DEVICE, device_cpu()};
  if (strcasecmp(name, "cpu") == 0) return STATUS_OK;
  *spec = (DeviceSpec){strcasecmp(name, "auto") == 0 ? SPEC_AUTO : SPEC_RANK};
  if (spec->kind == SPEC_AUTO || strcasecmp(name, "rank") == 0) return STATUS_OK;

  double number;
  PciAddress address;
  if (is_number(name, &number)) {
    // The start of a UUID may happen to be all digits.
    if (looks_like_uuid(name) && find_named(name, "UUID", spec) == STATUS_OK) return STATUS_OK;
    return device_spec_from_number(number, spec);
  }
  if (strncasecmp(name, "GPU ", 4) == 0 && is_number(name + 4 + strspn(name + 4, " "), &number))
    return device_spec_from_number(number, spec);
  if (pci_from_text(name, &address)) return find_named(name, "PCI address", spec);
  if (looks_like_uuid(name)) return find_named(name, "UUID", spec);
  return refuse_text(name);
}
