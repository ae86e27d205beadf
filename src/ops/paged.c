/* The ops that read and write a paged KV cache.

   A block is uint8 [key heads, layers * slab bytes]: a slab (kernels/paged.h) for each head and layer. An op
   takes the blocks of all its sequences as one tensor list, in which each sequence's are adjacent and in
   order, and writes to them. Tokens lie end to end, whatever their sequence, and each has a place: int32 [2],
   the index that its sequence's first block has or would have in the list, and its position counted from 1.
 */
#include "ops/slabs.h"
#include "tensor/list.h"

#include <string.h>

enum { TOKENS_STORED_IN_TILE = 16 };

/* One layer's slabs in a list of blocks. */
typedef struct {
  const lt_tensor_list *blocks;
  lt_slab_format format;
  int64_t heads, offset;
} layer_slabs;

enum { LAYER = LT_SLAB_INTEGERS, LAYER_INTEGERS };

static lt_status read_slabs(const lt_call *call, const lt_tensor *blocks, layer_slabs *slabs,
                            lt_error *error) {
  LT_TRY(lt_read_slab_format(call, &slabs->format, error));
  LT_REQUIRE(blocks->list && blocks->rank == 1, error);
  LT_REQUIRE(call->integers[LAYER] >= 0 && call->integers[LAYER] < LT_SLAB_MAX_SIZE, error);
  int64_t bytes = lt_slab_offsets_of(slabs->format, LT_BLOCK_POSITIONS).end;
  slabs->blocks = blocks->list;
  slabs->heads = blocks->shape[0];
  slabs->offset = call->integers[LAYER] * bytes;
  for (int64_t i = 0; i < blocks->list->count && slabs->heads > 0; i++) {
    const lt_list_item *block = &blocks->list->items[i];
    LT_REQUIRE(block->rows == slabs->heads && block->row_bytes >= slabs->offset + bytes, error);
    LT_REQUIRE(((uintptr_t)block->data | (uintptr_t)block->row_bytes) % sizeof(float) == 0, error);
  }
  return LT_OK;
}

typedef struct {
  int32_t first_block, end;
} token_place;

static bool are_places(const lt_tensor *places, int64_t tokens) {
  return tokens < LT_SLAB_MAX_SIZE && lt_is_dense(places, LT_INT32, 2 * tokens);
}

/* The positions that a token sees, its own being the last. A window of 0 is none. */
static lt_span reach_of(token_place place, int64_t window) {
  return (lt_span){window > 0 ? lt_max(place.end - window, 0) : 0, place.end};
}

/* Faults unless the list has the blocks of those positions. */
static bool is_listed(const lt_call *call, const layer_slabs *slabs, token_place place, lt_span positions) {
  bool listed = positions.end > 0 && place.first_block + positions.first / LT_BLOCK_POSITIONS >= 0 &&
                place.first_block + (positions.end - 1) / LT_BLOCK_POSITIONS < slabs->blocks->count;
  if (!listed) lt_call_fault(call, "the cache does not hold a position that the layer reads");
  return listed;
}

static char *slab_at(const layer_slabs *slabs, token_place place, int64_t head, int64_t position) {
  const lt_list_item *block = &slabs->blocks->items[place.first_block + position / LT_BLOCK_POSITIONS];
  return block->data + head * block->row_bytes + slabs->offset;
}

/* Whether it is float32 [1, tokens, heads, width]. */
static bool is_by_head(const lt_tensor *x, int64_t tokens, int64_t heads, int64_t width) {
  const lt_tensor wanted = {.rank = 4, .shape = {1, tokens, heads, width}};
  return lt_same_shape(x, &wanted) && lt_has_float_rows(x);
}

static float *head_of(const lt_tensor *x, int64_t token, int64_t head) {
  return (float *)x->data + token * x->strides[1] + head * x->strides[2];
}

/* paged_attention.

   inputs    q [1, tokens, heads, width] and its places; optionally k and v [1, new, key heads, width] and
   their places, where they are stored first; optionally a bias [1, heads or 1, tokens or 1, longest]; the
             blocks [key heads]
   integers  the slabs' format, the layer, the window (0 for none), the largest position of a query
   reals     the scale
   outputs   like q */
