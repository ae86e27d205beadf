/* Pieces of text that remember where their bytes came from, and the editing of them. */
#ifndef LT_TEXT_PIECE_H
#define LT_TEXT_PIECE_H

#include "text/list.h"

#include <string.h>

/* Bytes `start` to `end`, the last excluded. */
typedef struct {
  uint32_t start, end;
} lt_span;

/* Borrowed text. It is valid UTF-8 unless a function says otherwise. */
typedef struct {
  const uint8_t *bytes;
  size_t length;
  const lt_span *origins; /* for each byte, its character in the user's text; NULL if nobody asks */
} lt_piece;

/* Owned text. */
typedef struct {
  LT_LIST(uint8_t) bytes;
  LT_LIST(lt_span) origins;
} lt_text;

static inline lt_piece lt_piece_slice(lt_piece piece, size_t start, size_t end) {
  return (lt_piece){piece.bytes + start, end - start, piece.origins ? piece.origins + start : NULL};
}

/* Where a byte came from; nowhere if origins are not kept. */
static inline lt_span lt_piece_origin(lt_piece piece, size_t at) {
  return piece.origins ? piece.origins[at] : (lt_span){0};
}

static inline bool lt_piece_starts_with(lt_piece piece, lt_piece prefix) {
  return piece.length >= prefix.length && memcmp(piece.bytes, prefix.bytes, prefix.length) == 0;
}

static inline bool lt_piece_equals(lt_piece a, lt_piece b) {
  return a.length == b.length && lt_piece_starts_with(a, b);
}

static inline lt_piece lt_piece_of(const char *string) {
  return (lt_piece){(const uint8_t *)string, strlen(string), NULL};
}

static inline lt_piece lt_text_piece(const lt_text *text) {
  if (text->bytes.count == 0) return lt_piece_of("");
  return (lt_piece){text->bytes.items, text->bytes.count, text->origins.count ? text->origins.items : NULL};
}

lt_status lt_text_append(lt_text *text, lt_piece piece, lt_text_context *context);

/* Empties it, and frees it if it has room for more than `kept` bytes. */
void lt_text_clear(lt_text *text, size_t kept);

/* Edits a piece from left to right. Nothing is copied unless something is replaced. */
typedef struct {
  lt_piece input;
  lt_text *output;
  lt_text_context *context;
  size_t done; /* the input before this is dealt with */
  bool changed;
} lt_editor;

lt_editor lt_editor_start(lt_piece input, lt_text *output, lt_text_context *context);

/* Replaces the input's bytes from `start` to `end`. The new ones take the origin of its byte `source`. */
lt_status lt_editor_replace(lt_editor *editor, size_t start, size_t end, lt_piece content, size_t source);
lt_status lt_editor_replace_character(lt_editor *editor, size_t start, size_t end, int32_t character,
                                      size_t source);
lt_status lt_editor_remove(lt_editor *editor, size_t start, size_t end);

/* The result lasts as long as the input and the output do. */
lt_status lt_editor_finish(lt_editor *editor, lt_piece *result);

/* Texts end to end. */
typedef struct {
  lt_text text;
  LT_LIST(uint32_t) ends;
} lt_token_list;

static inline lt_piece lt_token_list_at(const lt_token_list *tokens, size_t index) {
  size_t start = index > 0 ? tokens->ends.items[index - 1] : 0;
  return lt_piece_slice(lt_text_piece(&tokens->text), start, tokens->ends.items[index]);
}

lt_status lt_token_list_append(lt_token_list *tokens, lt_piece token, lt_text_context *context);

#endif
