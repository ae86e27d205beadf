/* Attention and its gradients, against a plain version in double precision that holds a row of scores. */
#include "harness.h"

#include "base/random.h"
#include "ops/transformer.h"

#include <math.h>
#include <string.h>

enum { FIRST_HEAD = 5, STREAM = 11, DRAW = 2, FIRST_ROW = 40 };

typedef struct {
  int64_t batch, heads, key_heads, queries, keys, width;
  bool causal, masked, biased, packed;
  int64_t window;
  double dropout, scale;
} setting;

/* Results have their positions before their heads, and so do the inputs that are views. */
typedef struct {
  lt_tensor out, grad_q, grad_k, grad_v, grad_bias;
} results;

typedef struct {
  setting is;
  lt_tensor q, k, v, mask, bias, segments, key, grad_out;
} problem;

static float *at(const lt_tensor *tensor, int64_t first, int64_t second, int64_t third) {
  return (float *)tensor->data + first * lt_broadcast_stride(tensor, 0) + second * tensor->strides[1] +
         third * tensor->strides[2];
}

static lt_tensor heads_first(lt_tensor tensor) {
  lt_tensor view = tensor;
  view.shape[1] = tensor.shape[2], view.strides[1] = tensor.strides[2];
  view.shape[2] = tensor.shape[1], view.strides[2] = tensor.strides[1];
  return view;
}

static lt_tensor zeroed(lt_tensor tensor) {
  memset(tensor.data, 0, lt_tensor_count(&tensor) * sizeof(float));
  return tensor;
}

/* The first entry has padding on its left, and the others have holes. What is masked holds NaN. */
static void mask_keys(problem *given) {
  for (int64_t batch = 0; batch < given->is.batch; batch++)
    for (int64_t key = 0; key < given->is.keys; key++) {
      bool seen = batch == 0 ? key >= given->is.keys / 2 : random_float() > -0.5F;
      ((int32_t *)given->mask.data)[batch * given->is.keys + key] = seen ? 256 : 0;
      for (int64_t head = 0; head < given->is.key_heads && !seen; head++)
        *at(&given->k, batch, head, key) = *at(&given->v, batch, head, key) = NAN;
    }
}

static problem pose(setting is) {
  problem given = {
      .is = is,
      .q = heads_first(randomized(TENSOR(LT_FLOAT32, is.batch, is.queries, is.heads, is.width))),
      .k = heads_first(randomized(TENSOR(LT_FLOAT32, is.batch, is.keys, is.key_heads, is.width))),
      .v = randomized(TENSOR(LT_FLOAT32, is.batch, is.key_heads, is.keys, is.width)),
      .mask = TENSOR(LT_INT32, is.batch, is.keys),
      .bias = randomized(TENSOR(LT_FLOAT32, 1, is.heads, is.queries, is.biased ? is.keys : 0)),
      .segments = TENSOR(LT_INT64, 1, is.keys),
      .key = TENSOR(LT_INT64, 3),
      .grad_out = randomized(TENSOR(LT_FLOAT32, is.batch, is.queries, is.heads, is.width)),
  };
  memcpy(given.key.data, (int64_t[]){STREAM, DRAW, FIRST_ROW}, 3 * sizeof(int64_t));
  for (int64_t key = 0, segment = 0; key < is.keys; key++)
    ((int64_t *)given.segments.data)[key] = segment += random_float() > 0.85F;
  if (is.masked) mask_keys(&given);
  return given;
}

static results room_for(setting is) {
  return (results){TENSOR(LT_FLOAT32, is.batch, is.queries, is.heads, is.width),
                   TENSOR(LT_FLOAT32, is.batch, is.queries, is.heads, is.width),
                   TENSOR(LT_FLOAT32, is.batch, is.keys, is.key_heads, is.width),
                   TENSOR(LT_FLOAT32, is.batch, is.keys, is.key_heads, is.width),
                   TENSOR(LT_FLOAT32, is.batch, is.heads, is.queries, is.biased ? is.keys : 0)};
}

