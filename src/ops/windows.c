/* Ops that slide a window over float32 images [batch, channels, height, width]: what convolutions and pooling
   are made of.

   The integers are the window's kernel size, stride, leading padding and dilation, first down the height and
   then along the width. The number of windows is read from the operands, and whatever a window covers outside
   the image is padding. */
#include "kernels/ranking.h"
#include "ops/general.h"

#include <math.h>
#include <string.h>

enum {
  RUN = 32, /* the windows that are filled together, so that their patches stay in the L1 cache */
  TILE_ELEMENTS = 4 * LT_TILE_ELEMENTS
};

typedef struct {
  int64_t kernel, stride, padding, dilation;
  int64_t length, windows; /* the image's size along this axis, and the window's positions */
} window_axis;

typedef struct {
  window_axis down, across;
  int64_t batch, channels;
  int64_t jobs, jobs_per_tile; /* each op says what its job is */
  int64_t channels_per_job;
} window_plan;

_Static_assert(sizeof(window_plan) <= LT_PLAN_BYTES, "the plan must fit");

static lt_status read_axis(window_axis *axis, const int64_t *integers, int64_t length, int64_t windows,
                           lt_error *error) {
  *axis = (window_axis){integers[0], integers[1], integers[2], integers[3], length, windows};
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

static lt_status plan_patches(lt_call *call, const lt_tensor *image, const lt_tensor *patches,
                              lt_error *error) {
  LT_REQUIRE(patches->rank == 4 && lt_is_dense(patches, LT_FLOAT32, lt_tensor_count(patches)), error);
  LT_TRY(plan_windows(call, image, patches->shape + 1, error));
  const window_plan *plan = (const window_plan *)call->plan;
  double width = (double)plan->channels * (double)plan->down.kernel * (double)plan->across.kernel;
  LT_REQUIRE(patches->shape[0] == plan->batch && (double)patches->shape[3] == width, error);
  return LT_OK;
}

/* Two at a time: the runs are short, and the loop's own instructions cost as much as the moves. */
static inline void copy_strided(float *to, int64_t to_step, const float *from, int64_t from_step,
                                int64_t count) {
  if (count % 2) to[(count - 1) * to_step] = from[(count - 1) * from_step];
  for (int64_t i = 0; i + 1 < count; i += 2) {
    to[i * to_step] = from[i * from_step];
    to[(i + 1) * to_step] = from[(i + 1) * from_step];
  }
}

static inline void add_strided(float *to, int64_t to_step, const float *from, int64_t from_step,
                               int64_t count) {
  if (count % 2) to[(count - 1) * to_step] += from[(count - 1) * from_step];
  for (int64_t i = 0; i + 1 < count; i += 2) {
    to[i * to_step] += from[i * from_step];
    to[(i + 1) * to_step] += from[(i + 1) * from_step];
  }
}

/* Moves elements between some channels of one image [channels, height, width] and some windows of one row of
   its patches [windows, channels, kernel height, kernel width]: into the patches, or added back to the image.
 */
static inline __attribute__((always_inline)) void transfer(const window_plan *plan, float *image,
                                                           float *patches, int64_t row, span windows,
                                                           span channels, bool add_back) {
  const window_axis down = plan->down, across = plan->across;
  int64_t taps = down.kernel * across.kernel, width = plan->channels * taps,
          area = down.length * across.length;
  span rows = inside(&down, position(&down, row, 0), down.dilation, (span){0, down.kernel});
  for (int64_t j = 0; j < across.kernel; j++) {
    span valid = inside(&across, position(&across, 0, j), across.stride, windows);
    for (int64_t i = rows.first; i < rows.end && valid.first < valid.end; i++) {
      float *pixels = image + position(&down, row, i) * across.length + position(&across, valid.first, j);
      float *column = patches + valid.first * width + i * across.kernel + j;
      for (int64_t c = channels.first; c < channels.end; c++) {
        if (add_back)
          add_strided(pixels + c * area, across.stride, column + c * taps, width, valid.end - valid.first);
        else
          copy_strided(column + c * taps, width, pixels + c * area, across.stride, valid.end - valid.first);
      }
    }
  }
}

static float *slice_of(const lt_tensor *dense, int axes, int64_t index) {
  for (int axis = axes; axis < dense->rank; axis++) index *= dense->shape[axis];
  return (float *)dense->data + index;
}

/* A job is a run of windows in one row. */
static lt_status prepare_patches(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  const lt_tensor *y = call->outputs[0];
  LT_TRY(plan_patches(call, call->inputs[0], y, error));
  if (lt_tensor_count(y) == 0) return LT_OK;
  deal_jobs(call, y->shape[0] * y->shape[1] * lt_divide_up(y->shape[2], RUN),
            lt_min(RUN, y->shape[2]) * y->shape[3]);
  return LT_OK;
}

static void fill_run(const lt_call *call, int64_t job) {
  const window_plan *plan = (const window_plan *)call->plan;
  int64_t runs = lt_divide_up(plan->across.windows, RUN), row = job / runs,
          width = call->outputs[0]->shape[3];
  span windows = {job % runs * RUN, lt_min(plan->across.windows, (job % runs + 1) * RUN)};
  float *patches = slice_of(call->outputs[0], 2, row);
  memset(patches + windows.first * width, 0, (size_t)((windows.end - windows.first) * width) * sizeof(float));
  transfer(plan, slice_of(call->inputs[0], 1, row / plan->down.windows), patches, row % plan->down.windows,
           windows, (span){0, plan->channels}, false);
}

static void run_patches(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, fill_run);
}

