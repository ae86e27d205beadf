/* A tokenizer's model: its vocabulary, and the scratch lists in which algorithms.h cuts a word into tokens.
 */
#ifndef LT_TEXT_MODEL_H
#define LT_TEXT_MODEL_H

#include "text/trie.h"

enum { LT_MAX_TOKEN_ID = (1 << 22) - 1, LT_MAX_TOKEN_BYTES = 4096 };

typedef enum { LT_BPE, LT_WORD_PIECE, LT_UNIGRAM, LT_WORD_LEVEL } lt_model_kind;

typedef struct {
  lt_span text; /* in the model's strings; empty for an unused id */
  double score; /* Unigram's */
  bool special;
} lt_entry;

/* A token of a word. It ends at byte `end`, and starts where the one before ends. */
typedef struct {
  int32_t id;
  uint32_t end;
} lt_cut;

/* BPE's tokens while they merge: a doubly linked list. */
typedef struct {
  lt_cut cut;
  int32_t previous, next;
} lt_symbol;

/* Unigram's best path to a byte, and its last token. */
typedef struct {
  double score;
  int32_t id;
  uint32_t start;
} lt_path;

typedef struct lt_cached_word lt_cached_word;

typedef struct {
  lt_model_kind kind;
  int32_t unknown;        /* or LT_NONE */
  lt_text prefix, suffix; /* of tokens that continue a word, and that end one */
  bool byte_fallback, fuse_unknown, ignore_merges;
  size_t max_word_characters;

  lt_text strings;
  LT_LIST(lt_entry) entries; /* by id, added tokens included */
  lt_trie ids;
  double lowest_score;
  int32_t last_rank;
  lt_pair_map merges; /* two ids to a rank and an id */
  lt_pair_map joints; /* the pairs of characters that some merge brings together */

  LT_LIST(lt_cut) cuts; /* the result */
  LT_LIST(lt_symbol) symbols;
  LT_LIST(int32_t) ranks;
  LT_LIST(lt_path) paths;
  lt_cached_word *cache;
} lt_model;

/* Gives an id its text for decoding only. */
lt_status lt_model_name_id(lt_model *model, int64_t id, lt_piece token, lt_text_context *context);
lt_status lt_model_add_token(lt_model *model, int64_t id, lt_piece token, double score,
                             lt_text_context *context);

/* Empty if the id is unused. */
lt_piece lt_model_token(const lt_model *model, int64_t id);

/* Frees the scratch lists that have room for more than `kept` items. */
void lt_model_trim(lt_model *model, size_t kept);
void lt_model_release(lt_model *model);

/* Appends a token. An id of LT_NONE is the unknown token, and an error if there is none. */
lt_status lt_model_emit(lt_model *model, int32_t id, size_t end, lt_text_context *context);

/* Appends a span of the word as <0x41> tokens if the model can, and tells whether. */
lt_status lt_model_emit_bytes(lt_model *model, lt_piece word, lt_span span, bool *emitted,
                              lt_text_context *context);

#endif
