/* Encoding. Each step hands its pieces to the next one at once, so no list of words is ever built. */
#include "text/cut.h"
#include "text/tokenizer.h"
#include "text/unicode.h"
#include "text/utf8.h"

typedef struct {
  lt_tokenizer *tokenizer;
  lt_text_context *context;
  lt_encode_options options;
  uint32_t word;
} encoding;

static lt_status run_steps(encoding *self, size_t first, lt_piece piece);

static bool is_space(const uint8_t *at) {
  int32_t character = lt_utf8_decode(at);
  return character == lt_byte_symbol(' ') || lt_is_whitespace(character);
}

static lt_span trim(const encoding *self, lt_piece token, lt_span span) {
  size_t start = 0, end = token.length;
  while (start < end && is_space(token.bytes + start)) start += lt_utf8_width(token.bytes[start]);
  while (start < end && is_space(token.bytes + lt_utf8_previous(token.bytes, end)))
    end = lt_utf8_previous(token.bytes, end);
  bool first = self->tokenizer->places.count == 0 || span.start == 0;
  bool kept = first && self->tokenizer->keep_first_space && start == lt_utf8_width(token.bytes[0]);
  if (start == end) return kept ? (lt_span){span.start, span.start} : (lt_span){span.end, span.end};
  return (lt_span){kept ? span.start : lt_piece_origin(token, start).start,
                   lt_piece_origin(token, end - 1).end};
}

static lt_status emit(encoding *self, int32_t id, lt_piece token) {
  lt_tokenizer *tokenizer = self->tokenizer;
  LT_TRY(LT_PUSH(tokenizer->ids, id, self->context));
  if (!self->options.places) return LT_OK;
  lt_token_place place = {{lt_piece_origin(token, 0).start, lt_piece_origin(token, token.length - 1).end},
                          self->word};
  if (tokenizer->trim_offsets && lt_utf8_valid_prefix(token.bytes, token.length) == token.length)
    place.span = trim(self, token, place.span);
  return LT_PUSH(tokenizer->places, place, self->context);
}

static bool must_stay_plain(const encoding *self, lt_piece token, bool special) {
  return (special && self->options.split_special_tokens) ||
         (self->options.plain && self->options.plain[lt_piece_origin(token, 0).start]);
}

/* The model can spell a special token too, as T5's does `</s>`. */
static bool spells_special_token(const encoding *self, int32_t id, lt_piece token) {
  const lt_model *model = &self->tokenizer->model;
  return must_stay_plain(self, token, true) && lt_piece_equals(lt_model_token(model, id), token) &&
         model->entries.items[id].special;
}

/* Emits it a character at a time. Without an unknown token, one outside the vocabulary is dropped. */
static lt_status spell_out(encoding *self, lt_piece token) {
  const lt_model *model = &self->tokenizer->model;
  for (size_t start = 0, end = 0; start < token.length; start = end) {
    end = start + lt_utf8_width(token.bytes[start]);
    lt_piece character = lt_piece_slice(token, start, end);
    int32_t id = lt_trie_find(&model->ids, character);
    if (id == LT_NONE) id = model->unknown;
    if (id != LT_NONE) LT_TRY(emit(self, id, character));
  }
  return LT_OK;
}

static lt_status encode_word(encoding *self, lt_piece word) {
  lt_model *model = &self->tokenizer->model;
  LT_TRY(lt_model_cut(model, word, self->context));
  for (size_t i = 0, start = 0; i < model->cuts.count; i++) {
    lt_cut cut = model->cuts.items[i];
    lt_piece token = lt_piece_slice(word, start, cut.end);
    LT_TRY(spells_special_token(self, cut.id, token) ? spell_out(self, token) : emit(self, cut.id, token));
    start = cut.end;
  }
  self->word++;
  return LT_OK;
}

/* A split sees its piece as stretches that do and do not match, and joins some to the one before. */
typedef struct {
  encoding *encoding;
  size_t index; /* of the step */
  lt_piece piece;
  size_t start, end; /* what is gathered but not yet handed on */
  bool matched;      /* whether its last stretch matched */
} splitter;

static bool joins(lt_behavior behavior, bool before, bool matched) {
  switch (behavior) {
  case LT_WITH_PREVIOUS: return matched && !before;
  case LT_WITH_NEXT: return before && !matched;
  case LT_CONTIGUOUS: return before == matched;
  default: return false;
  }
}

static inline lt_status hand_on(splitter *self, const lt_step *step) {
  size_t start = self->start;
  self->start = self->end;
  if (start == self->end || (step->behavior == LT_REMOVED && self->matched)) return LT_OK;
  return run_steps(self->encoding, self->index + 1, lt_piece_slice(self->piece, start, self->end));
}

static inline lt_status add_stretch(splitter *self, const lt_step *step, size_t end, bool matched) {
  matched = matched != step->invert;
  if (!joins(step->behavior, self->matched, matched)) LT_TRY(hand_on(self, step));
  self->end = end;
  self->matched = matched;
  return LT_OK;
}

