/* The simple edits, and the table of them all. */
#include "base/sizes.h"
#include "text/step.h"
#include "text/unicode.h"
#include "text/utf8.h"

#include <utf8proc.h>

/* Edits the character at bytes `start` to `end`. */
typedef lt_status character_edit(lt_editor *editor, int32_t character, size_t start, size_t end);

static inline lt_status each_character(lt_editor *editor, character_edit *edit) {
  const lt_piece input = editor->input;
  for (size_t start = 0, end = 0; start < input.length; start = end) {
    end = start + lt_utf8_width(input.bytes[start]);
    LT_TRY(edit(editor, lt_utf8_decode(input.bytes + start), start, end));
  }
  return LT_OK;
}

static inline lt_status clean(lt_editor *editor, int32_t character, size_t start, size_t end) {
  if (character >= ' ' && character < 0x7f) return LT_OK;
  bool layout = character == '\t' || character == '\n' || character == '\r';
  if (!layout && (character == LT_REPLACEMENT_CHARACTER || lt_is_control(character)))
    return lt_editor_remove(editor, start, end);
  return lt_is_whitespace(character) ? lt_editor_replace(editor, start, end, lt_piece_of(" "), start) : LT_OK;
}

static inline lt_status space_ideograph(lt_editor *editor, int32_t character, size_t start, size_t end) {
  if (character < 0x80 || !lt_is_ideograph(character)) return LT_OK;
  LT_TRY(lt_editor_replace(editor, start, start, lt_piece_of(" "), start));
  return lt_editor_replace(editor, end, end, lt_piece_of(" "), start);
}

static inline lt_status drop_nonspacing_mark(lt_editor *editor, int32_t character, size_t start, size_t end) {
  return character >= 0x80 && lt_is_nonspacing_mark(character) ? lt_editor_remove(editor, start, end) : LT_OK;
}

static inline lt_status drop_mark(lt_editor *editor, int32_t character, size_t start, size_t end) {
  return character >= 0x80 && lt_is_mark(character) ? lt_editor_remove(editor, start, end) : LT_OK;
}

static inline lt_status lower(lt_editor *editor, int32_t character, size_t start, size_t end) {
  if (character < 0x80 && (character < 'A' || character > 'Z')) return LT_OK;
  if (character == 0x130) return lt_editor_replace(editor, start, end, lt_piece_of("i\u0307"), start);
  int32_t lowered = utf8proc_tolower(character);
  return lowered == character ? LT_OK : lt_editor_replace_character(editor, start, end, lowered, start);
}

static lt_status edit_clean(const lt_step *step, lt_editor *editor) {
  (void)step;
  return each_character(editor, clean);
}

static lt_status edit_space_ideographs(const lt_step *step, lt_editor *editor) {
  (void)step;
  return each_character(editor, space_ideograph);
}

static lt_status edit_drop_nonspacing_marks(const lt_step *step, lt_editor *editor) {
  (void)step;
  return each_character(editor, drop_nonspacing_mark);
}

static lt_status edit_drop_marks(const lt_step *step, lt_editor *editor) {
  (void)step;
  return each_character(editor, drop_mark);
}

static lt_status edit_lowercase(const lt_step *step, lt_editor *editor) {
  (void)step;
  return each_character(editor, lower);
}

/* Nearly every word changes here, so it writes its output whole. */
static lt_status edit_byte_symbols(const lt_step *step, lt_editor *editor) {
  (void)step;
  const lt_piece input = editor->input;
  lt_text *output = editor->output;
  LT_TRY(lt_editor_remove(editor, 0, input.length));
  LT_TRY(LT_RESERVE(output->bytes, 2 * input.length, editor->context));
  if (input.origins) LT_TRY(LT_RESERVE(output->origins, 2 * input.length, editor->context));
  uint8_t *bytes = output->bytes.items;
  size_t length = 0;
  for (size_t at = 0; at < input.length; at++) {
    int32_t symbol = lt_byte_symbol(input.bytes[at]);
    if (input.origins) output->origins.items[length] = output->origins.items[length + 1] = input.origins[at];
    if (symbol >= 0x80) bytes[length++] = (uint8_t)(0xc0 | symbol >> 6);
    bytes[length++] = (uint8_t)(symbol >= 0x80 ? 0x80 | (symbol & 0x3f) : symbol);
  }
  output->bytes.count = length;
  if (input.origins) output->origins.count = length;
  return LT_OK;
}

