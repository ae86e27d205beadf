/* Decoding. Each step turns a list of tokens into another, and the last list, end to end, is the text. */
#include "text/tokenizer.h"
#include "text/unicode.h"
#include "text/utf8.h"

static bool in_scope(lt_scope scope, size_t index, size_t count) {
  switch (scope) {
  case LT_FIRST: return index == 0;
  case LT_NOT_FIRST: return index > 0;
  case LT_LAST: return index + 1 == count;
  case LT_NOT_LAST: return index + 1 < count;
  default: return true;
  }
}

static lt_status edit_each(lt_tokenizer *self, lt_step *step) {
  const size_t count = self->tokens.ends.count;
  for (size_t i = 0; i < count; i++) {
    lt_piece token = lt_token_list_at(&self->tokens, i);
    if (in_scope(step->scope, i, count)) LT_TRY(lt_step_edit(step, &token, &self->context));
    LT_TRY(lt_token_list_append(&self->next_tokens, token, &self->context));
  }
  return LT_OK;
}

static int hex_digit(uint8_t digit) {
  if (digit >= '0' && digit <= '9') return digit - '0';
  return (digit | 0x20) >= 'a' && (digit | 0x20) <= 'f' ? (digit | 0x20) - 'a' + 10 : -1;
}

/* The byte that a token such as <0x41> stands for, or -1. */
static int fallback_byte(lt_piece token) {
  if (token.length != 6 || !lt_piece_starts_with(token, lt_piece_of("<0x")) || token.bytes[5] != '>')
    return -1;
  int high = hex_digit(token.bytes[3]), low = hex_digit(token.bytes[4]);
  return high < 0 || low < 0 ? -1 : high * 16 + low;
}

/* Unless the whole run is valid, each of its bytes becomes U+FFFD. */
static lt_status flush_bytes(lt_tokenizer *self, lt_text *run) {
  lt_piece bytes = lt_text_piece(run);
  run->bytes.count = 0;
  if (bytes.length > 0 && lt_utf8_valid_prefix(bytes.bytes, bytes.length) == bytes.length)
    return lt_token_list_append(&self->next_tokens, bytes, &self->context);
  for (size_t i = 0; i < bytes.length; i++)
    LT_TRY(lt_token_list_append(&self->next_tokens, lt_piece_of("\ufffd"), &self->context));
  return LT_OK;
}

static lt_status join_fallback_bytes(lt_tokenizer *self, lt_text *run) {
  run->bytes.count = 0;
  for (size_t i = 0; i < self->tokens.ends.count; i++) {
    lt_piece token = lt_token_list_at(&self->tokens, i);
    int byte = fallback_byte(token);
    if (byte >= 0) {
      LT_TRY(LT_PUSH(run->bytes, (uint8_t)byte, &self->context));
    } else {
      LT_TRY(flush_bytes(self, run));
      LT_TRY(lt_token_list_append(&self->next_tokens, token, &self->context));
    }
  }
  return flush_bytes(self, run);
}

/* A token with a character that is no symbol, as an added one may have, stands for itself. */
static lt_status append_symbol_bytes(lt_text *bytes, lt_piece token, lt_text_context *context) {
  const size_t before = bytes->bytes.count;
  for (size_t at = 0; at < token.length; at += lt_utf8_width(token.bytes[at])) {
    int byte = lt_symbol_byte(lt_utf8_decode(token.bytes + at));
    if (byte < 0) {
      bytes->bytes.count = before;
      return lt_text_append(bytes, token, context);
    }
    LT_TRY(LT_PUSH(bytes->bytes, (uint8_t)byte, context));
  }
  return LT_OK;
}

static lt_status join_symbols(lt_tokenizer *self, lt_text *bytes) {
  bytes->bytes.count = 0;
  for (size_t i = 0; i < self->tokens.ends.count; i++)
    LT_TRY(append_symbol_bytes(bytes, lt_token_list_at(&self->tokens, i), &self->context));
  lt_piece text = lt_text_piece(bytes);
  lt_editor editor = lt_editor_start(text, &self->repaired, &self->context);
  LT_TRY(lt_edit_repair(NULL, &editor));
  LT_TRY(lt_editor_finish(&editor, &text));
  return lt_token_list_append(&self->next_tokens, text, &self->context);
}

