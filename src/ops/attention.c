/* attention and attention_backward.

   inputs    q [batch, heads, queries, width]; k, v [batch, key_heads, keys, width]; and optionally
             mask [batch, keys], bias [batch, heads, queries, keys], segments [batch, keys], dropout's key
   [3]. Mask, bias and segments may have size 1 on any axis. The backward adds out, statistics, grad_out
   integers  causal, window (0 for none), the number of the first head in the whole model
   reals     scale, dropout rate
   outputs   out [batch, queries, heads, width], so that merging the heads is a view; and, for the backward,
             statistics [batch, heads, queries, 2]
   backward  the gradients of q, k and v, with their middle axes swapped like those of out; and optionally
   that of the bias, as [batch, heads, queries, keys] */
#include "kernels/attention.h"
#include "base/random.h"
#include "ops/transformer.h"

enum { Q, K, V, MASK, BIAS, SEGMENTS, DROPOUT_KEY, FORWARD_INPUTS };
enum { SAVED_OUT = FORWARD_INPUTS, SAVED_STATISTICS, GRAD_OUT, BACKWARD_INPUTS };
enum { OPTIONAL_INPUTS = 1 << MASK | 1 << BIAS | 1 << SEGMENTS | 1 << DROPOUT_KEY };
enum { OUT, STATISTICS };
enum { GRAD_Q, GRAD_K, GRAD_V, GRAD_BIAS };
enum { CAUSAL, WINDOW, FIRST_HEAD, INTEGERS };
enum { SCALE, DROPOUT, REALS };

/* Which axis counts the heads. */
enum { HEADS_FIRST = 1, POSITIONS_FIRST = 2 };

/* Positions are 32-bit lanes. */
enum { MAX_SIZE = 1 << 30 };

/* Pairs of a row and a key, times the width: what a tile aims for, and the most that the backward does at
 * once. */
enum { TILE_WORK = 1 << 23, WHOLE_BACKWARD_WORK = 1 << 24 };

/* A group is one batch entry's key head with its query heads. Each has the same tiles. */
typedef struct {
  int64_t batch, heads, key_heads, queries, keys, width;
  int64_t groups, rows;
  int64_t tile_rows, row_tiles, tile_keys, key_tiles;
  bool decodes;
} attention_plan;

static bool has_shape(const lt_tensor *tensor, int64_t batch, int64_t second, int64_t third, int64_t width) {
  const lt_tensor wanted = {.rank = 4, .shape = {batch, second, third, width}};
  return lt_same_shape(tensor, &wanted) && lt_has_float_rows(tensor);
}

static bool like_out(const lt_tensor *tensor, const attention_plan *plan) {
  return has_shape(tensor, plan->batch, plan->queries, plan->heads, plan->width);
}

static bool has_row_for_each_query(const lt_tensor *tensor, const attention_plan *plan, int64_t width) {
  return has_shape(tensor, plan->batch, plan->heads, plan->queries, width);
}

static bool broadcasts_to(const lt_tensor *tensor, int rank, const int64_t *shape) {
  if (tensor->rank != rank) return false;
  for (int axis = 0; axis < rank; axis++)
    if (tensor->shape[axis] != 1 && tensor->shape[axis] != shape[axis]) return false;
  return true;
}

static bool tags_keys(const lt_tensor *tags, const attention_plan *plan) {
  return !lt_dtype_is_float(tags->dtype) && broadcasts_to(tags, 2, (int64_t[]){plan->batch, plan->keys});
}

static lt_status check_options(const lt_call *call, const attention_plan *plan, lt_error *error) {
  const lt_tensor *mask = call->inputs[MASK], *bias = call->inputs[BIAS], *segments = call->inputs[SEGMENTS];
  const lt_tensor *key = call->inputs[DROPOUT_KEY];
  const int64_t scores[] = {plan->batch, plan->heads, plan->queries, plan->keys};
  LT_REQUIRE(!mask || tags_keys(mask, plan), error);
  LT_REQUIRE(!bias || (bias->dtype == LT_FLOAT32 && broadcasts_to(bias, 4, scores)), error);
  LT_REQUIRE(!segments || (tags_keys(segments, plan) && plan->queries <= plan->keys), error);
  LT_REQUIRE(call->integers[WINDOW] >= 0, error);
  LT_REQUIRE(call->integers[FIRST_HEAD] >= 0 && call->integers[FIRST_HEAD] < MAX_SIZE, error);
  LT_REQUIRE(call->reals[DROPOUT] >= 0 && call->reals[DROPOUT] <= 1, error);
  LT_REQUIRE(call->reals[DROPOUT] == 0 || (key && lt_is_dense(key, LT_INT64, 3)), error);
  return LT_OK;
}