enum { Q, Q_PLACES, K, V, KV_PLACES, BIAS, BLOCKS, ATTENTION_INPUTS };
enum { WINDOW = LAYER_INTEGERS, LONGEST, ATTENTION_INTEGERS };
enum { STORE, ATTEND, MERGE };

/* A few tokens make too few tiles, so their segments are shared out too, and each leaves its softmax in the
   shared memory. These bound the tokens, and the tokens times the segments. */
enum { MOST_SPLIT_TOKENS = 32, MOST_SPLIT_SEGMENTS = 2048 };

/* A tile takes several segments, of which all but the first are prefetched, as far as a head still makes
 * SPLITS tiles. */
enum { SPLITS = 4, MOST_TILE_SEGMENTS = 8 };

/* The queries that take a segment together: more use each key more often, and fewer make shorter tiles.
   TILE_WORK bounds the queries times the keys times the width. */
enum { MOST_QUERIES = 48, FEWEST_QUERIES = 8, TILE_WORK = 1 << 23 };

typedef struct {
  layer_slabs slabs;
  int64_t tokens, group, window, segments;
  int64_t tile_tokens, tile_segments, softmax_floats;
  bool split;
} attention_plan;
_Static_assert(sizeof(attention_plan) <= LT_PLAN_BYTES, "the plan fits");

static lt_status check_new_keys(const lt_call *call, const layer_slabs *slabs, lt_error *error) {
  const lt_tensor *k = call->inputs[K], *v = call->inputs[V], *places = call->inputs[KV_PLACES];
  if (!k && !v && !places) return LT_OK;
  LT_REQUIRE(k && v && places && k->rank == 4 && are_places(places, k->shape[1]), error);
  LT_REQUIRE(is_by_head(k, k->shape[1], slabs->heads, slabs->format.width) && lt_same_float_rows(k, v),
             error);
  return LT_OK;
}

static lt_status check_queries(const lt_call *call, const layer_slabs *slabs, lt_error *error) {
  const lt_tensor *q = call->inputs[Q], *bias = call->inputs[BIAS];
  LT_REQUIRE(q->rank == 4 && is_by_head(q, q->shape[1], q->shape[2], slabs->format.width), error);
  int64_t tokens = q->shape[1], heads = q->shape[2], longest = call->integers[LONGEST];
  LT_REQUIRE(heads < LT_SLAB_MAX_SIZE && (slabs->heads > 0 ? heads % slabs->heads == 0 : heads == 0), error);
  LT_REQUIRE(are_places(call->inputs[Q_PLACES], tokens) && lt_same_float_rows(q, call->outputs[0]), error);
  LT_REQUIRE(call->integers[WINDOW] >= 0 && longest > 0 && longest <= INT32_MAX, error);
  if (!bias) return LT_OK;
  LT_REQUIRE(bias->rank == 4 && lt_has_float_rows(bias) && bias->shape[0] == 1 && bias->shape[3] == longest,
             error);
  LT_REQUIRE(bias->shape[1] == 1 || bias->shape[1] == heads, error);
  LT_REQUIRE(bias->shape[2] == 1 || bias->shape[2] == tokens, error);
  return LT_OK;
}

/* A tile's scratch memory. */
typedef struct {
  float *softmaxes, *latest; /* [queries, softmax floats]: over the segments so far, and over the last one */
  float *kernel;
  lt_paged_query *queries;
} workspace;

static size_t workspace_bytes(const attention_plan *plan) {
  int64_t queries = plan->tile_tokens * plan->group;
  int64_t floats =
      2 * queries * plan->softmax_floats + lt_segment_scratch_floats(queries, plan->slabs.format.width);
  return (size_t)floats * sizeof(float) + (size_t)queries * sizeof(lt_paged_query);
}

