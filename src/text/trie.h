/* A trie from strings to ids. An edge maps a node and a byte to the next node, and to the id of the string
   that ends there. */
#ifndef LT_TEXT_TRIE_H
#define LT_TEXT_TRIE_H

#include "text/pair_map.h"
#include "text/piece.h"

typedef lt_pair_map lt_trie;

/* Where a walk has got to. Off the trie, `node` and `id` are LT_NONE. The hash is of the bytes walked, so the
   processor can fetch the next edge before this one has arrived. */
typedef struct {
  int32_t node, id;
  uint32_t hash;
} lt_trie_place;

#define LT_TRIE_ROOT ((lt_trie_place){0, LT_NONE, 0})

static inline lt_trie_place lt_trie_step(const lt_trie *trie, lt_trie_place from, uint8_t byte) {
  lt_pair_key key = {from.node, lt_pair_hash(from.hash, byte)};
  const lt_pair *edge = lt_pair_map_find(trie, key);
  return edge ? (lt_trie_place){edge->value, edge->id, key.hash} : (lt_trie_place){LT_NONE, LT_NONE, 0};
}

static inline lt_trie_place lt_trie_walk(const lt_trie *trie, lt_trie_place from, lt_piece path) {
  for (size_t i = 0; i < path.length && from.node != LT_NONE; i++)
    from = lt_trie_step(trie, from, path.bytes[i]);
  return from;
}

/* The string's id, or LT_NONE. */
static inline int32_t lt_trie_find(const lt_trie *trie, lt_piece string) {
  return lt_trie_walk(trie, LT_TRIE_ROOT, string).id;
}

/* The length of the text's longest prefix that leads from there to an id; 0 if none does. */
size_t lt_trie_longest(const lt_trie *trie, lt_trie_place from, lt_piece text, int32_t *id);

/* A later id replaces an earlier one. The empty string is never found. */
lt_status lt_trie_add(lt_trie *trie, lt_piece string, int32_t id, lt_text_context *context);

#endif
