/* Reductions, softmax, ranking and sampling against plain loops and a full sort. */
#include "harness.h"

#include "kernels/ranking.h"
#include "kernels/sample.h"
#include "ops/general.h"

#include <math.h>
#include <stdlib.h>

/* Among them are reductions of several chunks, read along their terms and across their results. */
static const int64_t SHAPES[][3] = {{1, 1, 1}, {3, 5, 7}, {2, 9, 37}, {130, 2, 530}};

/* Few distinct values, so that there are ties. */
static lt_tensor coarse(const int64_t *shape) {
  lt_tensor x = new_tensor(LT_FLOAT32, 3, shape);
  for (int64_t i = 0; i < lt_tensor_count(&x); i++) ((float *)x.data)[i] = roundf(200 * random_float());
  return x;
}

static void check_reduction(const lt_cpu *cpu, const lt_tensor *x, int reduced_axes) {
  int64_t shape[3];
  for (int axis = 0; axis < 3; axis++) shape[axis] = reduced_axes >> axis & 1 ? 1 : x->shape[axis];
  lt_tensor sums = new_tensor(LT_FLOAT32, 3, shape), lowest = new_tensor(LT_FLOAT32, 3, shape),
            places = new_tensor(LT_INT64, 3, shape);
  run_op(cpu, &lt_sum_op, (lt_call){INPUTS(x), OUTPUTS(&sums)});
  run_op(cpu, &lt_min_op, (lt_call){INPUTS(x), OUTPUTS(&lowest)});
  run_op(cpu, &lt_argmax_op, (lt_call){INPUTS(x), OUTPUTS(&places)});
  lt_tensor firsts = *x, terms = *x;
  for (int axis = 0; axis < 3; axis++) firsts.shape[axis] = shape[axis], terms.shape[axis] /= shape[axis];
  for (int64_t result = 0, count = lt_tensor_count(&terms); result < lt_tensor_count(&sums); result++) {
    const float *first = (float *)x->data + lt_tensor_offset(&firsts, 3, result);
    float sum = 0, least = INFINITY, most = -INFINITY;
    int64_t place = 0;
    for (int64_t term = 0; term < count; term++) {
      float value = first[lt_tensor_offset(&terms, 3, term)];
      sum += value, least = fminf(least, value);
      if (value > most) most = value, place = term;
    }
    EXPECT(((float *)sums.data)[result] == sum && ((float *)lowest.data)[result] == least);
    EXPECT(((int64_t *)places.data)[result] == place);
  }
}

CASE(reduces_over_any_set_of_axes) {
  for (size_t s = 0; s < LT_COUNT_OF(SHAPES); s++) {
    lt_tensor x = coarse(SHAPES[s]);
    for (int axes = 1; axes < 8; axes++) {
      describe("shape %zu, axes %d", s, axes);
      check_reduction(cpu, &x, axes);
    }
    x.strides[0] = 1, x.strides[1] = x.shape[0], x.strides[2] = x.shape[0] * x.shape[1];
    check_reduction(cpu, &x, 6);
  }
}

CASE(a_long_sum_loses_no_digits) {
  float tenth = 0.1F;
  lt_tensor x = {&tenth, LT_FLOAT32, 1, {1000000}, {0}, NULL}, y = TENSOR(LT_FLOAT32, 1);
  run_op(cpu, &lt_sum_op, (lt_call){INPUTS(&x), OUTPUTS(&y)});
  expect_near(*(float *)y.data, 1e6 * tenth, 1e-6);
}

