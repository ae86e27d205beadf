/* Ops that slide a window over float32 images [batch, channels, height, width]: what convolutions and pooling
   are made of.

   The integers are the window's kernel size, stride, leading padding and dilation, first down the height and
   then along the width. The number of windows is read from the operands, and whatever a window covers outside
   the image is padding. */
#include "ops/general.h"

#include <math.h>
#include <string.h>

enum { TILE_ELEMENTS = 4 * LT_TILE_ELEMENTS, LANES = 4 };

/* Rows here are often too short to be worth a call to a kernel, and every processor has vectors of four. */
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));

typedef struct {
  int64_t kernel, stride, padding, dilation;
  int64_t length, windows; /* the image's size along this axis, and the window's positions */
} window_axis;

typedef struct {
  window_axis down, across;
  int64_t batch, channels;
  int64_t jobs, jobs_per_tile; /* each op says what its job is */
} window_plan;

_Static_assert(sizeof(window_plan) <= LT_PLAN_BYTES, "the plan must fit");

static lt_status read_axis(window_axis *axis, const int64_t *given, int64_t length, int64_t windows,
                           lt_error *error) {
  *axis = (window_axis){given[0], given[1], given[2], given[3], length, windows};
  LT_REQUIRE(axis->kernel > 0 && axis->stride > 0 && axis->padding >= 0 && axis->dilation > 0, error);
  double reach = (double)axis->kernel * (double)axis->dilation + (double)(windows + 1) * (double)axis->stride;
  LT_REQUIRE(reach + (double)axis->padding < 0x1p48, error);
  return LT_OK;
}

/* `rows` points to the numbers of windows down and across. */
static lt_status plan_windows(lt_call *call, const lt_tensor *image, const int64_t *rows, lt_error *error) {
  window_plan *plan = (window_plan *)call->plan;
  LT_TRY(lt_expect_attributes(call, 8, 0, error));
  LT_REQUIRE(image->rank == 4 && lt_is_dense(image, LT_FLOAT32, lt_tensor_count(image)), error);
  plan->batch = image->shape[0], plan->channels = image->shape[1];
  LT_TRY(read_axis(&plan->down, call->integers, image->shape[2], rows[0], error));
  return read_axis(&plan->across, call->integers + 4, image->shape[3], rows[1], error);
}

static void deal_jobs(lt_call *call, int64_t jobs, int64_t elements_per_job) {
  window_plan *plan = (window_plan *)call->plan;
  plan->jobs = jobs;
  plan->jobs_per_tile = lt_divide_up(TILE_ELEMENTS, elements_per_job + 16);
  call->tiles[0] = lt_divide_up(jobs, plan->jobs_per_tile);
}

static void run_jobs(const lt_call *call, int64_t tile, void (*run_job)(const lt_call *call, int64_t job)) {
  const window_plan *plan = (const window_plan *)call->plan;
  int64_t first = tile * plan->jobs_per_tile;
  for (int64_t job = first; job < lt_min(plan->jobs, first + plan->jobs_per_tile); job++) run_job(call, job);
}

/* Where in the image a tap of a window lies. It may be outside. */
static int64_t position(const window_axis *axis, int64_t window, int64_t tap) {
  return window * axis->stride + tap * axis->dilation - axis->padding;
}

typedef struct {
  int64_t first, end;
} span;

/* The part of `limits` for which start + i * step lies inside the image. */
static inline span inside(const window_axis *axis, int64_t start, int64_t step, span limits) {
  if (start + limits.first * step < 0) limits.first = lt_divide_up(-start, step);
  if (start + (limits.end - 1) * step >= axis->length)
    limits.end = start >= axis->length ? 0 : lt_divide_up(axis->length - start, step);
  return limits;
}

static float *plane_of(const lt_tensor *dense, int64_t index) {
  return (float *)dense->data + index * dense->shape[2] * dense->shape[3];
}

/* A job is one channel of one image, so overlapping windows add up in a fixed order in the backward. */
static lt_status plan_patches(lt_call *call, const lt_tensor *image, const lt_tensor *patches,
                              lt_error *error) {
  LT_REQUIRE(patches->rank == 4 && lt_is_dense(patches, LT_FLOAT32, lt_tensor_count(patches)), error);
  LT_TRY(plan_windows(call, image, patches->shape + 2, error));
  const window_plan *plan = (const window_plan *)call->plan;
  double columns = (double)plan->channels * (double)plan->down.kernel * (double)plan->across.kernel;
  LT_REQUIRE((double)patches->shape[0] == columns && patches->shape[1] == plan->batch, error);
  int64_t planes = plan->batch * plan->channels;
  if (planes > 0) deal_jobs(call, planes, lt_tensor_count(patches) / planes);
  return LT_OK;
}

/* Copies a run of pixels, `step` apart, into a dense row; or adds the row back to them. */
static inline void move_run(float *pixels, int64_t step, float *row, int64_t count, bool add_back) {
  int64_t i = 0;
  for (; step == 1 && i + LANES <= count; i += LANES) {
    floats values, terms;
    memcpy(&values, pixels + i, sizeof values);
    if (add_back) memcpy(&terms, row + i, sizeof terms), values += terms;
    memcpy(add_back ? pixels + i : row + i, &values, sizeof values);
  }
  for (; i < count; i++) {
    if (add_back)
      pixels[i * step] += row[i];
    else
      row[i] = pixels[i * step];
  }
}

/* Moves one channel of one image to or from its patches: a plane [windows down, windows across] for each tap.
 */