static workspace workspace_in(float *scratch, const attention_plan *plan) {
  int64_t queries = plan->tile_tokens * plan->group;
  float *latest = scratch + queries * plan->softmax_floats, *kernel = latest + queries * plan->softmax_floats;
  return (workspace){
      scratch, latest, kernel,
      (lt_paged_query *)(kernel + lt_segment_scratch_floats(queries, plan->slabs.format.width))};
}

static lt_status prepare_attention(lt_call *call, lt_error *error) {
  attention_plan *plan = (attention_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, ATTENTION_INPUTS, 1 << K | 1 << V | 1 << KV_PLACES | 1 << BIAS, 1, error));
  LT_TRY(lt_expect_attributes(call, ATTENTION_INTEGERS, 1, error));
  LT_TRY(read_slabs(call, call->inputs[BLOCKS], &plan->slabs, error));
  LT_REQUIRE(plan->slabs.format.has_keys, error);
  LT_TRY(check_new_keys(call, &plan->slabs, error));
  LT_TRY(check_queries(call, &plan->slabs, error));
  const lt_tensor *q = call->inputs[Q], *k = call->inputs[K];
  int64_t heads = q->shape[2], key_heads = plan->slabs.heads, width = q->shape[3];
  if (lt_tensor_count(q) == 0) return LT_OK;
  plan->tokens = q->shape[1];
  plan->group = heads / key_heads;
  plan->window = lt_min(call->integers[WINDOW], INT32_MAX);
  plan->segments = lt_divide_up(call->integers[LONGEST], LT_SEGMENT_KEYS);
  plan->softmax_floats = lt_softmax_floats(width);
  plan->split = plan->tokens <= MOST_SPLIT_TOKENS && plan->tokens * plan->segments <= MOST_SPLIT_SEGMENTS;
  int64_t keys = lt_min(call->integers[LONGEST], plan->window > 0 ? plan->window : INT32_MAX);
  int64_t queries = plan->split ? MOST_QUERIES : lt_max(TILE_WORK / width / keys, FEWEST_QUERIES);
  plan->tile_tokens = lt_max(lt_min(queries, MOST_QUERIES) / plan->group, 1);
  plan->tile_segments = lt_min(lt_divide_up(plan->segments, SPLITS), MOST_TILE_SEGMENTS);
  call->tiles[STORE] = k ? lt_divide_up(k->shape[1], TOKENS_STORED_IN_TILE) : 0;
  call->tiles[ATTEND] =
      key_heads * (plan->split ? plan->tokens * lt_divide_up(plan->segments, plan->tile_segments)
                               : lt_divide_up(plan->tokens, plan->tile_tokens));
  if (plan->split) {
    call->tiles[MERGE] = plan->segments > 1 ? plan->tokens : 0;
    call->shared_bytes =
        (size_t)(plan->segments * plan->tokens * heads * plan->softmax_floats) * sizeof(float);
  }
  call->scratch_bytes = workspace_bytes(plan);
  call->flops = 4.0 * (double)keys * (double)lt_tensor_count(q);
  return LT_OK;
}

static void store_tokens(const lt_call *call, const layer_slabs *slabs, int64_t first, void *scratch) {
  const lt_tensor *k = call->inputs[K], *v = call->inputs[V];
  const token_place *places = call->inputs[KV_PLACES]->data;
  for (int64_t token = first; token < lt_min(first + TOKENS_STORED_IN_TILE, k->shape[1]); token++) {
    lt_span own = reach_of(places[token], 1);
    if (!is_listed(call, slabs, places[token], own)) return;
    for (int64_t head = 0; head < slabs->heads; head++)
      lt_paged_for(call->cpu->isa)
          ->store(slab_at(slabs, places[token], head, own.first), slabs->format,
                  own.first % LT_BLOCK_POSITIONS, head_of(k, token, head), head_of(v, token, head), scratch);
  }
}

/* One key head's share of one segment. */
typedef struct {
  const lt_call *call;
  const attention_plan *plan;
  const token_place *places;
  int64_t head, start;
  bool is_first, is_last; /* of its tile */
} segment_view;