/* Checks what the forward and the backward share, and takes the sizes. */
static lt_status measure(const lt_call *call, attention_plan *plan, lt_error *error) {
  LT_TRY(lt_expect_attributes(call, INTEGERS, REALS, error));
  const lt_tensor *q = call->inputs[Q], *k = call->inputs[K], *v = call->inputs[V];
  LT_REQUIRE(q->rank == 4 && k->rank == 4 && lt_has_float_rows(q), error);
  *plan = (attention_plan){.batch = q->shape[0],
                           .heads = q->shape[1],
                           .queries = q->shape[2],
                           .width = q->shape[3],
                           .key_heads = k->shape[1],
                           .keys = k->shape[2]};
  LT_REQUIRE(has_shape(k, plan->batch, plan->key_heads, plan->keys, plan->width), error);
  LT_REQUIRE(has_shape(v, plan->batch, plan->key_heads, plan->keys, plan->width), error);
  LT_REQUIRE(plan->key_heads > 0 ? plan->heads % plan->key_heads == 0 : plan->heads == 0, error);
  LT_REQUIRE(plan->heads < MAX_SIZE && plan->queries < MAX_SIZE && plan->keys < MAX_SIZE, error);
  LT_REQUIRE(plan->width > 0, error);
  plan->groups = plan->batch * plan->key_heads;
  plan->rows = plan->groups > 0 ? plan->queries * (plan->heads / plan->key_heads) : 0;
  return check_options(call, plan, error);
}

/* About how many keys a query sees at most. Packed texts are taken to be short. */
static int64_t reach(const lt_call *call, const attention_plan *plan) {
  int64_t keys = call->inputs[SEGMENTS] ? lt_min(plan->keys, LT_ATTENTION_KEY_BLOCK) : plan->keys;
  return lt_max(call->integers[WINDOW] > 0 ? lt_min(keys, call->integers[WINDOW]) : keys, 1);
}

static double product_flops(const lt_call *call, const attention_plan *plan) {
  double keys = (double)reach(call, plan);
  if (call->integers[CAUSAL]) keys -= (double)lt_min(plan->queries, reach(call, plan)) / 2;
  return 2 * keys * (double)(plan->groups * plan->rows * plan->width);
}

/* How many rows or keys make a tile, in whole steps, when each meets `others` of the other kind. */
static int64_t tile_size(const attention_plan *plan, int64_t others, int64_t step, int64_t most) {
  return lt_max(lt_min(TILE_WORK / plan->width / lt_max(others, 1), most) / step, 1) * step;
}

static void cut_rows(const lt_call *call, attention_plan *plan) {
  plan->tile_rows = tile_size(plan, reach(call, plan), LT_ATTENTION_ROW_STEP, LT_ATTENTION_TILE_ROWS);
  plan->row_tiles = lt_divide_up(plan->rows, plan->tile_rows);
}

/* The last rows come first: when attention is causal they cost most, and should not be left to one thread. */
static lt_span rows_of_tile(const attention_plan *plan, int64_t tile) {
  int64_t first = (plan->row_tiles - 1 - tile) * plan->tile_rows;
  return (lt_span){first, lt_min(first + plan->tile_rows, plan->rows)};
}

static lt_heads heads_from(const lt_tensor *tensor, int head_axis, int64_t batch, int64_t head) {
  if (!tensor) return (lt_heads){0};
  int64_t head_stride = lt_broadcast_stride(tensor, head_axis);
  return (lt_heads){(float *)tensor->data + batch * lt_broadcast_stride(tensor, 0) + head * head_stride,
                    head_stride, lt_broadcast_stride(tensor, 3 - head_axis), lt_broadcast_stride(tensor, 3)};
}

static lt_key_tags tags_from(const lt_tensor *tensor, int64_t batch) {
  if (!tensor) return (lt_key_tags){0};
  size_t size = lt_dtype_size(tensor->dtype);
  return (lt_key_tags){(const char *)tensor->data + batch * lt_broadcast_stride(tensor, 0) * size,
                       lt_broadcast_stride(tensor, 1), size};
}

static const lt_tensor *optional_output(const lt_call *call, int index) {
  return index < call->output_count ? call->outputs[index] : NULL;
}

