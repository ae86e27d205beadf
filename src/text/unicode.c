#include "text/unicode.h"

#include "base/sizes.h"
#include "text/unicode_ranges.h"

#include <stddef.h>
#include <utf8proc.h>

/* The ranges are inclusive and sorted. */
static bool within(const int32_t (*ranges)[2], size_t count, int32_t character) {
  if (character < ranges[0][0]) return false;
  size_t low = 0;
  for (size_t high = count; high - low > 1;) {
    size_t middle = (low + high) / 2;
    if (ranges[middle][0] <= character)
      low = middle;
    else
      high = middle;
  }
  return character <= ranges[low][1];
}

static bool has_category(int32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  utf8proc_category_t category = utf8proc_category(character);
  return category >= first && category <= last;
}

static bool had_category(int32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  return has_category(character, first, last) &&
         !within(after_unicode_8, LT_COUNT_OF(after_unicode_8), character);
}

bool lt_is_whitespace(int32_t character) {
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  return character == 0x85 || has_category(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool lt_is_word_character(int32_t character) {
  static const int32_t joiners_and_enclosed_letters[][2] = {
      {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
  return has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         utf8proc_category(character) == UTF8PROC_CATEGORY_PC ||
         within(joiners_and_enclosed_letters, LT_COUNT_OF(joiners_and_enclosed_letters), character);
}

bool lt_is_ideograph(int32_t character) {
  static const int32_t ideographs[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                          {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                          {0x2f800, 0x2fa1f}};
  return within(ideographs, LT_COUNT_OF(ideographs), character);
}

/* The single characters named in the functions below have since moved to another category. */

bool lt_is_punctuation(int32_t character) {
  if (character < 0x80) {
    bool letter = (character | 0x20) >= 'a' && (character | 0x20) <= 'z';
    return !letter && character > ' ' && character < 0x7f && (character < '0' || character > '9');
  }
  return character == 0x166d || character == 0x111c9 ||
         had_category(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool lt_is_control(int32_t character) {
  return had_category(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool lt_is_nonspacing_mark(int32_t character) {
  return character == 0x1734 || character == 0x1171e ||
         had_category(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool lt_is_mark(int32_t character) {
  if (character == 0x1cf2 || character == 0x1cf3) return true;
  return has_category(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) &&
         !lt_escapes_normal_forms(character);
}

bool lt_escapes_normal_forms(int32_t character) {
  return within(after_unicode_9, LT_COUNT_OF(after_unicode_9), character);
}
