/* A tokenizer's tokens as bytes, arranged so that a matcher can try them all quickly. */
#ifndef LT_TEXT_GRAMMAR_VOCABULARY_H
#define LT_TEXT_GRAMMAR_VOCABULARY_H

#include "text/grammar/expression.h"
#include "text/pair_map.h"

struct lt_tokenizer;

/* A longer token is never allowed. Real ones are runs of spaces or dashes, which shorter tokens can spell. */
enum { LT_LONGEST_TOKEN = 255 };

/* Plain tokens of up to this many characters have masks by length. More would shrink the trie of the longer
   ones, but lengthen the proof that a state takes them all. */
enum { LT_SHORT_TOKEN = 16 };

/* A trie lies flat, in preorder, so a walk reads it in order and skips a refused byte's subtree in one jump.
   Tokens with the same bytes are siblings, of which the last has the children. */
typedef struct {
  uint32_t byte : 8, token : 24; /* the vocabulary's `size` where no token ends */
  uint32_t depth : 8, skip : 24; /* how many bytes lie before it; the first node after its subtree */
} lt_token_node;

typedef LT_LIST(lt_token_node) lt_token_trie;

/* A plain token is whole characters that a JSON string can hold unescaped. Nearly all tokens are, and inside
   a string they are allowed together, from a ready mask. Only the others need a walk. */
typedef enum { LT_ALL_TOKENS, LT_LONG_PLAIN_TOKENS, LT_OTHER_TOKENS, LT_TRIE_COUNT } lt_trie_kind;

static inline bool lt_is_plain_ascii(uint8_t byte) {
  return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

/* Tokens that share their first `depth` bytes, and wait to be put in a trie. */
typedef struct {
  uint32_t first, count, depth;
} lt_token_group;

typedef struct {
  lt_text_context context;
  uint32_t size;     /* one more than the highest id */
  size_t mask_words; /* a mask has a bit for each id, and one for `size` */
  lt_token_list spellings;
  lt_token_list openings; /* as a text's first token, where many decoders drop a space; empty if the same */
  lt_byte_set alphabet;   /* the bytes that occur in tokens */
  bool spells_bytewise;   /* each of those is a token by itself */
  lt_token_trie tries[LT_TRIE_COUNT];
  uint32_t roots[256]; /* each byte's first node in the trie of all tokens, or the trie's end */
  uint32_t *plain; /* masks of the plain tokens of at most 0, 1, ... LT_SHORT_TOKEN characters, then of all */

  struct {
    int trie;
    LT_LIST(uint32_t) ids[LT_TRIE_COUNT];
    LT_LIST(uint32_t) sorted;
    LT_LIST(lt_token_group) groups;
    LT_LIST(uint32_t) open; /* the nodes whose subtrees are unfinished, by depth */
  } building;
} lt_vocabulary;

/* Does about a millisecond of building. `vocabulary` starts zeroed, with a heap, and is of no use after a
   failure. Special tokens spell nothing, except those in `spelled`. */
lt_status lt_vocabulary_build(lt_vocabulary *vocabulary, struct lt_tokenizer *tokenizer,
                              const int64_t *spelled, size_t spelled_count, bool *done);
void lt_vocabulary_release(lt_vocabulary *vocabulary);

/* Any bytes. Empty for a token that spells nothing. */
lt_piece lt_spelling(const lt_vocabulary *vocabulary, int64_t id, bool opening);

/* Moves from a node of the trie of all tokens, or from LT_NONE for the root, to its child. Gives LT_NONE if
   there is none, and tells whether a token ends there. */
int32_t lt_vocabulary_child(const lt_vocabulary *vocabulary, int32_t parent, uint8_t byte, bool *is_token);

#endif
