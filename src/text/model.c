#include "text/model.h"

lt_status lt_model_name_id(lt_model *model, int64_t id, lt_piece token, lt_text_context *context) {
  if (id < 0 || id > LT_MAX_TOKEN_ID)
    return lt_fail(&context->error, LT_INVALID, "the id %lld is not from 0 to %d", (long long)id,
                   LT_MAX_TOKEN_ID);
  if (token.length > LT_MAX_TOKEN_BYTES)
    return lt_fail(&context->error, LT_INVALID, "token %lld is longer than %d bytes", (long long)id,
                   LT_MAX_TOKEN_BYTES);
  LT_TRY(LT_RESERVE(model->entries, (size_t)id + 1, context));
  while (model->entries.count <= (size_t)id) model->entries.items[model->entries.count++] = (lt_entry){0};
  size_t start = model->strings.bytes.count;
  LT_TRY(lt_text_append(&model->strings, token, context));
  model->entries.items[id].text = (lt_span){(uint32_t)start, (uint32_t)(start + token.length)};
  return LT_OK;
}

lt_status lt_model_add_token(lt_model *model, int64_t id, lt_piece token, double score,
                             lt_text_context *context) {
  if (model->entries.count == 0 || score < model->lowest_score) model->lowest_score = score;
  LT_TRY(lt_model_name_id(model, id, token, context));
  model->entries.items[id].score = score;
  return lt_trie_add(&model->ids, token, (int32_t)id, context);
}

lt_piece lt_model_token(const lt_model *model, int64_t id) {
  lt_span text =
      id >= 0 && (uint64_t)id < model->entries.count ? model->entries.items[id].text : (lt_span){0};
  return lt_piece_slice(lt_text_piece(&model->strings), text.start, text.end);
}

lt_status lt_model_emit(lt_model *model, int32_t id, size_t end, lt_text_context *context) {
  lt_cut cut = {id == LT_NONE ? model->unknown : id, (uint32_t)end};
  if (cut.id == LT_NONE)
    return lt_fail(
        &context->error, LT_INVALID,
        "the text has a piece that is not in the vocabulary, and the vocabulary has no unknown token");
  return LT_PUSH(model->cuts, cut, context);
}

static int32_t byte_token(const lt_model *model, uint8_t byte) {
  static const char digits[] = "0123456789ABCDEF";
  const char name[] = {'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>', '\0'};
  return lt_trie_find(&model->ids, lt_piece_of(name));
}

lt_status lt_model_emit_bytes(lt_model *model, lt_piece word, lt_span span, bool *emitted,
                              lt_text_context *context) {
  size_t before = model->cuts.count;
  *emitted = model->byte_fallback;
  for (size_t at = span.start; at < span.end && *emitted; at++) {
    int32_t id = byte_token(model, word.bytes[at]);
    *emitted = id != LT_NONE;
    if (*emitted) LT_TRY(lt_model_emit(model, id, at + 1, context));
  }
  if (!*emitted) model->cuts.count = before;
  return LT_OK;
}

void lt_model_trim(lt_model *model, size_t kept) {
  LT_CLEAR(model->cuts, kept);
  LT_CLEAR(model->symbols, kept);
  LT_CLEAR(model->ranks, kept);
  LT_CLEAR(model->paths, kept);
}

void lt_model_release(lt_model *model) {
  lt_model_trim(model, 0);
  lt_text_clear(&model->prefix, 0);
  lt_text_clear(&model->suffix, 0);
  lt_text_clear(&model->strings, 0);
  LT_CLEAR(model->entries, 0);
  lt_free(model->ids.slots);
  lt_free(model->merges.slots);
  lt_free(model->joints.slots);
  lt_free(model->cache);
}