static segment_view view_of(const lt_call *call, int64_t head, int64_t segment) {
  return (segment_view){call, (const attention_plan *)call->plan, call->inputs[Q_PLACES]->data,
                        head, segment * LT_SEGMENT_KEYS,          false,
                        false};
}

static bool are_queries_listed(const lt_call *call, lt_span tokens) {
  segment_view view = view_of(call, 0, 0);
  for (int64_t token = tokens.first; token < tokens.end; token++) {
    token_place place = view.places[token];
    if (place.end > call->integers[LONGEST]) place.end = 0;
    if (!is_listed(call, &view.plan->slabs, place, reach_of(place, view.plan->window))) return false;
  }
  return true;
}

/* The keys of the segment that a token sees, counted from its start. */
static lt_span keys_seen(const segment_view *view, int64_t token) {
  lt_span reach = reach_of(view->places[token], view->plan->window);
  return (lt_span){lt_max(reach.first - view->start, 0), lt_min(reach.end - view->start, LT_SEGMENT_KEYS)};
}

static int64_t length_of(lt_span span) {
  return span.end - span.first;
}

/* Whether a token can take the segment in one pass with the token before it: as the next of one sequence, or
   because their sequences share all of its blocks. */
static bool joins_previous(const segment_view *view, int64_t token) {
  if (token % view->plan->tile_tokens == 0) return false;
  token_place a = view->places[token - 1], b = view->places[token];
  int64_t fewest = lt_min(length_of(keys_seen(view, token - 1)), length_of(keys_seen(view, token)));
  if (fewest > 0 && a.first_block == b.first_block && b.end - a.end == 1) return true;
  if (fewest < LT_SEGMENT_KEYS) return false;
  const layer_slabs *slabs = &view->plan->slabs;
  for (int64_t key = view->start; key < view->start + LT_SEGMENT_KEYS; key += LT_BLOCK_POSITIONS)
    if (slab_at(slabs, a, 0, key) != slab_at(slabs, b, 0, key)) return false;
  return true;
}

static const float *bias_of(const segment_view *view, int64_t token, int64_t head) {
  const lt_tensor *bias = view->call->inputs[BIAS];
  if (!bias) return NULL;
  int64_t row = head * lt_broadcast_stride(bias, 1) + token * lt_broadcast_stride(bias, 2);
  return (const float *)bias->data + row + view->start;
}

/* Takes the segment for `first` and the tokens that join it. Their queries' softmaxes go end to end into
   `results`. Returns the token after them. */
static int64_t attend_run(const segment_view *view, int64_t first, float *results, const workspace *work) {
  const attention_plan *plan = view->plan;
  lt_segment segment = {plan->slabs.format, (float)view->call->reals[0], {NULL}, {NULL}, work->queries, 0,
                        view->is_first};
  for (int64_t block = 0; block < LT_SEGMENT_BLOCKS && !view->is_last; block++) {
    int64_t key = view->start + LT_SEGMENT_KEYS + block * LT_BLOCK_POSITIONS;
    if (key < view->places[first].end)
      segment.next[block] = slab_at(&plan->slabs, view->places[first], view->head, key);
  }
  int64_t token = first;
  do {
    lt_span keys = keys_seen(view, token);
    for (int64_t block = keys.first / LT_BLOCK_POSITIONS; block * LT_BLOCK_POSITIONS < keys.end; block++)
      segment.slabs[block] =
          slab_at(&plan->slabs, view->places[token], view->head, view->start + block * LT_BLOCK_POSITIONS);
    for (int64_t head = view->head * plan->group; head < (view->head + 1) * plan->group;
         head++, segment.count++)
      work->queries[segment.count] =
          (lt_paged_query){head_of(view->call->inputs[Q], token, head), bias_of(view, token, head), keys,
                           results + segment.count * plan->softmax_floats};
  } while (++token < plan->tokens && joins_previous(view, token));
  lt_paged_for(view->call->cpu->isa)->attend(&segment, work->kernel);
  return token;
}

