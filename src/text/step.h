/* Steps: the few operations to which Lua lowers every normalizer, pre-tokenizer and decoder. */
#ifndef LT_TEXT_STEP_H
#define LT_TEXT_STEP_H

#include "text/pattern.h"

typedef struct lt_step lt_step;

/* Edits a piece that is not empty. */
typedef lt_status lt_edit(const lt_step *step, lt_editor *editor);

typedef enum {
  LT_STEP_EDIT,
  LT_STEP_SPLIT,             /* when encoding: cuts at the pattern */
  LT_STEP_ADDED_TOKENS,      /* when encoding: takes out the added tokens that are matched as typed */
  LT_STEP_NORMALIZED_TOKENS, /* when encoding: takes out the others */
  LT_STEP_FUSE,              /* when decoding: joins all the tokens */
  LT_STEP_BYTE_FALLBACK,     /* when decoding: turns runs of <0x41> into text */
  LT_STEP_BYTE_LEVEL,        /* when decoding: joins all the tokens and turns their symbols into text */
} lt_step_kind;

/* What a split does with a match. */
typedef enum { LT_REMOVED, LT_ISOLATED, LT_WITH_PREVIOUS, LT_WITH_NEXT, LT_CONTIGUOUS } lt_behavior;

/* The pieces or tokens to which an edit applies. Encoding knows only the first two. */
typedef enum { LT_ALL, LT_FIRST, LT_NOT_FIRST, LT_LAST, LT_NOT_LAST } lt_scope;

struct lt_step {
  lt_step_kind kind;
  lt_edit *edit;
  lt_scope scope;
  lt_pattern pattern;
  lt_behavior behavior;
  bool invert;
  lt_text content;
  size_t left, right; /* how many characters a strip may take from each end */
  lt_text output;     /* scratch */
};

/* The edit of that name, or NULL. */
lt_edit *lt_edit_named(const char *name);

/* Replaces `*piece` by its edited form, which lasts until the step's next use. */
static inline lt_status lt_step_edit(lt_step *step, lt_piece *piece, lt_text_context *context) {
  if (piece->length == 0) return LT_OK;
  lt_editor editor = lt_editor_start(*piece, &step->output, context);
  LT_TRY(step->edit(step, &editor));
  return lt_editor_finish(&editor, piece);
}

/* Takes any bytes, and replaces each broken character with U+FFFD. */
lt_edit lt_edit_repair;

/* Unicode's normal forms. */
lt_edit lt_edit_nfc, lt_edit_nfd, lt_edit_nfkc, lt_edit_nfkd;

/* SentencePiece's character map. The step's content is base64, until loading decodes and checks it. */
lt_edit lt_edit_precompiled;
lt_status lt_precompiled_load(lt_text *content, lt_error *error);

#endif