static bool sees(const problem *given, int64_t batch, int64_t query, int64_t key) {
  const int64_t *segments = given->segments.data;
  int64_t position = query + given->is.keys - given->is.queries;
  if (given->is.masked && !((int32_t *)given->mask.data)[batch * given->is.keys + key]) return false;
  if (given->is.window && (position - key >= given->is.window || key - position >= given->is.window))
    return false;
  return !(given->is.causal && key > position) && !(given->is.packed && segments[key] != segments[position]);
}

static double dot(const float *a, const float *b, int64_t width) {
  double sum = 0;
  for (int64_t i = 0; i < width; i++) sum += (double)a[i] * b[i];
  return sum;
}

static void add_scaled(float *to, double factor, const float *from, int64_t width) {
  for (int64_t i = 0; i < width; i++) to[i] = (float)(to[i] + factor * from[i]);
}

static double dropout_factor(double rate, int64_t batch, int64_t head, int64_t query, int64_t key) {
  uint64_t row = lt_random_fold(lt_random_fold(STREAM, DRAW), FIRST_ROW + batch);
  row = lt_random_fold(lt_random_fold(row, FIRST_HEAD + head), query);
  return lt_random_unit(lt_random_bits(row, key)) >= (float)rate ? 1 / (1 - rate) : 0;
}

static void plain_softmax(double *weights, const problem *given, int64_t batch, int64_t head, int64_t query) {
  setting is = given->is;
  double total = 0;
  for (int64_t key = 0; key < is.keys; key++) {
    weights[key] = 0;
    if (!sees(given, batch, query, key)) continue;
    const float *k = at(&given->k, batch, head / (is.heads / is.key_heads), key);
    double score = is.scale * dot(at(&given->q, batch, head, query), k, is.width);
    total += weights[key] = exp(score + (is.biased ? at(&given->bias, 0, head, query)[key] : 0));
  }
  for (int64_t key = 0; key < is.keys && total > 0; key++) weights[key] /= total;
}

static void plain_row(results *to, double *weights, const problem *given, int64_t batch, int64_t head,
                      int64_t query) {
  setting is = given->is;
  int64_t key_head = head / (is.heads / is.key_heads);
  const float *grad_out = at(&given->grad_out, batch, query, head);
  float *out = at(&to->out, batch, query, head);
  plain_softmax(weights, given, batch, head, query);
  for (int64_t key = 0; key < is.keys; key++) {
    if (weights[key] == 0) continue;
    double kept = weights[key] * dropout_factor(is.dropout, batch, head, query, key);
    add_scaled(out, kept, at(&given->v, batch, key_head, key), is.width);
    add_scaled(at(&to->grad_v, batch, key, key_head), kept, grad_out, is.width);
  }
  double mean = dot(grad_out, out, is.width);
  for (int64_t key = 0; key < is.keys; key++) {
    if (weights[key] == 0) continue;
    double grad_kept = dot(grad_out, at(&given->v, batch, key_head, key), is.width);
    double grad_score =
        weights[key] * (grad_kept * dropout_factor(is.dropout, batch, head, query, key) - mean);
    add_scaled(at(&to->grad_q, batch, query, head), grad_score * is.scale,
               at(&given->k, batch, key_head, key), is.width);
    add_scaled(at(&to->grad_k, batch, key, key_head), grad_score * is.scale,
               at(&given->q, batch, head, query), is.width);
    if (is.biased) at(&to->grad_bias, batch, head, query)[key] = (float)grad_score;
  }
}

static results plain_attention(const problem *given) {
  setting is = given->is;
  results to = room_for(is);
  to = (results){zeroed(to.out), zeroed(to.grad_q), zeroed(to.grad_k), zeroed(to.grad_v),
                 zeroed(to.grad_bias)};
  double *weights = allocate(is.keys * sizeof *weights);
  for (int64_t row = 0; row < is.batch * is.heads * is.queries; row++)
    plain_row(&to, weights, given, row / is.queries / is.heads, row / is.queries % is.heads,
              row % is.queries);
  return to;
}