CASE(softmax_and_its_gradients_hold_at_any_length) {
  for (int64_t n = 1; n < 3000; n = n * 3 + 2) {
    describe("%d elements", (int)n);
    lt_tensor x = randomized(TENSOR(LT_FLOAT32, n)), dy = randomized(TENSOR(LT_FLOAT32, n));
    lt_tensor y[2] = {TENSOR(LT_FLOAT32, n), TENSOR(LT_FLOAT32, n)},
              dx[2] = {TENSOR(LT_FLOAT32, n), TENSOR(LT_FLOAT32, n)};
    run_op(cpu, &lt_softmax_op, (lt_call){INPUTS(&x), OUTPUTS(&y[0]), INTEGERS(0)});
    run_op(cpu, &lt_log_softmax_op, (lt_call){INPUTS(&x), OUTPUTS(&y[1]), INTEGERS(0)});
    run_op(cpu, &lt_softmax_backward_op, (lt_call){INPUTS(&dy, &y[0]), OUTPUTS(&dx[0]), INTEGERS(0)});
    run_op(cpu, &lt_log_softmax_backward_op, (lt_call){INPUTS(&dy, &y[1]), OUTPUTS(&dx[1]), INTEGERS(0)});
    const float *xs = x.data, *dys = dy.data;
    double total = 0, weighted = 0, plain = 0;
    for (int64_t i = 0; i < n; i++)
      total += exp((double)xs[i]), weighted += exp((double)xs[i]) * dys[i], plain += dys[i];
    for (int64_t i = 0; i < n; i++) {
      double p = exp((double)xs[i]) / total;
      expect_near(((float *)y[0].data)[i] / p, 1, 1e-6);
      expect_near(((float *)y[1].data)[i], log(p), 1e-6);
      expect_near(((float *)dx[0].data)[i] / p, dys[i] - weighted / total, 1e-6);
      expect_near(((float *)dx[1].data)[i], dys[i] - p * plain, 1e-6);
    }
  }
}

enum { VOCABULARY = 3001 };

static int by_falling_rank(const void *left, const void *right) {
  const lt_ranked *a = left, *b = right;
  if (a->rank != b->rank) return a->rank < b->rank ? 1 : -1;
  return a->index < b->index ? -1 : 1;
}

static lt_ranked *sorted(const float *x) {
  lt_ranked *order = allocate(VOCABULARY * sizeof *order);
  for (int i = 0; i < VOCABULARY; i++) order[i] = (lt_ranked){lt_float_rank(x[i]), i};
  qsort(order, VOCABULARY, sizeof *order, by_falling_rank);
  return order;
}

CASE(topk_is_the_head_of_a_stable_sort) {
  lt_tensor x = coarse((int64_t[]){1, 1, VOCABULARY});
  const lt_ranked *order = sorted(x.data);
  for (int64_t k = 1; k <= VOCABULARY; k = k * 7 + 2) {
    lt_tensor values = TENSOR(LT_FLOAT32, 1, 1, k), indices = TENSOR(LT_INT64, 1, 1, k);
    run_op(cpu, &lt_topk_op, (lt_call){INPUTS(&x), OUTPUTS(&values, &indices), INTEGERS(2)});
    for (int64_t i = 0; i < k; i++) EXPECT(((int64_t *)indices.data)[i] == order[i].index);
  }
}

CASE(the_nucleus_ends_where_a_full_sort_ends_it) {
  float *logits = TENSOR(LT_FLOAT32, VOCABULARY).data;
  void *scratch = allocate(lt_sample_scratch_bytes(VOCABULARY));
  for (int i = 0; i < VOCABULARY; i++) logits[i] = 8 * random_float();
  /* With the logits falling, the largest unit draws the last token of the nucleus. */
  const lt_ranked *order = sorted(logits);
  float *falling = TENSOR(LT_FLOAT32, VOCABULARY).data;
  double total = 0;
  for (int i = 0; i < VOCABULARY; i++) falling[i] = logits[order[i].index], total += exp((double)falling[i]);
  for (int percent = 3; percent < 100; percent += 8) {
    lt_sampling settings = {1, 0, (float)percent / 100, 0};
    int64_t last = 0;
    double mass = exp((double)falling[0]);
    while (mass < settings.top_p * total) mass += exp((double)falling[++last]);
    EXPECT(lt_sample(cpu->isa, falling, VOCABULARY, settings, 1 - 0x1p-24F, scratch) == last);
  }
}