static inline __attribute__((always_inline)) void move_channel(const lt_call *call, int64_t job,
                                                               bool add_back) {
  const window_plan *plan = (const window_plan *)call->plan;
  const window_axis down = plan->down, across = plan->across;
  const lt_tensor *images = add_back ? call->outputs[0] : call->inputs[0];
  const lt_tensor *patches = add_back ? call->inputs[0] : call->outputs[0];
  int64_t channel = job / plan->batch, sample = job % plan->batch, taps = down.kernel * across.kernel;
  float *image = plane_of(images, sample * plan->channels + channel);
  if (add_back) memset(image, 0, (size_t)(down.length * across.length) * sizeof(float));
  for (int64_t i = 0; i < down.kernel; i++) {
    span rows = inside(&down, position(&down, 0, i), down.stride, (span){0, down.windows});
    for (int64_t j = 0; j < across.kernel; j++) {
      span columns = inside(&across, position(&across, 0, j), across.stride, (span){0, across.windows});
      float *plane = plane_of(patches, (channel * taps + i * across.kernel + j) * plan->batch + sample);
      if (!add_back) memset(plane, 0, (size_t)(down.windows * across.windows) * sizeof(float));
      for (int64_t row = rows.first; row < rows.end && columns.first < columns.end; row++)
        move_run(image + position(&down, row, i) * across.length + position(&across, columns.first, j),
                 across.stride, plane + row * across.windows + columns.first, columns.end - columns.first,
                 add_back);
    }
  }
}

static lt_status prepare_patches(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  return plan_patches(call, call->inputs[0], call->outputs[0], error);
}

static void spread_channel(const lt_call *call, int64_t job) {
  move_channel(call, job, false);
}

static void run_patches(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, spread_channel);
}

/* patches(x) -> [channels * kernel height * kernel width, batch, windows down, windows across], also known as
   im2col. Padding reads as 0. */
const lt_op lt_patches_op = {"patches", prepare_patches, run_patches};

static lt_status prepare_patches_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  return plan_patches(call, call->outputs[0], call->inputs[0], error);
}

static void add_up_channel(const lt_call *call, int64_t job) {
  move_channel(call, job, true);
}

static void run_patches_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, add_up_channel);
}

/* patches_backward(dy) -> dx: each element of the patches added to the pixel that it came from (col2im) */
const lt_op lt_patches_backward_op = {"patches_backward", prepare_patches_backward, run_patches_backward};

/* A job is LANES channels, one in each lane, since they all have their borders in the same places. */
static lt_status prepare_max_pool(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 2, error));
  const lt_tensor *y = call->outputs[0], *indices = call->outputs[1];
  int64_t count = lt_tensor_count(y);
  LT_REQUIRE(y->rank == 4 && lt_is_dense(y, LT_FLOAT32, count) && lt_is_dense(indices, LT_INT64, count),
             error);
  LT_TRY(plan_windows(call, call->inputs[0], y->shape + 2, error));
  const window_plan *plan = (const window_plan *)call->plan;
  int64_t area = plan->down.length * plan->across.length;
  LT_REQUIRE(y->shape[0] == plan->batch && y->shape[1] == plan->channels && area <= INT32_MAX, error);
  if (count > 0) deal_jobs(call, lt_divide_up(plan->batch * plan->channels, LANES), LANES * area);
  return LT_OK;
}

typedef struct {
  floats values;
  integers indices;
} winners;

static inline winners window_maximum(const float *const *planes, const window_axis *down,
                                     const window_axis *across, int64_t row, span rows, int64_t window) {
  span columns = inside(across, position(across, window, 0), across->dilation, (span){0, across->kernel});
  winners best = {(floats){0} - INFINITY, (integers){0} - 1};
  for (int64_t i = rows.first; i < rows.end; i++)
    for (int64_t j = columns.first; j < columns.end; j++) {
      int64_t at = position(down, row, i) * across->length + position(across, window, j);
      floats values = {planes[0][at], planes[1][at], planes[2][at], planes[3][at]};
      integers is_nan = ((integers)values & INT32_MAX) > (integers)((floats){0} + INFINITY);
      integers wins = (values > best.values) | is_nan | (best.indices < 0);
      best.values = (floats)((wins & (integers)values) | (~wins & (integers)best.values));
      best.indices = (wins & (int32_t)at) | (~wins & best.indices);
    }
  return best;
}

static void pool_channels(const lt_call *call, int64_t job) {
  const window_plan *plan = (const window_plan *)call->plan;
  const window_axis down = plan->down, across = plan->across;
  const float *planes[LANES];
  float *values[LANES];
  int64_t *indices[LANES], place = 0;
  for (int lane = 0; lane < LANES; lane++) {
    int64_t channel =
        lt_min(job * LANES + lane, plan->batch * plan->channels - 1); /* spare lanes repeat the last */
    planes[lane] = plane_of(call->inputs[0], channel), values[lane] = plane_of(call->outputs[0], channel);
    indices[lane] = (int64_t *)call->outputs[1]->data + channel * down.windows * across.windows;
  }
  for (int64_t row = 0; row < down.windows; row++) {
    span rows = inside(&down, position(&down, row, 0), down.dilation, (span){0, down.kernel});
    for (int64_t window = 0; window < across.windows; window++, place++) {
      winners best = window_maximum(planes, &down, &across, row, rows, window);
#pragma GCC unroll 4
      for (int lane = 0; lane < LANES; lane++)
        values[lane][place] = best.values[lane], indices[lane][place] = best.indices[lane];
    }
  }
}

static void run_max_pool(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, pool_channels);
}

/* max_pool(x) -> y, indices, both [batch, channels, windows down, windows across]. An index counts through
   its channel in row-major order. NaN wins, and otherwise the first of equals. */
const lt_op lt_max_pool_op = {"max_pool", prepare_max_pool, run_max_pool};
