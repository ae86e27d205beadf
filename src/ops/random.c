/* Random ops. A key is an int64 operand [3]: stream, draw, and first global row. An element's value follows
   from the key and its global coordinates alone, so padding, micro-batches and shards never change it.

   The integers of uniform, normal and dropout are none, or say which part of a sharded tensor this is: an
   axis, then the first global index and the length of each of its ranges. */
#include "base/random.h"

#include "kernels/noise.h"
#include "kernels/reduce.h"
#include "kernels/sample.h"
#include "ops/general.h"
#include "ops/strip.h"

#include <inttypes.h>
#include <math.h>

enum { PIECE = 1024 };

typedef struct {
  uint64_t draw, first_row;
} random_key;

static bool is_key(const lt_tensor *key) {
  return lt_is_dense(key, LT_INT64, 3);
}

static random_key read_key(const lt_tensor *key) {
  const uint64_t *parts = key->data;
  return (random_key){lt_random_fold(parts[0], parts[1]), parts[2]};
}

static lt_status check_ranges(const lt_call *call, const lt_tensor *y, lt_error *error) {
  if (call->integer_count == 0) return LT_OK;
  LT_REQUIRE(call->integer_count % 2 == 1 && call->integers[0] >= 0 && call->integers[0] < y->rank, error);
  int64_t left = y->shape[call->integers[0]];
  for (int i = 2; i < call->integer_count; i += 2) {
    LT_REQUIRE(call->integers[i] >= 0 && call->integers[i] <= left, error);
    left -= call->integers[i];
  }
  LT_REQUIRE(left == 0, error);
  return LT_OK;
}

/* The key is the last input. */
static lt_status prepare_noise(lt_call *call, int inputs, int reals, lt_error *error) {
  LT_TRY(lt_expect_operands(call, inputs, 0, 1, error));
  LT_REQUIRE(is_key(call->inputs[inputs - 1]) && call->real_count == reals, error);
  LT_TRY(check_ranges(call, call->outputs[0], error));
  call->tiles[0] = lt_divide_up(lt_tensor_count(call->outputs[0]), LT_TILE_ELEMENTS);
  return LT_OK;
}

/* Neighbouring elements of one row whose global columns are neighbours too. */
typedef struct {
  int64_t row, column, count;
  uint64_t row_key;
  uint32_t global_column;
} piece;

/* Cuts `*run`, a count of indices from `local` on, to the range that holds `local`. */
static uint64_t global_index(const lt_call *call, random_key key, int axis, int64_t local, int64_t *run) {
  uint64_t base = axis == 0 ? key.first_row : 0;
  if (call->integer_count == 0 || call->integers[0] != axis) return base + (uint64_t)local;
  const int64_t *range = call->integers + 1;
  for (; local >= range[1]; range += 2) local -= range[1];
  *run = lt_min(*run, range[1] - local);
  return base + (uint64_t)range[0] + (uint64_t)local;
}

static piece piece_at(const lt_call *call, int64_t index, int64_t end) {
  const lt_tensor *y = call->outputs[0];
  random_key key = read_key(call->inputs[call->input_count - 1]);
  if (y->rank == 0) return (piece){.count = 1, .row_key = key.draw};
  int last = y->rank - 1;
  piece p = {.row = index / y->shape[last], .column = index % y->shape[last], .row_key = key.draw};
  p.count = lt_min(PIECE, lt_min(end - index, y->shape[last] - p.column));
  p.global_column = (uint32_t)global_index(call, key, last, p.column, &p.count);
  int64_t coordinates[LT_MAX_RANK], rest = p.row;
  for (int axis = last - 1; axis >= 0; rest /= y->shape[axis--]) coordinates[axis] = rest % y->shape[axis];
  for (int axis = 0; axis < last; axis++)
    p.row_key = lt_random_fold(p.row_key, global_index(call, key, axis, coordinates[axis], &(int64_t){1}));
  return p;
}

static lt_strip strip_of(const lt_tensor *tensor, piece p) {
  if (tensor->rank == 0) return lt_strip_of(tensor, 0, 1);
  int last = tensor->rank - 1;
  return lt_strip_skip(lt_strip_of(tensor, lt_tensor_offset(tensor, last, p.row), tensor->strides[last]),
                       p.column);
}

static void run_pieces(const lt_call *call, int64_t tile, void (*fill)(const lt_call *, piece, float *)) {
  float buffer[PIECE];
  int64_t end = lt_min(lt_tensor_count(call->outputs[0]), (tile + 1) * LT_TILE_ELEMENTS);
  for (int64_t index = tile * LT_TILE_ELEMENTS; index < end;) {
    piece p = piece_at(call, index, end);
    lt_strip y = strip_of(call->outputs[0], p), values = lt_strip_target(y, lt_floats(buffer));
    fill(call, p, values.data);
    lt_strip_copy(call->cpu, y, values, p.count);
    index += p.count;
  }
}