static lt_status edit_replace(const lt_step *step, lt_editor *editor) {
  for (lt_match match = {0};;) {
    LT_TRY(lt_pattern_next(&step->pattern, editor->input, &match, editor->context));
    if (!match.found) return LT_OK;
    size_t source = match.end > 0 ? match.end - 1 : 0;
    LT_TRY(lt_editor_replace(editor, match.start, match.end, lt_text_piece(&step->content), source));
  }
}

static lt_status edit_prepend(const lt_step *step, lt_editor *editor) {
  return lt_editor_replace(editor, 0, 0, lt_text_piece(&step->content), 0);
}

static lt_status edit_ensure_prefix(const lt_step *step, lt_editor *editor) {
  return lt_piece_starts_with(editor->input, lt_text_piece(&step->content)) ? LT_OK
                                                                            : edit_prepend(step, editor);
}

/* Drops the pattern's string from the start, or else prepends the content. */
static lt_status edit_join_word(const lt_step *step, lt_editor *editor) {
  lt_piece prefix = lt_text_piece(&step->pattern.source);
  if (lt_piece_starts_with(editor->input, prefix)) return lt_editor_remove(editor, 0, prefix.length);
  return edit_prepend(step, editor);
}

static bool strips(const lt_step *step, const uint8_t *at) {
  if (step->content.bytes.count == 0) return lt_is_whitespace(lt_utf8_decode(at));
  return lt_utf8_decode(at) == lt_utf8_decode(step->content.bytes.items);
}

/* Takes the content's character from the ends, or whitespace if there is no content. */
static lt_status edit_strip(const lt_step *step, lt_editor *editor) {
  const uint8_t *bytes = editor->input.bytes;
  size_t start = 0, end = editor->input.length;
  for (size_t i = 0; i < step->left && start < end && strips(step, bytes + start); i++)
    start += lt_utf8_width(bytes[start]);
  for (size_t i = 0; i < step->right && start < end && strips(step, bytes + lt_utf8_previous(bytes, end));
       i++)
    end = lt_utf8_previous(bytes, end);
  editor->input = lt_piece_slice(editor->input, start, end);
  return LT_OK;
}

lt_status lt_edit_repair(const lt_step *step, lt_editor *editor) {
  (void)step;
  const lt_piece input = editor->input;
  for (size_t at = 0, width = 0; at < input.length; at += width)
    if (!lt_utf8_check(input.bytes + at, input.length - at, &width))
      LT_TRY(lt_editor_replace_character(editor, at, at + width, LT_REPLACEMENT_CHARACTER, at));
  return LT_OK;
}

lt_edit *lt_edit_named(const char *name) {
  static const struct {
    const char *name;
    lt_edit *edit;
  } edits[] = {
      {"byte_symbols", edit_byte_symbols},
      {"clean", edit_clean},
      {"drop_marks", edit_drop_marks},
      {"drop_nonspacing_marks", edit_drop_nonspacing_marks},
      {"ensure_prefix", edit_ensure_prefix},
      {"join_word", edit_join_word},
      {"lowercase", edit_lowercase},
      {"nfc", lt_edit_nfc},
      {"nfd", lt_edit_nfd},
      {"nfkc", lt_edit_nfkc},
      {"nfkd", lt_edit_nfkd},
      {"precompiled", lt_edit_precompiled},
      {"prepend", edit_prepend},
      {"replace", edit_replace},
      {"space_ideographs", edit_space_ideographs},
      {"strip", edit_strip},
  };
  for (size_t i = 0; i < LT_COUNT_OF(edits); i++)
    if (strcmp(edits[i].name, name) == 0) return edits[i].edit;
  return NULL;
}
