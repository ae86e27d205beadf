/* UTF-8, one character at a time. */
#ifndef LT_TEXT_UTF8_H
#define LT_TEXT_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LT_REPLACEMENT_CHARACTER = 0xfffd };

static inline bool lt_utf8_is_continuation(uint8_t byte) {
  return (byte & 0xc0) == 0x80;
}

/* The length of the character that starts with this byte, in valid text. */
static inline size_t lt_utf8_width(uint8_t first) {
  return first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

/* Whether `length` > 0 bytes start with a valid character. `*width` is its length, or else that of the
   longest prefix, at least one byte, that could have begun one. */
static inline bool lt_utf8_check(const uint8_t *bytes, size_t length, size_t *width) {
  uint8_t first = bytes[0];
  *width = 1;
  if (first < 0x80) return true;
  if (first < 0xc2 || first > 0xf4) return false;
  uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  for (; *width < lt_utf8_width(first); ++*width, low = 0x80, high = 0xbf)
    if (*width == length || bytes[*width] < low || bytes[*width] > high) return false;
  return true;
}

/* The length of the longest valid prefix. */
static inline size_t lt_utf8_valid_prefix(const uint8_t *bytes, size_t length) {
  size_t at = 0, width = 0;
  while (at < length && lt_utf8_check(bytes + at, length - at, &width)) at += width;
  return at;
}

/* The character at `bytes`, in valid text. */
static inline int32_t lt_utf8_decode(const uint8_t *bytes) {
  if (bytes[0] < 0x80) return bytes[0];
  size_t width = lt_utf8_width(bytes[0]);
  int32_t character = bytes[0] & (0x7f >> width);
  for (size_t i = 1; i < width; i++) character = character << 6 | (bytes[i] & 0x3f);
  return character;
}

/* Where the character before position `at` > 0 starts, in valid text. */
static inline size_t lt_utf8_previous(const uint8_t *bytes, size_t at) {
  do at--;
  while (lt_utf8_is_continuation(bytes[at]));
  return at;
}

#endif
