#include "text/trie.h"

size_t lt_trie_longest(const lt_trie *trie, lt_trie_place from, lt_piece text, int32_t *id) {
  size_t longest = 0;
  for (size_t i = 0; i < text.length && from.node != LT_NONE; i++) {
    from = lt_trie_step(trie, from, text.bytes[i]);
    if (from.id == LT_NONE) continue;
    longest = i + 1;
    *id = from.id;
  }
  return longest;
}

lt_status lt_trie_add(lt_trie *trie, lt_piece string, int32_t id, lt_text_context *context) {
  LT_TRY(lt_pair_map_reserve(trie, trie->count + string.length, context));
  lt_pair_key key = {LT_TRIE_ROOT.node, LT_TRIE_ROOT.hash};
  for (size_t i = 0; i < string.length; i++) {
    key.hash = lt_pair_hash(key.hash, string.bytes[i]);
    lt_pair *edge = lt_pair_map_add(trie, key);
    if (edge->value == LT_NONE) edge->value = (int32_t)trie->count;
    if (i + 1 == string.length) edge->id = id;
    key.first = edge->value;
  }
  return LT_OK;
}