static results tuned_attention(const lt_cpu *cpu, const problem *given) {
  setting is = given->is;
  results to = room_for(is);
  lt_tensor statistics = TENSOR(LT_FLOAT32, is.batch, is.heads, is.queries, 2);
  lt_call call = {INPUTS(&given->q, &given->k, &given->v, is.masked ? &given->mask : NULL,
                         is.biased ? &given->bias : NULL, is.packed ? &given->segments : NULL, &given->key,
                         &to.out, &statistics, &given->grad_out),
                  OUTPUTS(&to.grad_q, &to.grad_k, &to.grad_v, &to.grad_bias),
                  INTEGERS(is.causal, is.window, FIRST_HEAD), REALS(is.scale, is.dropout)};
  lt_call forward = call;
  forward.input_count = 7, forward.outputs = call.inputs + 7, forward.output_count = 2;
  run_op(cpu, &lt_attention_op, forward);
  call.output_count -= !is.biased;
  run_op(cpu, &lt_attention_backward_op, call);
  return to;
}

static void expect_like(lt_tensor actual, lt_tensor expected, double tolerance) {
  expect_all_near(actual.data, expected.data, lt_tensor_count(&expected), tolerance);
}

static void check(const lt_cpu *cpu, setting is) {
  describe("%ld queries of %ld heads, %ld keys of width %ld; causal %d, mask %d, bias %d, packed %d, window "
           "%ld, dropout %g",
           (long)is.queries, (long)is.heads, (long)is.keys, (long)is.width, is.causal, is.masked, is.biased,
           is.packed, (long)is.window, is.dropout);
  problem given = pose(is);
  results expected = plain_attention(&given), actual = tuned_attention(cpu, &given);
  double tolerance = 3e-6 * fmax(1, is.scale * is.scale);
  expect_like(actual.out, expected.out, tolerance);
  expect_like(actual.grad_q, expected.grad_q, tolerance);
  expect_like(actual.grad_k, expected.grad_k, tolerance);
  expect_like(actual.grad_v, expected.grad_v, tolerance);
  expect_like(actual.grad_bias, expected.grad_bias, tolerance);
}

static bool one_in(int count) {
  return (random_float() + 1) / 2 * (float)count < 1;
}

static int64_t up_to(int64_t most) {
  return 1 + (int64_t)((random_float() + 1) / 2 * (float)most);
}

static setting with_random_options(setting is) {
  is.causal = one_in(2), is.masked = one_in(2), is.biased = one_in(3);
  is.packed = one_in(4) && is.queries <= is.keys;
  is.window = one_in(4) ? up_to(is.keys) : 0;
  is.dropout = one_in(4) ? 0.3 : 0;
  is.scale = 1 / sqrt((double)is.width);
  return is;
}

CASE(attention_takes_any_sizes_and_options) {
  for (int trial = 0; trial < 24; trial++) {
    int64_t key_heads = up_to(2), group = up_to(3), queries = up_to(60 / group), keys = up_to(110);
    check(cpu,
          with_random_options((setting){.batch = 2, key_heads * group, key_heads, queries, keys, up_to(13)}));
  }
}

CASE(attention_takes_wide_heads_and_many_rows) {
  static const int64_t SIZES[][3] = {{17, 50, 32}, {9, 20, 64}, {9, 9, 81}, {140, 150, 4}};
  for (size_t i = 0; i < LT_COUNT_OF(SIZES); i++)
    check(cpu, with_random_options((setting){.batch = 1, 2, 1, SIZES[i][0], SIZES[i][1], SIZES[i][2]}));
}

CASE(attention_decodes_over_chunks_of_keys) {
  for (int trial = 0; trial < 18; trial++) {
    int64_t group = up_to(4), width = trial % 3 ? up_to(20) : 32;
    setting is =
        with_random_options((setting){.batch = 2, group, 1, up_to(2), up_to(trial % 2 ? 300 : 9), width});
    is.dropout = 0;
    check(cpu, is);
  }
}

CASE(attention_follows_a_largest_score_that_keeps_rising) {
  check(cpu, (setting){.batch = 1, 1, 1, 12, 200, 4, .scale = 30});
  check(cpu, (setting){.batch = 1, 1, 1, 2, 300, 4, .scale = 30});
}

/* Most queries stand before the first key, so that the plain version has little to do. */
CASE(attention_splits_the_backward_of_a_long_sequence) {
  check(cpu, (setting){.batch = 1, 1, 1, 2700, 100, 64, .causal = true, .biased = true, .scale = 0.125});
}