typedef struct {
  int64_t batch, key_head, head;
} group_place;

/* Describes a group's inputs, and tells where it lies. */
static group_place describe_group(lt_attention *attention, const lt_call *call, int64_t index) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  int64_t group = plan->heads / plan->key_heads, key_head = index % plan->key_heads;
  group_place at = {index / plan->key_heads, key_head, key_head * group};
  *attention = (lt_attention){
      .group = group,
      .queries = plan->queries,
      .keys = plan->keys,
      .width = plan->width,
      .q = heads_from(call->inputs[Q], HEADS_FIRST, at.batch, at.head),
      .k = heads_from(call->inputs[K], HEADS_FIRST, at.batch, at.key_head),
      .v = heads_from(call->inputs[V], HEADS_FIRST, at.batch, at.key_head),
      .bias = heads_from(call->inputs[BIAS], HEADS_FIRST, at.batch, at.head),
      .mask = tags_from(call->inputs[MASK], at.batch),
      .segments = tags_from(call->inputs[SEGMENTS], at.batch),
      .scale = (float)call->reals[SCALE],
      .causal = call->integers[CAUSAL] != 0,
      .window = lt_min(call->integers[WINDOW], MAX_SIZE),
      .dropout = (float)call->reals[DROPOUT],
      .first_head = call->integers[FIRST_HEAD] + at.head,
  };
  if (attention->dropout > 0) {
    const uint64_t *key = call->inputs[DROPOUT_KEY]->data;
    attention->dropout_key = lt_random_fold(lt_random_fold(key[0], key[1]), key[2] + (uint64_t)at.batch);
  }
  return at;
}

static void plan_decoding(lt_call *call, attention_plan *plan) {
  const lt_decode_kernels *kernels = lt_decode_for(call->cpu->isa);
  plan->key_tiles = lt_max(lt_divide_up(plan->keys, LT_DECODE_KEYS), 1);
  call->tiles[0] = plan->groups * plan->key_tiles;
  call->tiles[1] = plan->key_tiles > 1 ? plan->groups : 0;
  call->scratch_bytes = kernels->scratch_bytes(plan->width);
  call->shared_bytes = (size_t)call->tiles[0] * kernels->part_bytes(plan->rows, plan->width);
}

static lt_status prepare_forward(lt_call *call, lt_error *error) {
  attention_plan *plan = (attention_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, FORWARD_INPUTS, OPTIONAL_INPUTS, 2, error));
  LT_TRY(measure(call, plan, error));
  LT_REQUIRE(like_out(call->outputs[OUT], plan), error);
  LT_REQUIRE(has_row_for_each_query(call->outputs[STATISTICS], plan, 2), error);
  if (plan->rows == 0) return LT_OK;
  call->flops = 2 * product_flops(call, plan);
  plan->decodes = plan->rows <= LT_DECODE_ROWS && call->reals[DROPOUT] == 0;
  if (plan->decodes) {
    plan_decoding(call, plan);
    return LT_OK;
  }
  cut_rows(call, plan);
  call->tiles[0] = plan->groups * plan->row_tiles;
  call->scratch_bytes = lt_attention_for(call->cpu->isa)->scratch_bytes(plan->width);
  return LT_OK;
}

static void describe_forward(lt_attention *attention, const lt_call *call, int64_t group) {
  group_place at = describe_group(attention, call, group);
  attention->out = heads_from(call->outputs[OUT], POSITIONS_FIRST, at.batch, at.head);
  attention->statistics = heads_from(call->outputs[STATISTICS], HEADS_FIRST, at.batch, at.head);
}

/* The first phase leaves a part for each chunk of keys. The second merges them, unless there is only one. */
static void run_decoding(const lt_call *call, int phase, int64_t tile, void *scratch) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  const lt_decode_kernels *kernels = lt_decode_for(call->cpu->isa);
  int64_t chunks = plan->key_tiles, group = phase == 0 ? tile / chunks : tile;
  size_t part_bytes = kernels->part_bytes(plan->rows, plan->width);
  char *parts = call->shared;
  lt_attention attention;
  describe_forward(&attention, call, group);
  if (phase == 0) kernels->attend(&attention, tile % chunks, parts + tile * part_bytes, scratch);
  if (phase == 1 || chunks == 1) kernels->merge(&attention, parts + group * chunks * part_bytes, chunks);
}

