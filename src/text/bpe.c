/* Byte-pair encoding: start from characters, and keep merging the pair of lowest rank, leftmost first. */
#include "base/sizes.h"
#include "text/algorithms.h"
#include "text/utf8.h"

enum { FAN_OUT = 16, MAX_LEVELS = 8, NO_MERGE = INT32_MAX };

/* Level 0 has the rank of the merge that starts at each symbol, and each level above has the least of
   every FAN_OUT below. Unlike a heap it is read in order, so a huge word costs little more a byte than a
   short one, for which it is a plain list. */
typedef struct {
  int32_t *levels[MAX_LEVELS];
  int top;
} rank_tree;

static int32_t least(const int32_t *group) {
  int32_t rank = NO_MERGE;
  for (int i = 0; i < FAN_OUT; i++) rank = group[i] < rank ? group[i] : rank;
  return rank;
}

static lt_status plant_tree(rank_tree *tree, lt_model *model, size_t count, lt_text_context *context) {
  LT_TRY(LT_RESERVE(model->ranks, count + count / (FAN_OUT - 1) + (size_t)2 * MAX_LEVELS * FAN_OUT, context));
  int32_t *level = model->ranks.items;
  for (tree->top = 0;; tree->top++) {
    size_t width = (size_t)lt_round_up((int64_t)count, FAN_OUT);
    for (size_t i = 0; i < width; i++) level[i] = NO_MERGE;
    tree->levels[tree->top] = level;
    if (width == FAN_OUT) return LT_OK;
    level += width;
    count = width / FAN_OUT;
  }
}

static void set_rank(rank_tree *tree, size_t at, int32_t rank) {
  for (int level = 0; tree->levels[level][at] != rank; level++) {
    tree->levels[level][at] = rank;
    if (level == tree->top) return;
    at /= FAN_OUT;
    rank = least(tree->levels[level] + at * FAN_OUT);
  }
}

/* The symbol at which the next merge starts, or LT_NONE. */
static int32_t next_merge(const rank_tree *tree) {
  int32_t rank = least(tree->levels[tree->top]), at = 0;
  if (rank == NO_MERGE) return LT_NONE;
  for (int level = tree->top; level >= 0; level--)
    for (at *= FAN_OUT; tree->levels[level][at] != rank;) at++;
  return at;
}

static const lt_pair *merge_at(const lt_model *model, int32_t at) {
  const lt_symbol *symbols = model->symbols.items;
  int32_t next = symbols[at].next;
  if (next == LT_NONE) return NULL;
  return lt_pair_map_find(&model->merges, lt_pair_key_of(symbols[at].cut.id, symbols[next].cut.id));
}

static void rank_pair(const lt_model *model, rank_tree *tree, int32_t at) {
  const lt_pair *merge = merge_at(model, at);
  set_rank(tree, (size_t)at, merge ? merge->value : NO_MERGE);
}

static void merge_pair(lt_model *model, rank_tree *tree, int32_t at) {
  lt_symbol *symbols = model->symbols.items, *left = &symbols[at], *right = &symbols[left->next];
  left->cut = (lt_cut){merge_at(model, at)->id, right->cut.end};
  set_rank(tree, (size_t)left->next, NO_MERGE);
  left->next = right->next;
  if (left->next != LT_NONE) symbols[left->next].previous = at;
  rank_pair(model, tree, at);
  if (left->previous != LT_NONE) rank_pair(model, tree, left->previous);
}

/* Merges the cuts from `first` on. */
static lt_status merge_cuts(lt_model *model, size_t first, lt_text_context *context) {
  const int32_t count = (int32_t)(model->cuts.count - first);
  if (count < 2) return LT_OK;
  rank_tree tree;
  LT_TRY(plant_tree(&tree, model, (size_t)count, context));
  LT_TRY(LT_RESERVE(model->symbols, (size_t)count, context));
  lt_symbol *symbols = model->symbols.items;
  for (int32_t i = 0; i < count; i++)
    symbols[i] = (lt_symbol){model->cuts.items[first + (size_t)i], i - 1, i + 1 < count ? i + 1 : LT_NONE};
  for (int32_t i = 0; i < count; i++) rank_pair(model, &tree, i);
  for (int32_t at = next_merge(&tree); at != LT_NONE; at = next_merge(&tree)) merge_pair(model, &tree, at);
  model->cuts.count = first;
  for (int32_t at = 0; at != LT_NONE; at = symbols[at].next)
    model->cuts.items[model->cuts.count++] = symbols[at].cut;
  return LT_OK;
}