static lt_status run_step(lt_tokenizer *self, lt_step *step) {
  switch (step->kind) {
  case LT_STEP_EDIT: return edit_each(self, step);
  case LT_STEP_BYTE_FALLBACK: return join_fallback_bytes(self, &step->output);
  case LT_STEP_BYTE_LEVEL: return join_symbols(self, &step->output);
  default: return lt_token_list_append(&self->next_tokens, lt_text_piece(&self->tokens.text), &self->context);
  }
}

/* Makes the list just written the one to read, and empties the other. */
static void turn(lt_tokenizer *self) {
  lt_token_list spent = self->tokens;
  spent.text.bytes.count = spent.ends.count = 0;
  self->tokens = self->next_tokens;
  self->next_tokens = spent;
}

lt_status lt_tokenizer_decode(lt_tokenizer *tokenizer, bool skip_special_tokens, lt_piece *text) {
  turn(tokenizer);
  for (size_t i = 0; i < tokenizer->ids.count; i++) {
    int32_t id = tokenizer->ids.items[i];
    lt_piece token = lt_model_token(&tokenizer->model, id);
    if (token.length == 0 || (skip_special_tokens && tokenizer->model.entries.items[id].special)) continue;
    LT_TRY(lt_token_list_append(&tokenizer->next_tokens, token, &tokenizer->context));
  }
  turn(tokenizer);
  for (size_t i = 0; i < tokenizer->decoder.count; i++) {
    LT_TRY(run_step(tokenizer, &tokenizer->decoder.items[i]));
    turn(tokenizer);
  }
  *text = lt_text_piece(&tokenizer->tokens.text);
  return LT_OK;
}

static bool joins_tokens(const lt_step *step) {
  return step->kind == LT_STEP_FUSE || step->kind == LT_STEP_BYTE_LEVEL;
}

/* An edit that follows a joining of the tokens strips the text's start. */
bool lt_tokenizer_edits_opening(const lt_tokenizer *tokenizer) {
  bool joined = false;
  for (size_t i = 0; i < tokenizer->decoder.count; i++) {
    const lt_step *step = &tokenizer->decoder.items[i];
    if (step->kind == LT_STEP_EDIT && (joined || step->scope == LT_FIRST || step->scope == LT_NOT_FIRST))
      return true;
    joined |= joins_tokens(step);
  }
  return false;
}

lt_status lt_tokenizer_spell(lt_tokenizer *tokenizer, int32_t id, bool opening, lt_piece *bytes) {
  lt_text_context *context = &tokenizer->context;
  bool joined = false;
  *bytes = lt_model_token(&tokenizer->model, id);
  for (size_t i = 0; i < tokenizer->decoder.count; i++) {
    lt_step *step = &tokenizer->decoder.items[i];
    if (lt_utf8_valid_prefix(bytes->bytes, bytes->length) < bytes->length)
      break; /* steps take only whole text */
    const int byte = step->kind == LT_STEP_BYTE_FALLBACK ? fallback_byte(*bytes) : -1;
    if (step->kind == LT_STEP_EDIT) {
      if (joined ? opening : in_scope(step->scope, opening ? 0 : 1, SIZE_MAX))
        LT_TRY(lt_step_edit(step, bytes, context));
    } else if (byte >= 0 || step->kind == LT_STEP_BYTE_LEVEL) {
      step->output.bytes.count = 0;
      LT_TRY(byte >= 0 ? LT_PUSH(step->output.bytes, (uint8_t)byte, context)
                       : append_symbol_bytes(&step->output, *bytes, context));
      *bytes = lt_text_piece(&step->output);
    }
    joined |= joins_tokens(step);
  }
  return LT_OK;
}
