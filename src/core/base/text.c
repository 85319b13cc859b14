#include "core/base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

Text format_text(const char *format, ...) {
  Text result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

Text bytes_text(size_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return format_text("%zu B", bytes);
  double amount = (double)bytes / 1024;
  int unit = 0;
  for (; amount >= 1023.95; unit++) amount /= 1024;
  return format_text("%.1f %s", amount, units[unit]);
}

Text number_text(double number) {
  if (isnan(number)) return format_text("nan");
  Text brief = format_text("%.15g", number);
  return strtod(brief.text, NULL) == number ? brief : format_text("%.17g", number);
}

const char *read_decimal(const char *text, double *number) {
  if (!isdigit((unsigned char)text[*text == '.'])) return NULL;
  double digits = 0, divisor = 1;
  for (; isdigit((unsigned char)*text); text++) digits = 10 * digits + (*text - '0');
  if (*text == '.')
    for (text++; isdigit((unsigned char)*text); text++, divisor *= 10)
      digits = 10 * digits + (*text - '0');
  *number = digits / divisor;
  return text;
}
