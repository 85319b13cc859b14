// Numbers to and from text. Short strings are returned by value: `bytes_text(n).text`.
#pragma once

#include <stddef.h>

typedef struct {
  char text[192];
} Text;

Text format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
Text bytes_text(size_t bytes);   // "512 B", "1.5 GiB"
Text number_text(double number); // the shortest form that reads back as the same number

// Reads the "2", "2.5" or ".5" that the text starts with, and returns what follows; or NULL.
// Unlike strtod, it ignores the locale, and takes no sign, exponent, hexadecimal or "inf".
const char *read_decimal(const char *text, double *number);
