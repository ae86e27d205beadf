#include "text/cut.h"

#include "text/algorithms.h"

enum { CACHE_BITS = 15, CACHED_BYTES = 32, CACHED_TOKENS = 6 };

/* One cache line. A word overwrites whichever had its hash before. */
struct lt_cached_word {
  uint64_t key[CACHED_BYTES / 8];
  int32_t ids[CACHED_TOKENS];
  uint8_t ends[CACHED_TOKENS];
  uint8_t length, count;
};

static lt_status cut_afresh(lt_model *model, lt_piece word, lt_text_context *context) {
  switch (model->kind) {
  case LT_BPE: return lt_bpe_cut(model, word, context);
  case LT_UNIGRAM: return lt_unigram_cut(model, word, context);
  case LT_WORD_PIECE: return lt_word_piece_cut(model, word, context);
  default: return lt_model_emit(model, lt_trie_find(&model->ids, word), word.length, context);
  }
}

static void remember(lt_cached_word *entry, const uint64_t *key, size_t length, const lt_cut *cuts,
                     size_t count) {
  memcpy(entry->key, key, CACHED_BYTES);
  entry->length = (uint8_t)length;
  entry->count = (uint8_t)count;
  for (size_t i = 0; i < count; i++) {
    entry->ids[i] = cuts[i].id;
    entry->ends[i] = (uint8_t)cuts[i].end;
  }
}

static lt_status cut_through_cache(lt_model *model, lt_piece word, lt_text_context *context) {
  if (word.length > CACHED_BYTES) return cut_afresh(model, word, context);
  uint64_t key[CACHED_BYTES / 8] = {0}, hash = 0;
  for (size_t i = 0; i < word.length; i++) key[i / 8] |= (uint64_t)word.bytes[i] << (i % 8 * 8);
  for (size_t i = 0; i * 8 < word.length; i++) hash = (hash ^ hash >> 32 ^ key[i]) * 0x9e3779b97f4a7c15U;
  lt_cached_word *entry = &model->cache[hash >> (64 - CACHE_BITS)];
  if (entry->length == word.length && memcmp(entry->key, key, CACHED_BYTES) == 0) {
    for (size_t i = 0; i < entry->count; i++)
      LT_TRY(lt_model_emit(model, entry->ids[i], entry->ends[i], context));
    return LT_OK;
  }
  size_t before = model->cuts.count;
  LT_TRY(cut_afresh(model, word, context));
  size_t count = model->cuts.count - before;
  if (count > 0 && count <= CACHED_TOKENS)
    remember(entry, key, word.length, model->cuts.items + before, count);
  return LT_OK;
}

/* Llama 2 has no pre-tokenizer, so its words are whole texts. In parts, they can use the cache. */
static lt_status cut_in_parts(lt_model *model, lt_piece word, lt_text_context *context) {
  for (size_t start = 0, end = 0; start < word.length; start = end) {
    size_t before = model->cuts.count;
    end = start + lt_bpe_independent_part(model, lt_piece_slice(word, start, word.length));
    LT_TRY(cut_through_cache(model, lt_piece_slice(word, start, end), context));
    for (size_t i = before; i < model->cuts.count; i++) model->cuts.items[i].end += (uint32_t)start;
  }
  return LT_OK;
}

lt_status lt_model_cut(lt_model *model, lt_piece word, lt_text_context *context) {
  if (!model->cache)
    model->cache =
        lt_allocate_zeroed(context->heap, 1 << CACHE_BITS, sizeof(lt_cached_word), &context->error);
  if (!model->cache) return LT_NO_MEMORY;
  model->cuts.count = 0;
  int32_t whole = model->ignore_merges ? lt_trie_find(&model->ids, word) : LT_NONE;
  if (whole != LT_NONE) return lt_model_emit(model, whole, word.length, context);
  if (model->kind == LT_BPE && word.length > CACHED_BYTES) return cut_in_parts(model, word, context);
  return cut_through_cache(model, word, context);
}
