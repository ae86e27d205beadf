/* Characters as the `tokenizers` library sees them. Its tables are older than utf8proc's, and ids depend
   on that: to BERT, an Adlam accent is no accent. */
#ifndef LT_TEXT_UNICODE_H
#define LT_TEXT_UNICODE_H

#include <stdbool.h>
#include <stdint.h>

bool lt_is_whitespace(int32_t character);
bool lt_is_word_character(int32_t character);
bool lt_is_ideograph(int32_t character);

/* As of Unicode 8. All of ASCII's symbols count as punctuation. */
bool lt_is_punctuation(int32_t character);
bool lt_is_control(int32_t character);
bool lt_is_nonspacing_mark(int32_t character);

/* As of Unicode 9. */
bool lt_is_mark(int32_t character);
bool lt_escapes_normal_forms(int32_t character);

/* The printable character that stands for a byte in byte-level vocabularies. */
static inline int32_t lt_byte_symbol(uint8_t byte) {
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
  return byte == 0xad ? 0x143 : byte;
}

/* The inverse, or -1. */
static inline int lt_symbol_byte(int32_t symbol) {
  if (symbol < 0x100) return lt_byte_symbol((uint8_t)symbol) == symbol ? symbol : -1;
  if (symbol <= 0x120) return symbol - 0x100;
  return symbol < 0x143 ? symbol - 0x121 + 0x7f : symbol == 0x143 ? 0xad : -1;
}

#endif
