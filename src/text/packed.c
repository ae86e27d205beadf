#include "text/packed.h"

#include "text/algorithms.h"

#include "text/utf8.h"

/* Each `take` gives false unless what it asks for comes next. */

static bool take_bytes(lt_piece *rest, void *bytes, size_t length) {
  if (rest->length < length) return false;
  memcpy(bytes, rest->bytes, length);
  *rest = lt_piece_slice(*rest, length, rest->length);
  return true;
}

static bool take_tag(lt_piece *rest, uint8_t tag) {
  return rest->length > 0 && rest->bytes[0] == tag && take_bytes(rest, &tag, 1);
}

static bool take_number(lt_piece *rest, double *number) {
  return take_tag(rest, LT_PACKED_NUMBER) && take_bytes(rest, number, sizeof *number);
}

static bool take_string(lt_piece *rest, lt_piece *string) {
  uint32_t length = 0;
  if (!take_tag(rest, LT_PACKED_STRING) || !take_bytes(rest, &length, sizeof length) || length > rest->length)
    return false;
  *string = lt_piece_slice(*rest, 0, length);
  *rest = lt_piece_slice(*rest, length, rest->length);
  return lt_utf8_valid_prefix(string->bytes, length) == length;
}

static bool at_end(lt_piece *rest) {
  if (!take_tag(rest, LT_PACKED_END)) return false;
  rest->length = 0;
  return true;
}

lt_status lt_load_ids(lt_model *model, lt_piece *rest, size_t count, lt_text_context *context) {
  for (size_t i = 0; i < count && !at_end(rest); i++) {
    lt_piece token = lt_piece_of("");
    double id = 0;
    if (!take_string(rest, &token) || !take_number(rest, &id) || !(id >= 0 && id <= LT_MAX_TOKEN_ID) ||
        id != (int32_t)id)
      return lt_fail(&context->error, LT_INVALID, "the id of '%.*s' is not an integer from 0 to %d",
                     (int)token.length, token.bytes, LT_MAX_TOKEN_ID);
    LT_TRY(lt_model_add_token(model, (int32_t)id, token, 0, context));
  }
  return LT_OK;
}

lt_status lt_load_scores(lt_model *model, lt_piece *rest, size_t count, lt_text_context *context) {
  for (size_t i = 0; i < count && !at_end(rest); i++) {
    lt_piece token;
    double score = 0;
    if (!take_tag(rest, LT_PACKED_ARRAY) || !take_string(rest, &token) || !take_number(rest, &score) ||
        !take_tag(rest, LT_PACKED_END))
      return lt_fail(&context->error, LT_INVALID,
                     "the vocabulary's entry for id %zu is not a token and a score", model->entries.count);
    LT_TRY(lt_model_add_token(model, (int64_t)model->entries.count, token, score, context));
  }
  return LT_OK;
}

static bool take_merge(lt_piece *rest, lt_piece *left, lt_piece *right) {
  if (take_tag(rest, LT_PACKED_ARRAY))
    return take_string(rest, left) && take_string(rest, right) && take_tag(rest, LT_PACKED_END);
  lt_piece both;
  const uint8_t *space = take_string(rest, &both) ? memchr(both.bytes, ' ', both.length) : NULL;
  if (!space) return false;
  *left = lt_piece_slice(both, 0, (size_t)(space - both.bytes));
  *right = lt_piece_slice(both, left->length + 1, both.length);
  return true;
}

lt_status lt_load_merges(lt_model *model, lt_piece *rest, size_t count, lt_text_context *context) {
  LT_TRY(lt_pair_map_reserve(&model->merges, model->entries.count, context)); /* most tokens have one */
  for (size_t i = 0; i < count && !at_end(rest); i++) {
    lt_piece left, right;
    if (!take_merge(rest, &left, &right))
      return lt_fail(&context->error, LT_INVALID, "merge %d is not a pair of tokens", model->last_rank + 1);
    LT_TRY(lt_bpe_add_merge(model, left, right, ++model->last_rank, context));
  }
  return LT_OK;
}
