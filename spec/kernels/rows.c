/* The norms, rope, cross-entropy and the optimizer's ops, against plain loops in double precision. */
#include "harness.h"

#include "ops/transformer.h"

#include <math.h>

/* Around the edges of a vector and of a strip of them. */
static const int64_t WIDTHS[] = {1, 3, 4, 8, 15, 17, 32, 64, 67, 300};

static float *floats(lt_tensor tensor) {
  return tensor.data;
}

static lt_tensor random_vector(int64_t count) {
  return randomized(TENSOR(LT_FLOAT32, count));
}

typedef struct {
  bool centred;
  const lt_op *forward, *backward;
} norm_kind;

static const norm_kind NORMS[] = {{true, &lt_layer_norm_op, &lt_layer_norm_backward_op},
                                  {false, &lt_rms_norm_op, &lt_rms_norm_backward_op}};
static const double EPSILON = 0.01;

/* Returns what it divided by. */
static double standardize(double *to, const float *x, int64_t width, bool centred) {
  double mean = 0, variance = EPSILON;
  for (int64_t i = 0; i < width && centred; i++) mean += x[i] / (double)width;
  for (int64_t i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)width;
  for (int64_t i = 0; i < width; i++) to[i] = (x[i] - mean) / sqrt(variance);
  return sqrt(variance);
}

static void check_norm(const lt_cpu *cpu, norm_kind kind, int64_t rows, int64_t width) {
  describe("%s of %ld x %ld", kind.forward->name, (long)rows, (long)width);
  lt_tensor x = randomized(TENSOR(LT_FLOAT32, rows, width)),
            grad = randomized(TENSOR(LT_FLOAT32, rows, width));
  lt_tensor gain = random_vector(width), bias = random_vector(width);
  lt_tensor y = TENSOR(LT_FLOAT32, rows, width), grad_x = TENSOR(LT_FLOAT32, rows, width);
  lt_tensor grad_gain = TENSOR(LT_FLOAT32, width), grad_bias = TENSOR(LT_FLOAT32, width);
  run_op(cpu, kind.forward, (lt_call){INPUTS(&x, &gain, &bias), OUTPUTS(&y), REALS(EPSILON)});
  run_op(cpu, kind.backward,
         (lt_call){INPUTS(&grad, &x, &gain), OUTPUTS(&grad_x, &grad_gain, &grad_bias), REALS(EPSILON)});
  double *standard = allocate(rows * width * sizeof *standard);
  for (int64_t first = 0; first < rows * width; first += width) {
    double *row = standard + first, deviation = standardize(row, floats(x) + first, width, kind.centred);
    double plain = 0, along = 0;
    for (int64_t i = 0; i < width; i++) {
      expect_near(floats(y)[first + i], row[i] * floats(gain)[i] + floats(bias)[i], 1e-6);
      double share = floats(grad)[first + i] * (double)floats(gain)[i] / (double)width;
      plain += kind.centred ? share : 0, along += share * row[i];
    }
    for (int64_t i = 0; i < width; i++) {
      double scaled = floats(grad)[first + i] * (double)floats(gain)[i];
      expect_near(floats(grad_x)[first + i], (scaled - plain - row[i] * along) / deviation, 2e-6);
    }
  }
  for (int64_t i = 0; i < width; i++) {
    double of_gain = 0, of_bias = 0;
    for (int64_t at = i; at < rows * width; at += width)
      of_gain += floats(grad)[at] * standard[at], of_bias += floats(grad)[at];
    expect_near(floats(grad_gain)[i], of_gain, 1e-5);
    expect_near(floats(grad_bias)[i], of_bias, 1e-5);
  }
}

CASE(norms_and_their_gradients_take_any_width) {
  for (size_t kind = 0; kind < LT_COUNT_OF(NORMS); kind++)
    for (size_t i = 0; i < LT_COUNT_OF(WIDTHS); i++) check_norm(cpu, NORMS[kind], 3, WIDTHS[i]);
}

CASE(norms_add_up_the_gradients_of_several_tiles) {
  check_norm(cpu, NORMS[0], 120, 300);
}

static void check_rope(const lt_cpu *cpu, int64_t pairs, bool interleaved, bool inverse) {
  enum { TOKENS = 2, HEADS = 2, UNTURNED = 3 };
  int64_t width = 2 * pairs + UNTURNED;
  describe("%ld pairs, interleaved %d, inverse %d", (long)pairs, interleaved, inverse);
  lt_tensor x = randomized(TENSOR(LT_FLOAT32, 1, TOKENS, HEADS, width)),
            y = TENSOR(LT_FLOAT32, 1, TOKENS, HEADS, width);
  lt_tensor cos = randomized(TENSOR(LT_FLOAT32, 1, TOKENS, pairs)),
            sin = randomized(TENSOR(LT_FLOAT32, 1, TOKENS, pairs));
  run_op(cpu, &lt_rope_op, (lt_call){INPUTS(&x, &cos, &sin), OUTPUTS(&y), INTEGERS(interleaved, inverse)});
  for (int64_t row = 0; row < (int64_t)TOKENS * HEADS; row++) {
    const float *before = floats(x) + row * width, *after = floats(y) + row * width;
    for (int64_t i = 0; i < pairs; i++) {
      int64_t a = interleaved ? 2 * i : i, b = interleaved ? a + 1 : a + pairs,
              angle = row / HEADS * pairs + i;
      double along = floats(cos)[angle], across = inverse ? -floats(sin)[angle] : floats(sin)[angle];
      expect_near(after[a], before[a] * along - before[b] * across, 2e-7);
      expect_near(after[b], before[b] * along + before[a] * across, 2e-7);
    }
    expect_all_near(after + 2 * pairs, before + 2 * pairs, UNTURNED, 0);
  }
}

