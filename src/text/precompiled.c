/* SentencePiece's character map: the size of a double-array trie, its 32-bit units, and replacements that
   end in NUL. It is applied as `tokenizers` does it: a short grapheme is replaced whole by the entry for
   its shortest prefix, and any other character by character. */
#include "text/step.h"
#include "text/utf8.h"

#include <utf8proc.h>

enum { UNIT_BYTES = 4, SHORT_GRAPHEME = 5 };

typedef struct {
  const uint8_t *units;
  size_t unit_count;
  lt_piece replacements;
} character_map;

static uint32_t little_endian(const uint8_t *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static character_map open_map(lt_piece map) {
  size_t trie_bytes = little_endian(map.bytes);
  return (character_map){map.bytes + UNIT_BYTES, trie_bytes / UNIT_BYTES,
                         lt_piece_slice(map, UNIT_BYTES + trie_bytes, map.length)};
}

static int base64_value(uint8_t digit) {
  if (digit >= 'A' && digit <= 'Z') return digit - 'A';
  if (digit >= 'a' && digit <= 'z') return digit - 'a' + 26;
  if (digit >= '0' && digit <= '9') return digit - '0' + 52;
  return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

static bool decode_base64(lt_text *text) {
  uint8_t *bytes = text->bytes.items;
  size_t digits = text->bytes.count, length = 0;
  while (digits > 0 && bytes[digits - 1] == '=') digits--;
  uint32_t bits = 0;
  for (size_t i = 0; i < digits; i++) {
    int value = base64_value(bytes[i]);
    if (value < 0) return false;
    bits = bits << 6 | (uint32_t)value;
    if (i % 4 > 0) bytes[length++] = (uint8_t)(bits >> (6 - i % 4 * 2));
  }
  text->bytes.count = length;
  return true;
}

lt_status lt_precompiled_load(lt_text *content, lt_error *error) {
  lt_piece map = decode_base64(content) ? lt_text_piece(content) : lt_piece_of("");
  if (map.length > UNIT_BYTES && little_endian(map.bytes) < map.length - UNIT_BYTES) {
    lt_piece text = open_map(map).replacements;
    if (text.bytes[text.length - 1] == 0 && lt_utf8_valid_prefix(text.bytes, text.length) == text.length)
      return LT_OK;
  }
  return lt_fail(error, LT_INVALID, "the precompiled character map is damaged");
}

/* Outside the trie, a unit that matches no byte and points at no replacement. */
static uint32_t unit_at(const character_map *map, size_t position) {
  return position < map->unit_count ? little_endian(map->units + position * UNIT_BYTES) : UINT32_MAX;
}

static uint32_t unit_offset(uint32_t unit) {
  return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the key's shortest prefix that has one, or NULL. */
static inline const char *look_up(const character_map *map, const uint8_t *key, size_t length) {
  size_t position = unit_offset(unit_at(map, 0));
  for (size_t i = 0; i < length && key[i] != 0; i++) {
    position ^= key[i];
    uint32_t unit = unit_at(map, position);
    if ((unit & 0x800000ff) != key[i]) return NULL;
    position ^= unit_offset(unit);
    if (!(unit & 0x100)) continue;
    size_t start = unit_at(map, position) & 0x7fffffff;
    if (start >= map->replacements.length || lt_utf8_is_continuation(map->replacements.bytes[start])) break;
    return (const char *)map->replacements.bytes + start;
  }
  return NULL;
}

/* New characters take the origins of the old ones in turn. */
static lt_status replace(lt_editor *editor, size_t start, size_t end, const char *replacement) {
  lt_piece content = lt_piece_of(replacement);
  LT_TRY(lt_editor_remove(editor, start, end));
  for (size_t at = 0, next = 0; at < content.length; at = next) {
    next = at + lt_utf8_width(content.bytes[at]);
    LT_TRY(lt_editor_replace(editor, end, end, lt_piece_slice(content, at, next), start));
    size_t width = lt_utf8_width(editor->input.bytes[start]);
    if (start + width < end) start += width;
  }
  return LT_OK;
}

static size_t grapheme_end(lt_piece input, size_t start) {
  size_t end = start + lt_utf8_width(input.bytes[start]);
  int32_t last = lt_utf8_decode(input.bytes + start), state = 0;
  while (end < input.length) {
    int32_t next = lt_utf8_decode(input.bytes + end);
    if (last < 0x80 && next < 0x80 && last != '\r') break;
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    end += lt_utf8_width(input.bytes[end]);
    last = next;
  }
  return end;
}

static lt_status map_grapheme(const character_map *map, lt_editor *editor, size_t start, size_t end) {
  const uint8_t *bytes = editor->input.bytes;
  const char *replacement = end - start <= SHORT_GRAPHEME ? look_up(map, bytes + start, end - start) : NULL;
  if (replacement) return replace(editor, start, end, replacement);
  if (start + lt_utf8_width(bytes[start]) == end) return LT_OK;
  for (size_t next = 0; start < end; start = next) {
    next = start + lt_utf8_width(bytes[start]);
    replacement = look_up(map, bytes + start, next - start);
    if (replacement) LT_TRY(replace(editor, start, next, replacement));
  }
  return LT_OK;
}

lt_status lt_edit_precompiled(const lt_step *step, lt_editor *editor) {
  const character_map map = open_map(lt_text_piece(&step->content));
  for (size_t start = 0, end = 0; start < editor->input.length; start = end) {
    end = grapheme_end(editor->input, start);
    LT_TRY(map_grapheme(&map, editor, start, end));
  }
  return LT_OK;
}