static void run_forward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  const attention_plan *plan = (const attention_plan *)call->plan;
  if (plan->decodes) {
    run_decoding(call, phase, tile, scratch);
    return;
  }
  lt_attention attention;
  describe_forward(&attention, call, tile / plan->row_tiles);
  lt_attention_for(call->cpu->isa)->forward(&attention, rows_of_tile(plan, tile % plan->row_tiles), scratch);
}

static lt_status check_gradients(const lt_call *call, const attention_plan *plan, lt_error *error) {
  const lt_tensor *grad_bias = optional_output(call, GRAD_BIAS);
  LT_REQUIRE(like_out(call->inputs[SAVED_OUT], plan), error);
  LT_REQUIRE(has_row_for_each_query(call->inputs[SAVED_STATISTICS], plan, 2), error);
  LT_REQUIRE(like_out(call->inputs[GRAD_OUT], plan), error);
  LT_REQUIRE(like_out(call->outputs[GRAD_Q], plan), error);
  LT_REQUIRE(has_shape(call->outputs[GRAD_K], plan->batch, plan->keys, plan->key_heads, plan->width), error);
  LT_REQUIRE(has_shape(call->outputs[GRAD_V], plan->batch, plan->keys, plan->key_heads, plan->width), error);
  LT_REQUIRE(!grad_bias || has_row_for_each_query(grad_bias, plan, plan->keys), error);
  return LT_OK;
}

/* A small group is one tile. A large one has tiles of keys for grad_k and grad_v, and tiles of rows for
   grad_q: that computes the weights twice, but no two tiles add to the same place. */
static lt_status prepare_backward(lt_call *call, lt_error *error) {
  attention_plan *plan = (attention_plan *)call->plan;
  LT_TRY(lt_expect_operands(call, BACKWARD_INPUTS, OPTIONAL_INPUTS, call->output_count > 3 ? 4 : 3, error));
  LT_TRY(measure(call, plan, error));
  LT_TRY(check_gradients(call, plan, error));
  if (plan->groups == 0) return LT_OK;
  if (plan->rows > WHOLE_BACKWARD_WORK / plan->width / reach(call, plan)) {
    cut_rows(call, plan);
    plan->tile_keys = tile_size(plan, plan->rows, LT_ATTENTION_KEY_BLOCK, plan->keys);
    plan->key_tiles = lt_divide_up(plan->keys, plan->tile_keys);
  }
  call->tiles[0] = plan->groups * lt_max(plan->key_tiles + plan->row_tiles, 1);
  call->scratch_bytes = lt_attention_for(call->cpu->isa)->scratch_bytes(plan->width);
  call->flops = 5 * product_flops(call, plan);
  return LT_OK;
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase;
  const attention_plan *plan = (const attention_plan *)call->plan;
  int64_t pieces = lt_max(plan->key_tiles + plan->row_tiles, 1), piece = tile % pieces;
  bool whole = plan->row_tiles == 0, of_keys = piece < plan->key_tiles;
  lt_span rows = {0, plan->rows}, keys = {0, plan->keys};
  lt_attention attention;
  group_place at = describe_group(&attention, call, tile / pieces);
  attention.out = heads_from(call->inputs[SAVED_OUT], POSITIONS_FIRST, at.batch, at.head);
  attention.statistics = heads_from(call->inputs[SAVED_STATISTICS], HEADS_FIRST, at.batch, at.head);
  attention.grad_out = heads_from(call->inputs[GRAD_OUT], POSITIONS_FIRST, at.batch, at.head);
  if (whole || of_keys) {
    attention.grad_k = heads_from(call->outputs[GRAD_K], POSITIONS_FIRST, at.batch, at.key_head);
    attention.grad_v = heads_from(call->outputs[GRAD_V], POSITIONS_FIRST, at.batch, at.key_head);
  }
  if (of_keys) {
    keys = (lt_span){piece * plan->tile_keys, lt_min((piece + 1) * plan->tile_keys, plan->keys)};
  } else {
    attention.grad_q = heads_from(call->outputs[GRAD_Q], POSITIONS_FIRST, at.batch, at.head);
    attention.grad_bias = heads_from(optional_output(call, GRAD_BIAS), HEADS_FIRST, at.batch, at.head);
    if (!whole) rows = rows_of_tile(plan, piece - plan->key_tiles);
  }
  lt_attention_for(call->cpu->isa)->backward(&attention, rows, keys, scratch);
}

const lt_op lt_attention_op = {"attention", prepare_forward, run_forward};
const lt_op lt_attention_backward_op = {"attention_backward", prepare_backward, run_backward};