/* patches(x) -> [batch, windows down, windows across, channels * kernel height * kernel width], also known as
   im2col. Padding reads as 0. */
const lt_op lt_patches_op = {"patches", prepare_patches, run_patches};

/* A job owns some channels of one image, so overlapping windows add up in a fixed order. */
static lt_status prepare_patches_backward(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(plan_patches(call, call->outputs[0], call->inputs[0], error));
  if (lt_tensor_count(call->outputs[0]) == 0) return LT_OK;
  window_plan *plan = (window_plan *)call->plan;
  int64_t per_channel = lt_tensor_count(call->inputs[0]) / (plan->batch * plan->channels);
  plan->channels_per_job = lt_min(plan->channels, lt_divide_up(TILE_ELEMENTS, per_channel + 1));
  deal_jobs(call, plan->batch * lt_divide_up(plan->channels, plan->channels_per_job),
            plan->channels_per_job * per_channel);
  return LT_OK;
}

static void add_up_channels(const lt_call *call, int64_t job) {
  const window_plan *plan = (const window_plan *)call->plan;
  int64_t parts = lt_divide_up(plan->channels, plan->channels_per_job), sample = job / parts;
  int64_t first = job % parts * plan->channels_per_job, area = plan->down.length * plan->across.length;
  span channels = {first, lt_min(plan->channels, first + plan->channels_per_job)};
  float *image = slice_of(call->outputs[0], 1, sample);
  memset(image + first * area, 0, (size_t)((channels.end - first) * area) * sizeof(float));
  for (int64_t row = 0; row < plan->down.windows; row++)
    for (int64_t window = 0; window < plan->across.windows; window += RUN)
      transfer(plan, image, slice_of(call->inputs[0], 2, sample * plan->down.windows + row), row,
               (span){window, lt_min(plan->across.windows, window + RUN)}, channels, true);
}

static void run_patches_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, add_up_channels);
}

/* patches_backward(dy) -> dx: each element of the patches added to the pixel that it came from (col2im) */
const lt_op lt_patches_backward_op = {"patches_backward", prepare_patches_backward, run_patches_backward};

/* A job is one channel of one image. */
static lt_status prepare_max_pool(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 2, error));
  const lt_tensor *y = call->outputs[0], *indices = call->outputs[1];
  int64_t count = lt_tensor_count(y);
  LT_REQUIRE(y->rank == 4 && lt_is_dense(y, LT_FLOAT32, count) && lt_is_dense(indices, LT_INT64, count),
             error);
  LT_TRY(plan_windows(call, call->inputs[0], y->shape + 2, error));
  const window_plan *plan = (const window_plan *)call->plan;
  LT_REQUIRE(y->shape[0] == plan->batch && y->shape[1] == plan->channels, error);
  if (count > 0) deal_jobs(call, plan->batch * plan->channels, plan->down.length * plan->across.length);
  return LT_OK;
}

static void pool_channel(const lt_call *call, int64_t job) {
  const window_plan *plan = (const window_plan *)call->plan;
  const window_axis down = plan->down, across = plan->across;
  const float *image = slice_of(call->inputs[0], 2, job);
  float *y = slice_of(call->outputs[0], 2, job);
  int64_t *indices = (int64_t *)call->outputs[1]->data + job * down.windows * across.windows;
  for (int64_t row = 0; row < down.windows; row++) {
    span rows = inside(&down, position(&down, row, 0), down.dilation, (span){0, down.kernel});
    for (int64_t window = 0; window < across.windows; window++) {
      span columns = inside(&across, position(&across, window, 0), across.dilation, (span){0, across.kernel});
      int64_t best = 0;
      int32_t best_rank = INT32_MIN;
      for (int64_t i = rows.first; i < rows.end; i++)
        for (int64_t j = columns.first; j < columns.end; j++) {
          int64_t at = position(&down, row, i) * across.length + position(&across, window, j);
          int32_t rank = lt_float_rank(image[at]);
          best = rank > best_rank ? at : best;
          best_rank = rank > best_rank ? rank : best_rank;
        }
      *y++ = best_rank == INT32_MIN ? -INFINITY : image[best];
      *indices++ = best;
    }
  }
}

static void run_max_pool(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_jobs(call, tile, pool_channel);
}

/* max_pool(x) -> y, indices, both [batch, channels, windows down, windows across]. An index counts through
   its channel in row-major order. NaN wins, and then the first of equals. */
const lt_op lt_max_pool_op = {"max_pool", prepare_max_pool, run_max_pool};