static lt_status split(encoding *self, size_t index, lt_piece piece) {
  const lt_step *step = &self->tokenizer->encoder.items[index];
  splitter state = {.encoding = self, .index = index, .piece = piece};
  for (lt_match match = {0}; state.end < piece.length;) {
    LT_TRY(lt_pattern_next(&step->pattern, piece, &match, self->context));
    size_t gap_end = match.found ? match.start : piece.length;
    if (gap_end > state.end) LT_TRY(add_stretch(&state, step, gap_end, false));
    if (match.found) LT_TRY(add_stretch(&state, step, match.end, true));
  }
  return hand_on(&state, step);
}

static bool stands_alone(lt_piece piece, size_t start, size_t end) {
  if (start > 0 && lt_is_word_character(lt_utf8_decode(piece.bytes + lt_utf8_previous(piece.bytes, start))))
    return false;
  return end == piece.length || !lt_is_word_character(lt_utf8_decode(piece.bytes + end));
}

/* Widens a match over the whitespace that its token takes, but not back into what is `done`. */
static lt_span widen(const lt_added_token *token, lt_piece piece, size_t start, size_t end, size_t done) {
  const uint8_t *bytes = piece.bytes;
  while (token->strip_left && start > done &&
         lt_is_whitespace(lt_utf8_decode(bytes + lt_utf8_previous(bytes, start))))
    start = lt_utf8_previous(bytes, start);
  if (token->strip_right && end < done) end = done;
  while (token->strip_right && end < piece.length && lt_is_whitespace(lt_utf8_decode(bytes + end)))
    end += lt_utf8_width(bytes[end]);
  return (lt_span){(uint32_t)start, (uint32_t)end};
}

static lt_status take_added_tokens(encoding *self, size_t index, const lt_added_index *added,
                                   lt_piece piece) {
  size_t done = 0;
  for (size_t at = 0; at < piece.length && added->trie.count > 0; at++) {
    if (!added->starts[piece.bytes[at]]) continue;
    int32_t found = LT_NONE;
    lt_piece rest = lt_piece_slice(piece, at, piece.length);
    size_t start = at, end = at + lt_trie_longest(&added->trie, LT_TRIE_ROOT, rest, &found);
    if (found == LT_NONE) continue;
    at = end - 1;
    const lt_added_token *token = &self->tokenizer->added.items[found];
    if (must_stay_plain(self, rest, token->special)) continue;
    if (token->single_word && !stands_alone(piece, start, end)) continue;
    lt_span span = widen(token, piece, start, end, done);
    if (span.start > done) LT_TRY(run_steps(self, index + 1, lt_piece_slice(piece, done, span.start)));
    LT_TRY(emit(self, token->id, lt_piece_slice(piece, span.start, span.end)));
    self->word++;
    done = span.end;
  }
  return run_steps(self, index + 1, lt_piece_slice(piece, done, piece.length));
}

static lt_status run_steps(encoding *self, size_t first, lt_piece piece) {
  lt_tokenizer *tokenizer = self->tokenizer;
  for (size_t index = first; index < tokenizer->encoder.count && piece.length > 0; index++) {
    lt_step *step = &tokenizer->encoder.items[index];
    switch (step->kind) {
    case LT_STEP_SPLIT: return split(self, index, piece);
    case LT_STEP_ADDED_TOKENS: return take_added_tokens(self, index, &tokenizer->as_typed, piece);
    case LT_STEP_NORMALIZED_TOKENS: return take_added_tokens(self, index, &tokenizer->normalized, piece);
    case LT_STEP_EDIT:
      if (step->scope != LT_FIRST || lt_piece_origin(piece, 0).start == 0)
        LT_TRY(lt_step_edit(step, &piece, self->context));
      break;
    default: break;
    }
  }
  return piece.length > 0 ? encode_word(self, piece) : LT_OK;
}

static lt_status track_origins(lt_tokenizer *tokenizer, lt_piece *text) {
  LT_TRY(LT_RESERVE(tokenizer->origins, text->length, &tokenizer->context));
  for (size_t start = 0, width = 0; start < text->length; start += width) {
    lt_utf8_check(text->bytes + start, text->length - start, &width);
    for (size_t i = 0; i < width; i++)
      tokenizer->origins.items[start + i] = (lt_span){(uint32_t)start, (uint32_t)(start + width)};
  }
  text->origins = tokenizer->origins.items;
  return LT_OK;
}

lt_status lt_tokenizer_encode(lt_tokenizer *tokenizer, lt_piece text, lt_encode_options options) {
  encoding self = {.tokenizer = tokenizer, .context = &tokenizer->context, .options = options};
  tokenizer->ids.count = tokenizer->places.count = 0;
  if (text.length > INT32_MAX)
    return lt_fail(&self.context->error, LT_INVALID, "the text is too long: over 2 GB");
  if (options.places || options.plain || tokenizer->needs_origins) LT_TRY(track_origins(tokenizer, &text));
  lt_editor editor = lt_editor_start(text, &tokenizer->repaired, self.context);
  LT_TRY(lt_edit_repair(NULL, &editor));
  LT_TRY(lt_editor_finish(&editor, &text));
  return run_steps(&self, 0, text);
}
