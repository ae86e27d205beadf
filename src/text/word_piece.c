/* WordPiece: the longest token first. A word that cannot be finished is one unknown token. */
#include "text/algorithms.h"
#include "text/utf8.h"

static size_t count_characters(lt_piece word) {
  size_t count = 0;
  for (size_t i = 0; i < word.length; i++) count += !lt_utf8_is_continuation(word.bytes[i]);
  return count;
}

lt_status lt_word_piece_cut(lt_model *model, lt_piece word, lt_text_context *context) {
  if (count_characters(word) > model->max_word_characters)
    return lt_model_emit(model, LT_NONE, word.length, context);
  const lt_trie_place continuing = lt_trie_walk(&model->ids, LT_TRIE_ROOT, lt_text_piece(&model->prefix));
  const size_t before = model->cuts.count;
  for (size_t at = 0; at < word.length;) {
    int32_t id = LT_NONE;
    lt_piece rest = lt_piece_slice(word, at, word.length);
    at += lt_trie_longest(&model->ids, at == 0 ? LT_TRIE_ROOT : continuing, rest, &id);
    if (id == LT_NONE) {
      model->cuts.count = before;
      at = word.length;
    }
    LT_TRY(lt_model_emit(model, id, at, context));
  }
  return LT_OK;
}
