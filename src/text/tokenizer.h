/* A tokenizer: steps that turn text into words, a model that cuts words into tokens, and steps that turn
   tokens into text again. It keeps its scratch, so it serves one thread at a time. */
#ifndef LT_TEXT_TOKENIZER_H
#define LT_TEXT_TOKENIZER_H

#include "text/model.h"
#include "text/step.h"

/* Encoding recurses once a step. */
enum { LT_MAX_STEPS = 128 };

typedef LT_LIST(lt_step) lt_steps;

/* A token that is found in the text before the model sees it. */
typedef struct {
  int32_t id;
  bool special, normalized;
  bool single_word;             /* not next to a letter */
  bool strip_left, strip_right; /* takes the whitespace beside it */
} lt_added_token;

typedef struct {
  lt_trie trie; /* gives an index into the tokenizer's `added` */
  bool starts[256];
} lt_added_index;

typedef struct {
  lt_span span;  /* in the user's text */
  uint32_t word; /* from 0 */
} lt_token_place;

/* A zeroed tokenizer with a heap is ready to be filled. */
typedef struct lt_tokenizer {
  lt_text_context context;
  lt_model model;
  lt_steps encoder, decoder;
  LT_LIST(lt_added_token) added;
  lt_added_index as_typed, normalized;
  bool needs_origins;    /* a step asks whether its piece starts the text */
  bool trim_offsets;     /* spans leave out a token's outer spaces */
  bool keep_first_space; /* but not one that starts the text, since it may have been added */

  LT_LIST(int32_t) ids; /* what encoding gives and decoding takes */
  LT_LIST(lt_token_place) places;
  LT_LIST(lt_span) origins;
  lt_text repaired;
  lt_token_list tokens, next_tokens;
} lt_tokenizer;

/* Appends a zeroed step for the caller to fill. */
lt_status lt_tokenizer_add_step(lt_tokenizer *tokenizer, lt_steps *steps, lt_step **step);

/* Call it once the encoder's steps are in place. */
lt_status lt_tokenizer_add_token(lt_tokenizer *tokenizer, lt_piece content, lt_added_token token);

typedef struct {
  bool places;               /* fill `places` too */
  bool split_special_tokens; /* read them as plain text */
  const char *plain;         /* or only those that start at a byte that is not 0 here; may be NULL */
} lt_encode_options;

/* Takes any bytes, and fills `ids`. */
lt_status lt_tokenizer_encode(lt_tokenizer *tokenizer, lt_piece text, lt_encode_options options);

/* Decodes `ids`, leaving out the unused. The text lasts until the next call. */
lt_status lt_tokenizer_decode(lt_tokenizer *tokenizer, bool skip_special_tokens, lt_piece *text);

/* The bytes, perhaps of part of a character, that a token adds in the middle of a text, or as its opening.
   They last until the next call. */
lt_status lt_tokenizer_spell(lt_tokenizer *tokenizer, int32_t id, bool opening, lt_piece *bytes);

/* Whether those two can differ. */
bool lt_tokenizer_edits_opening(const lt_tokenizer *tokenizer);

/* Frees the scratch lists that have room for more than `kept` items. */
void lt_tokenizer_trim(lt_tokenizer *tokenizer, size_t kept);
void lt_tokenizer_release(lt_tokenizer *tokenizer);

#endif