static lt_status prepare_distribution(lt_call *call, lt_error *error) {
  return prepare_noise(call, 1, 2, error);
}

static void fill_uniform(const lt_call *call, piece p, float *y) {
  float low = (float)call->reals[0], high = (float)call->reals[1];
  lt_noise_kernels_for(call->cpu->isa)->uniform(y, p.row_key, p.global_column, p.count);
  lt_reduce_kernels_for(call->cpu->isa)->rescale(y, y, p.count, 0, high - low, low);
}

static void run_uniform(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_pieces(call, tile, fill_uniform);
}

/* uniform(key) -> y. The reals are the low and the high end. */
const lt_op lt_uniform_op = {"uniform", prepare_distribution, run_uniform};

static void fill_normal(const lt_call *call, piece p, float *y) {
  float mean = (float)call->reals[0], deviation = (float)call->reals[1];
  lt_noise_kernels_for(call->cpu->isa)->normal(y, p.row_key, p.global_column, p.count);
  lt_reduce_kernels_for(call->cpu->isa)->rescale(y, y, p.count, 0, deviation, mean);
}

static void run_normal(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_pieces(call, tile, fill_normal);
}

/* normal(key) -> y. The reals are the mean and the standard deviation. */
const lt_op lt_normal_op = {"normal", prepare_distribution, run_normal};

static lt_status prepare_dropout(lt_call *call, lt_error *error) {
  LT_TRY(prepare_noise(call, 2, 1, error));
  LT_REQUIRE(lt_same_shape(call->inputs[0], call->outputs[0]), error);
  LT_REQUIRE(call->reals[0] >= 0 && call->reals[0] <= 1, error);
  return LT_OK;
}

static void fill_dropout(const lt_call *call, piece p, float *y) {
  const float *x = lt_strip_read(call->cpu, strip_of(call->inputs[0], p), p.count, lt_floats(y));
  lt_noise_kernels_for(call->cpu->isa)
      ->dropout(y, x, (float)call->reals[0], p.row_key, p.global_column, p.count);
}

static void run_dropout(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  run_pieces(call, tile, fill_dropout);
}

/* dropout(x, key) -> y, which may be x. The real is the rate. With the same key it is its own backward. */
const lt_op lt_dropout_op = {"dropout", prepare_dropout, run_dropout};

static lt_status prepare_sample(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 3, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  const lt_tensor *logits = call->inputs[0], *ids = call->outputs[0];
  LT_REQUIRE(logits->rank == 2 && logits->shape[1] >= 1 && logits->shape[1] <= INT32_MAX, error);
  LT_REQUIRE(lt_is_dense(call->inputs[1], LT_FLOAT32, 4) && is_key(call->inputs[2]), error);
  LT_REQUIRE(lt_is_dense(ids, LT_INT64, logits->shape[0]), error);
  call->tiles[0] = logits->shape[0];
  call->scratch_bytes = lt_sample_scratch_bytes(logits->shape[1]) + (size_t)logits->shape[1] * sizeof(float);
  return LT_OK;
}

static bool is_valid(lt_sampling s) {
  return s.temperature >= 0 && isfinite(s.temperature) && s.top_k >= 0 && s.top_p >= 0 && s.top_p <= 1 &&
         s.min_p >= 0 && s.min_p <= 1;
}

static void run_sample(const lt_call *call, int phase, int64_t row, void *scratch) {
  (void)phase;
  const lt_tensor *logits = call->inputs[0];
  const float *given = call->inputs[1]->data;
  lt_sampling settings = {given[0], given[1], given[2], given[3]};
  if (!is_valid(settings)) {
    lt_call_fault(call,
                  "temperature and top_k must not be negative, and top_p and min_p must be from 0 to 1");
    return;
  }
  int64_t count = logits->shape[1];
  lt_strip buffer = {(char *)scratch + lt_sample_scratch_bytes(count), LT_FLOAT32, 1};
  const float *scores = lt_strip_read(
      call->cpu, lt_strip_of(logits, row * logits->strides[0], logits->strides[1]), count, buffer);
  random_key key = read_key(call->inputs[2]);
  float unit = lt_random_unit(lt_random_bits(lt_random_fold(key.draw, key.first_row + (uint64_t)row), 0));
  int64_t id = lt_sample(call->cpu->isa, scores, count, settings, unit, scratch);
  if (id < 0)
    lt_call_fault(call, "row %" PRId64 " of the logits has a NaN, an infinity, or no finite value", row + 1);
  ((int64_t *)call->outputs[0]->data)[row] = id;
}

/* sample(logits[rows, vocabulary], settings, key) -> ids[rows]. The settings are float32 [4]: temperature,
   top_k, top_p and min_p, as lt_sampling has them. */
const lt_op lt_sample_op = {"sample", prepare_sample, run_sample};