/* Adds the softmaxes of a token's group of heads over the segment to those over the segments before. */
static void merge_group(const segment_view *view, int64_t token, float *softmaxes, const float *latest) {
  const attention_plan *plan = view->plan;
  int64_t floats = plan->softmax_floats;
  if (reach_of(view->places[token], plan->window).first >= view->start) {
    memcpy(softmaxes, latest, (size_t)(plan->group * floats) * sizeof(float));
    return;
  }
  for (int64_t i = 0; i < plan->group; i++)
    lt_paged_for(view->call->cpu->isa)
        ->merge(softmaxes + i * floats, latest + i * floats, plan->slabs.format.width);
}

static void finish_group(const lt_call *call, int64_t token, int64_t key_head, const float *softmaxes) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  for (int64_t i = 0; i < plan->group; i++)
    lt_paged_for(call->cpu->isa)
        ->finish(head_of(call->outputs[0], token, key_head * plan->group + i),
                 softmaxes + i * plan->softmax_floats, plan->slabs.format.width);
}

static lt_span tokens_beside(const attention_plan *plan, int64_t token) {
  int64_t first = token / plan->tile_tokens * plan->tile_tokens;
  return (lt_span){first, lt_min(first + plan->tile_tokens, plan->tokens)};
}

/* The last tokens come first: in a prompt they cost most, and should not be left to one thread. */
static void attend_whole(const lt_call *call, int64_t tile, const workspace *work) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  int64_t head = tile % plan->slabs.heads, floats = plan->group * plan->softmax_floats;
  lt_span tokens = tokens_beside(plan, plan->tokens - 1 - tile / plan->slabs.heads * plan->tile_tokens);
  if (!are_queries_listed(call, tokens)) return;
  for (int64_t segment = 0; segment < plan->segments; segment++) {
    segment_view view = view_of(call, head, segment);
    for (int64_t token = tokens.first, run_end = 0; token < tokens.end; token++) {
      if (length_of(keys_seen(&view, token)) <= 0) continue;
      int64_t at = (token - tokens.first) * floats;
      if (token >= run_end) run_end = attend_run(&view, token, work->latest + at, work);
      merge_group(&view, token, work->softmaxes + at, work->latest + at);
    }
  }
  for (int64_t token = tokens.first; token < tokens.end; token++)
    finish_group(call, token, head, work->softmaxes + (token - tokens.first) * floats);
}

/* The shared memory is [segments, key heads, tokens, group, softmax floats]. */
static float *shared_softmaxes(const segment_view *view, int64_t token) {
  const attention_plan *plan = view->plan;
  int64_t slab = view->start / LT_SEGMENT_KEYS * plan->slabs.heads + view->head;
  return (float *)view->call->shared + (slab * plan->tokens + token) * plan->group * plan->softmax_floats;
}

/* A token has nothing to do for a segment in which it joins the one before it. */
static void attend_split(const lt_call *call, int64_t tile, const workspace *work) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  int64_t first = tile % plan->tokens, part = tile / plan->tokens;
  int64_t parts = lt_divide_up(plan->segments, plan->tile_segments),
          start = part % parts * plan->tile_segments;
  int64_t stop = lt_min(start + plan->tile_segments, plan->segments);
  if (!are_queries_listed(call, tokens_beside(plan, first))) return;
  for (int64_t segment = start; segment < stop; segment++) {
    segment_view view = view_of(call, part / parts, segment);
    view.is_first = segment == start, view.is_last = segment + 1 == stop;
    if (length_of(keys_seen(&view, first)) <= 0 || joins_previous(&view, first)) continue;
    int64_t end = attend_run(&view, first, shared_softmaxes(&view, first), work);
    for (int64_t token = first; token < end && plan->segments == 1; token++)
      finish_group(call, token, view.head, shared_softmaxes(&view, token));
  }
}

static void merge_split(const lt_call *call, int64_t token, const workspace *work) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  for (int64_t head = 0; head < plan->slabs.heads; head++) {
    for (int64_t segment = 0; segment < plan->segments; segment++) {
      segment_view view = view_of(call, head, segment);
      if (length_of(keys_seen(&view, token)) > 0)
        merge_group(&view, token, work->softmaxes, shared_softmaxes(&view, token));
    }
    finish_group(call, token, head, work->softmaxes);
  }
}

