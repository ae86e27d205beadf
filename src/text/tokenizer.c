#include "text/tokenizer.h"

lt_status lt_tokenizer_add_step(lt_tokenizer *tokenizer, lt_steps *steps, lt_step **step) {
  if (steps->count == LT_MAX_STEPS)
    return lt_fail(&tokenizer->context.error, LT_INVALID, "it has more than %d steps", LT_MAX_STEPS);
  LT_TRY(LT_PUSH(*steps, (lt_step){0}, &tokenizer->context));
  *step = &steps->items[steps->count - 1];
  return LT_OK;
}

static lt_status normalize(lt_tokenizer *tokenizer, lt_piece *piece) {
  for (size_t i = 0; i < tokenizer->encoder.count; i++) {
    lt_step *step = &tokenizer->encoder.items[i];
    if (step->kind == LT_STEP_NORMALIZED_TOKENS) break;
    if (step->kind == LT_STEP_EDIT) LT_TRY(lt_step_edit(step, piece, &tokenizer->context));
  }
  return LT_OK;
}

lt_status lt_tokenizer_add_token(lt_tokenizer *tokenizer, lt_piece content, lt_added_token token) {
  lt_text_context *context = &tokenizer->context;
  lt_added_index *index = token.normalized ? &tokenizer->normalized : &tokenizer->as_typed;
  LT_TRY(lt_model_name_id(&tokenizer->model, token.id, content, context));
  tokenizer->model.entries.items[token.id].special = token.special;
  LT_TRY(LT_PUSH(tokenizer->added, token, context));
  if (token.normalized) LT_TRY(normalize(tokenizer, &content));
  if (content.length > 0) index->starts[content.bytes[0]] = true;
  return lt_trie_add(&index->trie, content, (int32_t)tokenizer->added.count - 1, context);
}

static void trim_steps(lt_steps *steps, size_t kept) {
  for (size_t i = 0; i < steps->count; i++) lt_text_clear(&steps->items[i].output, kept);
}

static void trim_tokens(lt_token_list *tokens, size_t kept) {
  lt_text_clear(&tokens->text, kept);
  LT_CLEAR(tokens->ends, kept);
}

void lt_tokenizer_trim(lt_tokenizer *tokenizer, size_t kept) {
  lt_model_trim(&tokenizer->model, kept);
  trim_steps(&tokenizer->encoder, kept);
  trim_steps(&tokenizer->decoder, kept);
  trim_tokens(&tokenizer->tokens, kept);
  trim_tokens(&tokenizer->next_tokens, kept);
  lt_text_clear(&tokenizer->repaired, kept);
  LT_CLEAR(tokenizer->ids, kept);
  LT_CLEAR(tokenizer->places, kept);
  LT_CLEAR(tokenizer->origins, kept);
}

static void release_steps(lt_steps *steps) {
  for (size_t i = 0; i < steps->count; i++) {
    lt_pattern_release(&steps->items[i].pattern);
    lt_text_clear(&steps->items[i].content, 0);
  }
  LT_CLEAR(*steps, 0);
}

void lt_tokenizer_release(lt_tokenizer *tokenizer) {
  lt_tokenizer_trim(tokenizer, 0);
  lt_model_release(&tokenizer->model);
  release_steps(&tokenizer->encoder);
  release_steps(&tokenizer->decoder);
  LT_CLEAR(tokenizer->added, 0);
  lt_free(tokenizer->as_typed.trie.slots);
  lt_free(tokenizer->normalized.trie.slots);
  *tokenizer = (lt_tokenizer){0};
}