CASE(rope_turns_any_number_of_pairs_both_ways) {
  for (size_t i = 0; i < LT_COUNT_OF(WIDTHS); i++)
    for (int way = 0; way < 4; way++) check_rope(cpu, WIDTHS[i], way & 1, way & 2);
}

static void check_cross_entropy(const lt_cpu *cpu, int64_t classes) {
  describe("%ld classes", (long)classes);
  lt_tensor logits = randomized(TENSOR(LT_FLOAT32, 1, classes)), labels = TENSOR(LT_INT64, 1),
            grad = random_vector(1);
  lt_tensor summary = TENSOR(LT_FLOAT32, 1, 3), loss = TENSOR(LT_FLOAT32, 1),
            softmax = TENSOR(LT_FLOAT32, 1, 2);
  int64_t label = *(int64_t *)labels.data = classes - 1;
  double total = 0, *weights = allocate(classes * sizeof *weights);
  for (int64_t i = 0; i < classes; i++)
    total += weights[i] = exp((double)(floats(logits)[i] = floats(logits)[i] * 50 - 100));
  run_op(cpu, &lt_summarize_logits_op,
         (lt_call){INPUTS(&logits, &labels), OUTPUTS(&summary), INTEGERS(0, classes)});
  run_op(cpu, &lt_merge_summaries_op, (lt_call){INPUTS(&summary, &labels), OUTPUTS(&loss, &softmax)});
  run_op(cpu, &lt_cross_entropy_backward_op,
         (lt_call){INPUTS(&grad, &logits, &labels, &softmax), OUTPUTS(&logits), INTEGERS(0)});
  expect_near(*floats(loss), -log(weights[label] / total), 3e-7);
  for (int64_t i = 0; i < classes; i++)
    expect_near(floats(logits)[i], *floats(grad) * (weights[i] / total - (i == label)), 3e-7);
}

CASE(cross_entropy_takes_any_number_of_classes) {
  for (size_t i = 0; i < LT_COUNT_OF(WIDTHS); i++) check_cross_entropy(cpu, WIDTHS[i]);
  check_cross_entropy(cpu, 5003);
}

static lt_tensor scalar(float value) {
  lt_tensor tensor = TENSOR(LT_FLOAT32, 1);
  *floats(tensor) = value;
  return tensor;
}

CASE(adamw_steps_every_element_of_every_tile) {
  const int64_t count = 32768 + 21;
  lt_tensor parameter = random_vector(count), grad = random_vector(count), mean = random_vector(count),
            square = random_vector(count);
  lt_tensor rate = scalar(0.25F), step = scalar(3), scale = scalar(0.5F);
  lt_tensor after[] = {TENSOR(LT_FLOAT32, count), TENSOR(LT_FLOAT32, count), TENSOR(LT_FLOAT32, count)};
  for (int64_t i = 0; i < count; i++) floats(square)[i] += 1.5F;
  run_op(cpu, &lt_adamw_op,
         (lt_call){INPUTS(&parameter, &grad, &mean, &square, &rate, &step, &scale),
                   OUTPUTS(&after[0], &after[1], &after[2]), REALS(0.9, 0.8, 0.01, 0.1)});
  for (int64_t i = 0; i < count; i++) {
    double g = floats(grad)[i] * 0.5, m = 0.9 * floats(mean)[i] + 0.1 * g,
           v = 0.8 * floats(square)[i] + 0.2 * g * g;
    double move = m / (1 - 0.9 * 0.9 * 0.9) / (sqrt(v / (1 - 0.8 * 0.8 * 0.8)) + 0.01);
    expect_near(floats(after[0])[i], floats(parameter)[i] * (1 - 0.25 * 0.1) - 0.25 * move, 4e-7);
    expect_near(floats(after[1])[i], m, 2e-7);
    expect_near(floats(after[2])[i], v, 2e-7);
  }
}

CASE(sum_of_squares_keeps_its_digits_over_many_tiles) {
  static const int64_t COUNTS[] = {0, 1, 67, 140001};
  for (size_t i = 0; i < LT_COUNT_OF(COUNTS); i++) {
    lt_tensor x = random_vector(COUNTS[i]), sum = TENSOR(LT_FLOAT32, 1);
    run_op(cpu, &lt_sum_of_squares_op, (lt_call){INPUTS(&x), OUTPUTS(&sum)});
    double expected = 0;
    for (int64_t at = 0; at < COUNTS[i]; at++) expected += (double)floats(x)[at] * floats(x)[at];
    expect_near(*floats(sum), expected, 2e-7);
  }
}