static int32_t character_id(const lt_model *model, lt_piece word, lt_span span) {
  lt_trie_place place = LT_TRIE_ROOT;
  if (span.start > 0) place = lt_trie_walk(&model->ids, place, lt_text_piece(&model->prefix));
  place = lt_trie_walk(&model->ids, place, lt_piece_slice(word, span.start, span.end));
  if (span.end == word.length) place = lt_trie_walk(&model->ids, place, lt_text_piece(&model->suffix));
  return place.id;
}

/* A character outside the vocabulary becomes bytes, or the unknown token, or failing both is dropped. */
lt_status lt_bpe_cut(lt_model *model, lt_piece word, lt_text_context *context) {
  const size_t first = model->cuts.count;
  bool after_unknown = false;
  for (lt_span span = {0}; span.start < word.length; span.start = span.end) {
    span.end = span.start + (uint32_t)lt_utf8_width(word.bytes[span.start]);
    int32_t id = character_id(model, word, span);
    bool known = id != LT_NONE;
    LT_TRY(known ? lt_model_emit(model, id, span.end, context)
                 : lt_model_emit_bytes(model, word, span, &known, context));
    if (!known && model->unknown != LT_NONE) {
      if (after_unknown && model->fuse_unknown) model->cuts.count--;
      LT_TRY(lt_model_emit(model, LT_NONE, span.end, context));
    }
    after_unknown = !known;
  }
  return merge_cuts(model, first, context);
}

size_t lt_bpe_independent_part(const lt_model *model, lt_piece word) {
  if (model->prefix.bytes.count > 0 || model->suffix.bytes.count > 0) return word.length;
  size_t start = 0;
  for (size_t at = lt_utf8_width(word.bytes[0]), end = 0; at < word.length; start = at, at = end) {
    end = at + lt_utf8_width(word.bytes[at]);
    lt_pair_key joint = lt_pair_key_of(lt_utf8_decode(word.bytes + start), lt_utf8_decode(word.bytes + at));
    if (!lt_pair_map_find(&model->joints, joint) &&
        lt_trie_find(&model->ids, lt_piece_slice(word, start, at)) != LT_NONE &&
        lt_trie_find(&model->ids, lt_piece_slice(word, at, end)) != LT_NONE)
      return at;
  }
  return word.length;
}

lt_status lt_bpe_add_merge(lt_model *model, lt_piece left, lt_piece right, int32_t rank,
                           lt_text_context *context) {
  lt_piece prefix = lt_text_piece(&model->prefix);
  lt_piece tail =
      lt_piece_slice(right, lt_piece_starts_with(right, prefix) ? prefix.length : 0, right.length);
  lt_trie_place start = lt_trie_walk(&model->ids, LT_TRIE_ROOT, left);
  int32_t right_id = lt_trie_find(&model->ids, right), merged = lt_trie_walk(&model->ids, start, tail).id;
  if (start.id == LT_NONE || right_id == LT_NONE || merged == LT_NONE)
    return lt_fail(&context->error, LT_INVALID,
                   "merge %d, '%.*s %.*s', needs a token that is not in the vocabulary", rank,
                   (int)left.length, left.bytes, (int)right.length, right.bytes);
  LT_TRY(lt_pair_map_reserve(&model->merges, model->merges.count + 1, context));
  LT_TRY(lt_pair_map_reserve(&model->joints, model->joints.count + 1, context));
  lt_pair *merge = lt_pair_map_add(&model->merges, lt_pair_key_of(start.id, right_id));
  merge->value = rank;
  merge->id = merged;
  int32_t last = lt_utf8_decode(left.bytes + lt_utf8_previous(left.bytes, left.length));
  lt_pair_map_add(&model->joints, lt_pair_key_of(last, lt_utf8_decode(right.bytes)));
  return LT_OK;
}
