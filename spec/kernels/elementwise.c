/* Elementwise functions against the C library, and copies and programs over every kind of layout. */
#include "kernels/elementwise.h"
#include "harness.h"

#include "base/half.h"
#include "base/random.h"
#include "kernels/noise.h"
#include "ops/general.h"

#include <math.h>

static double sigmoid(double x) {
  return 1 / (1 + exp(-x));
}

static double softplus(double x) {
  return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double rsqrt(double x) {
  return 1 / sqrt(x);
}

static double gelu(double x) {
  return x * erfc(-x / sqrt(2)) / 2;
}

static double gelu_tanh(double x) {
  return x * sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static double silu(double x) {
  return x * sigmoid(x);
}

enum { POINTS = 1001 };

/* Magnitudes from 1e-12 to 80, of both signs. */
static float *spread_points(void) {
  float *x = TENSOR(LT_FLOAT32, POINTS).data;
  for (int i = 0; i < POINTS; i++) x[i] = i % 2 ? 80 * powf(random_float(), 7) : 6 * random_float();
  return x;
}

CASE(elementary_functions_have_a_small_relative_error) {
  static const struct {
    lt_function function;
    double (*exact)(double);
  } FUNCTIONS[] = {{LT_FN_EXP, exp},         {LT_FN_LOG, log},   {LT_FN_SQRT, sqrt},
                   {LT_FN_RSQRT, rsqrt},     {LT_FN_SIN, sin},   {LT_FN_COS, cos},
                   {LT_FN_TANH, tanh},       {LT_FN_ERF, erf},   {LT_FN_FLOOR, floor},
                   {LT_FN_SIGMOID, sigmoid}, {LT_FN_SILU, silu}, {LT_FN_SOFTPLUS, softplus}};
  float *x = spread_points(), *y = TENSOR(LT_FLOAT32, POINTS).data;
  for (size_t f = 0; f < LT_COUNT_OF(FUNCTIONS); f++) {
    lt_elementwise_kernels_for(cpu->isa)->map(FUNCTIONS[f].function, y, x, x, x, POINTS);
    for (int i = 0; i < POINTS; i++) {
      describe("%s(%g)", lt_function_names[FUNCTIONS[f].function], x[i]);
      double exact = FUNCTIONS[f].exact(x[i]), scale = isnormal(exact) ? fabs(exact) : 1;
      expect_near(y[i] / scale, exact / scale, 1e-6);
    }
  }
}

CASE(backward_functions_give_the_slopes_of_the_activations) {
  static const struct {
    lt_function backward;
    double (*forward)(double);
  } FUNCTIONS[] = {{LT_FN_GELU_BACKWARD, gelu},
                   {LT_FN_GELU_TANH_BACKWARD, gelu_tanh},
                   {LT_FN_SILU_BACKWARD, silu},
                   {LT_FN_SOFTPLUS_BACKWARD, softplus}};
  float *x = spread_points(), *dy = randomized(TENSOR(LT_FLOAT32, POINTS)).data,
        *dx = TENSOR(LT_FLOAT32, POINTS).data;
  for (size_t f = 0; f < LT_COUNT_OF(FUNCTIONS); f++) {
    lt_elementwise_kernels_for(cpu->isa)->map(FUNCTIONS[f].backward, dx, dy, x, x, POINTS);
    for (int i = 0; i < POINTS; i++) {
      describe("%s(%g)", lt_function_names[FUNCTIONS[f].backward], x[i]);
      expect_near(dx[i],
                  dy[i] * (FUNCTIONS[f].forward(x[i] + 1e-5) - FUNCTIONS[f].forward(x[i] - 1e-5)) / 2e-5,
                  2e-6);
    }
  }
}

/* Short and long rows, and sizes that cross blocks, patches and tiles. */
static const int64_t SHAPES[][3] = {{1, 1, 1},    {3, 5, 7},    {2, 261, 67},
                                    {70, 2, 130}, {2000, 3, 3}, {2, 0, 3}};

/* Dense, with the last axis swapped with each other one, with gaps, and broadcast along each axis. */
enum { WRITABLE_LAYOUTS = 4, LAYOUTS = 7 };

static lt_tensor laid_out(lt_dtype dtype, const int64_t *shape, int layout) {
  lt_tensor x = randomized(TENSOR(dtype, shape[0], shape[1], shape[2] * (layout == 3 ? 2 : 1)));
  x.shape[2] = shape[2];
  if (layout == 1) x.strides[1] = 1, x.strides[2] = shape[1];
  if (layout == 2) x.strides[0] = 1, x.strides[1] = shape[0], x.strides[2] = shape[0] * shape[1];
  if (layout == 3) x.strides[2] = 2;
  if (layout >= WRITABLE_LAYOUTS) x.strides[layout - WRITABLE_LAYOUTS] = 0;
  return x;
}

static float element(const lt_tensor *x, int64_t index) {
  int64_t offset = lt_tensor_offset(x, x->rank, index);
  if (x->dtype == LT_FLOAT32) return ((float *)x->data)[offset];
  return (x->dtype == LT_FLOAT16 ? lt_float16_to_float : lt_bfloat16_to_float)(((uint16_t *)x->data)[offset]);
}

CASE(copies_between_any_two_layouts) {
  for (size_t s = 0; s < LT_COUNT_OF(SHAPES); s++)
    for (int layout = 0; layout < LAYOUTS + 3; layout++) {
      describe("shape %zu, layout %d", s, layout);
      lt_tensor x = laid_out(layout < LAYOUTS ? LT_FLOAT32 : LT_FLOAT16, SHAPES[s], layout % LAYOUTS);
      lt_tensor y = laid_out(LT_FLOAT32, SHAPES[s], layout / 3);
      run_op(cpu, &lt_copy_op, (lt_call){INPUTS(&x), OUTPUTS(&y)});
      for (int64_t i = 0; i < lt_tensor_count(&y); i++) EXPECT(element(&y, i) == element(&x, i));
    }
}

CASE(a_program_reads_any_layout_and_may_overwrite_an_input) {
  for (size_t s = 0; s < LT_COUNT_OF(SHAPES); s++)
    for (int layout = 0; layout < LAYOUTS; layout++) {
      describe("shape %zu, layout %d", s, layout);
      lt_tensor a = laid_out(LT_FLOAT32, SHAPES[s], 0),
                b = laid_out((lt_dtype)(layout % 3), SHAPES[s], layout);
      lt_tensor product = laid_out(LT_FLOAT32, SHAPES[s], layout / 2),
                before = laid_out(LT_FLOAT32, SHAPES[s], 0);
      run_op(cpu, &lt_copy_op, (lt_call){INPUTS(&a), OUTPUTS(&before)});
      /* product = a * b, and a = max(product * -1, a - 0.5) */
      run_op(cpu, &lt_elementwise_op,
             (lt_call){INPUTS(&a, &b), OUTPUTS(&product, &a), REALS(0.5),
                       INTEGERS(0, 1, -1, LT_FN_MUL, 0, 1, 0, LT_FN_MUL, 4, 2, 0, LT_FN_SUB, 0, 3, 0,
                                LT_FN_MAXIMUM, 5, 6, 0, 4, 7)});
      for (int64_t i = 0; i < lt_tensor_count(&a); i++) {
        float expected = element(&before, i) * element(&b, i);
        EXPECT(element(&product, i) == expected);
        EXPECT(element(&a, i) == fmaxf(-expected, element(&before, i) - 0.5F));
      }
    }
}

CASE(noise_comes_from_the_scalar_random_bits) {
  const lt_noise_kernels *kernels = lt_noise_kernels_for(cpu->isa);
  uint64_t key = lt_random_fold(1, 2);
  float *x = spread_points(), *uniform = spread_points(), *normal = spread_points(),
        *dropped = spread_points();
  kernels->uniform(uniform, key, 5, POINTS);
  kernels->normal(normal, key, 5, POINTS);
  kernels->dropout(dropped, x, 0.5F, key, 5, POINTS);
  for (uint32_t i = 0; i < POINTS; i++) {
    float unit = lt_random_unit(lt_random_bits(key, 5 + i));
    EXPECT(uniform[i] == unit && dropped[i] == (unit < 0.5F ? 0 : 2 * x[i]));
    expect_near(erfc(-normal[i] / sqrt(2)) / 2, unit, 3e-7);
  }
}
