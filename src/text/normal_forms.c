/* NFC, NFD, NFKC and NFKD. utf8proc gives the facts about characters. Its own normalizer would lose their
   origins, and sorts a long run of marks in quadratic time. */
#include "text/step.h"
#include "text/unicode.h"
#include "text/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { LONGEST_DECOMPOSITION = 18, HANGUL_NO_TAIL = 0x11a7 };

typedef struct {
  int32_t character;
  int32_t class; /* canonical combining class; 0 for a starter */
  uint32_t order, source;
} part;

typedef LT_LIST(part) part_list;

static lt_status decompose(lt_editor *editor, size_t at, utf8proc_option_t options, part_list *parts) {
  int32_t characters[LONGEST_DECOMPOSITION] = {lt_utf8_decode(editor->input.bytes + at)};
  bool inert = lt_escapes_normal_forms(characters[0]);
  utf8proc_ssize_t count =
      inert ? 1 : utf8proc_decompose_char(characters[0], characters, LONGEST_DECOMPOSITION, options, NULL);
  for (utf8proc_ssize_t i = 0; i < count && i < LONGEST_DECOMPOSITION; i++) {
    int32_t class = inert ? 0 : utf8proc_get_property(characters[i])->combining_class;
    part next = {characters[i], class, (uint32_t)parts->count, (uint32_t)at};
    LT_TRY(LT_PUSH(*parts, next, editor->context));
  }
  return LT_OK;
}

static int compare_marks(const void *first, const void *second) {
  const part *a = first, *b = second;
  return a->class != b->class ? a->class - b->class : a->order < b->order ? -1 : 1;
}

/* Sorted marks share the origin of the last, so that offsets never run backwards. */
static void order_marks(part *parts, size_t count) {
  for (size_t start = 0, end = 0; start < count; start = end + 1) {
    bool sorted = true;
    for (end = start; end < count && parts[end].class != 0; end++)
      if (end > start && parts[end].class < parts[end - 1].class) sorted = false;
    if (sorted) continue;
    for (size_t i = start; i < end; i++) parts[i].source = parts[end - 1].source;
    qsort(parts + start, end - start, sizeof *parts, compare_marks);
  }
}

/* utf8proc 2.8 wrongly takes HANGUL_NO_TAIL for a syllable's tail. */
static bool combine(int32_t *starter, int32_t next) {
  int32_t pair[] = {*starter, next};
  if (next == HANGUL_NO_TAIL || utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
      lt_escapes_normal_forms(pair[0]))
    return false;
  *starter = pair[0];
  return true;
}

/* Returns the new count. */
static size_t compose(part *parts, size_t count) {
  part *starter = NULL;
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    bool reaches = starter && (starter == &parts[kept - 1] || parts[kept - 1].class < parts[i].class);
    if (reaches && combine(&starter->character, parts[i].character)) continue;
    if (parts[i].class == 0) starter = &parts[kept];
    parts[kept++] = parts[i];
  }
  return kept;
}

static lt_status normalize_run(lt_editor *editor, size_t start, size_t end, utf8proc_option_t options,
                               part_list *parts) {
  parts->count = 0;
  for (size_t at = start; at < end; at += lt_utf8_width(editor->input.bytes[at]))
    LT_TRY(decompose(editor, at, options, parts));
  order_marks(parts->items, parts->count);
  if (options & UTF8PROC_COMPOSE) parts->count = compose(parts->items, parts->count);
  LT_TRY(lt_editor_remove(editor, start, end));
  for (size_t i = 0; i < parts->count; i++)
    LT_TRY(lt_editor_replace_character(editor, end, end, parts->items[i].character, parts->items[i].source));
  return LT_OK;
}

/* Only a run of characters beyond ASCII can change, together with the character before it. */
static lt_status normalize(lt_editor *editor, utf8proc_option_t options) {
  const lt_piece input = editor->input;
  part_list parts = {0};
  lt_status status = LT_OK;
  for (size_t at = 0; at < input.length && status == LT_OK; at++) {
    if (input.bytes[at] < 0x80) continue;
    size_t start = at > 0 ? at - 1 : 0;
    while (at < input.length && input.bytes[at] >= 0x80) at++;
    status = normalize_run(editor, start, at, options, &parts);
  }
  LT_CLEAR(parts, 0);
  return status;
}

lt_status lt_edit_nfc(const lt_step *step, lt_editor *editor) {
  (void)step;
  return normalize(editor, UTF8PROC_COMPOSE);
}

lt_status lt_edit_nfd(const lt_step *step, lt_editor *editor) {
  (void)step;
  return normalize(editor, UTF8PROC_DECOMPOSE);
}

lt_status lt_edit_nfkc(const lt_step *step, lt_editor *editor) {
  (void)step;
  return normalize(editor, UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
}

lt_status lt_edit_nfkd(const lt_step *step, lt_editor *editor) {
  (void)step;
  return normalize(editor, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
}
