/* Unigram: the sequence of tokens with the best total score, by Viterbi's algorithm. */
#include "text/algorithms.h"
#include "text/utf8.h"

static const double UNKNOWN_PENALTY = 10;
static const uint32_t UNREACHED = UINT32_MAX;

/* The earlier candidate wins a tie. */
static void offer(lt_path *path, double score, int32_t id, size_t start) {
  if (path->start == UNREACHED || score > path->score) *path = (lt_path){score, id, (uint32_t)start};
}

static void extend_paths(const lt_model *model, lt_piece word, size_t start) {
  lt_path *paths = model->paths.items;
  const size_t character_end = start + lt_utf8_width(word.bytes[start]);
  bool known = false;
  lt_trie_place place = LT_TRIE_ROOT;
  for (size_t end = start + 1; end <= word.length && place.node != LT_NONE; end++) {
    place = lt_trie_step(&model->ids, place, word.bytes[end - 1]);
    if (place.id == LT_NONE) continue;
    offer(&paths[end], model->entries.items[place.id].score + paths[start].score, place.id, start);
    known |= end == character_end;
  }
  double unknown_score = model->lowest_score - UNKNOWN_PENALTY;
  if (!known) offer(&paths[character_end], unknown_score + paths[start].score, model->unknown, start);
}

/* Turns the best path round: afterwards a token's id stands at its start, with its end in `start`. */
static void reverse_path(lt_path *paths, size_t length) {
  lt_path last = paths[length];
  for (size_t end = length; end > 0;) {
    size_t start = last.start;
    lt_path before = paths[start];
    paths[start] = (lt_path){.id = last.id, .start = (uint32_t)end};
    last = before;
    end = start;
  }
}

static lt_status emit_unknown(lt_model *model, lt_piece word, lt_span span, lt_text_context *context) {
  int32_t id = lt_trie_find(&model->ids, lt_piece_slice(word, span.start, span.end));
  bool emitted = false;
  if (id == LT_NONE) LT_TRY(lt_model_emit_bytes(model, word, span, &emitted, context));
  return emitted ? LT_OK : lt_model_emit(model, id, span.end, context);
}

lt_status lt_unigram_cut(lt_model *model, lt_piece word, lt_text_context *context) {
  LT_TRY(LT_RESERVE(model->paths, word.length + 1, context));
  lt_path *paths = model->paths.items;
  for (size_t at = 0; at <= word.length; at++) paths[at] = (lt_path){0, LT_NONE, UNREACHED};
  for (size_t at = 0; at < word.length; at += lt_utf8_width(word.bytes[at])) extend_paths(model, word, at);
  reverse_path(paths, word.length);
  for (uint32_t start = 0, end = 0; start < word.length; start = end) {
    end = paths[start].start;
    if (paths[start].id != model->unknown) {
      LT_TRY(lt_model_emit(model, paths[start].id, end, context));
      continue;
    }
    while (end < word.length && paths[end].id == model->unknown) end = paths[end].start;
    LT_TRY(emit_unknown(model, word, (lt_span){start, end}, context));
  }
  return LT_OK;
}