static void run_attention(const lt_call *call, int phase, int64_t tile, void *scratch) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  workspace work = workspace_in(scratch, plan);
  if (phase == STORE)
    store_tokens(call, &plan->slabs, tile * TOKENS_STORED_IN_TILE, scratch);
  else if (phase == MERGE)
    merge_split(call, tile, &work);
  else if (plan->split)
    attend_split(call, tile, &work);
  else
    attend_whole(call, tile, &work);
}

const lt_op lt_paged_attention_op = {"paged_attention", prepare_attention, run_attention};

/* recent_rows(x [1, tokens, heads, width], places, blocks) -> [count, tokens, heads, width]

   Stores x, and gives the last `count` rows at each token, its own last, with zeros before a sequence's
   start. The integers are the slabs' format, which is plain float32 rows, and the layer. */
enum { ROWS, ROW_PLACES, ROW_BLOCKS, RECENT_INPUTS };

static lt_status prepare_recent(lt_call *call, lt_error *error) {
  layer_slabs *slabs = (layer_slabs *)call->plan;
  LT_TRY(lt_expect_operands(call, RECENT_INPUTS, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, LAYER_INTEGERS, 0, error));
  LT_TRY(read_slabs(call, call->inputs[ROW_BLOCKS], slabs, error));
  LT_REQUIRE(slabs->format.precision == LT_CACHE_FLOAT32 && !slabs->format.has_keys, error);
  const lt_tensor *x = call->inputs[ROWS], *y = call->outputs[0];
  LT_REQUIRE(x->rank == 4 && is_by_head(x, x->shape[1], slabs->heads, slabs->format.width), error);
  LT_REQUIRE(are_places(call->inputs[ROW_PLACES], x->shape[1]) && y->rank == 4 && y->shape[0] > 0, error);
  lt_tensor one = *y;
  one.shape[0] = 1;
  LT_REQUIRE(lt_same_float_rows(&one, x), error);
  call->tiles[0] = call->tiles[1] = slabs->heads > 0 ? lt_divide_up(x->shape[1], TOKENS_STORED_IN_TILE) : 0;
  return LT_OK;
}

static float *stored_row(const layer_slabs *slabs, token_place place, int64_t head, int64_t position) {
  return (float *)slab_at(slabs, place, head, position) + position % LT_BLOCK_POSITIONS * slabs->format.width;
}

static void recall_rows(const lt_tensor *y, const layer_slabs *slabs, token_place place, int64_t token,
                        int64_t head) {
  size_t bytes = (size_t)slabs->format.width * sizeof(float);
  for (int64_t i = 0, position = place.end - y->shape[0]; i < y->shape[0]; i++, position++) {
    float *row = head_of(y, token, head) + i * y->strides[0];
    if (position < 0)
      memset(row, 0, bytes);
    else
      memcpy(row, stored_row(slabs, place, head, position), bytes);
  }
}

static void run_recent(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)scratch;
  const layer_slabs *slabs = (const layer_slabs *)call->plan;
  const lt_tensor *x = call->inputs[ROWS], *y = call->outputs[0];
  int64_t first = tile * TOKENS_STORED_IN_TILE;
  for (int64_t token = first; token < lt_min(first + TOKENS_STORED_IN_TILE, x->shape[1]); token++) {
    token_place place = ((const token_place *)call->inputs[ROW_PLACES]->data)[token];
    if (!is_listed(call, slabs, place, reach_of(place, y->shape[0]))) return;
    for (int64_t head = 0; head < slabs->heads; head++) {
      if (phase == STORE)
        memcpy(stored_row(slabs, place, head, place.end - 1), head_of(x, token, head),
               (size_t)slabs->format.width * sizeof(float));
      else
        recall_rows(y, slabs, place, token, head);
    }
  }
}

const lt_op lt_recent_rows_op = {"recent_rows", prepare_recent, run_recent};
