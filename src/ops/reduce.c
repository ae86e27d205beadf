/* sum, max, min, argmax and argmin: (x) -> y, without attributes. y has x's rank, and size 1 along the axes
   that are reduced. An index counts over those axes in row-major order; NaN wins, and so does the first of
   equals. Sums are kept in float64, or in int64 for integers.

   A tile reduces one chunk of the terms for one group of results. If there are several chunks, a second
   phase joins them in order. */
#include "kernels/reduce.h"
#include "kernels/ranking.h"
#include "ops/general.h"
#include "ops/walk.h"

enum { GROUP = 512, PIECE = 2048, TILE_TERMS = 8 * LT_TILE_ELEMENTS, SHORT_ROW = 8 };

typedef enum { SUM, MAX, MIN, ARGMAX, ARGMIN } reduction;

typedef struct {
  lt_walk results, terms;
  int64_t chunk, chunks;
  int32_t group;
  reduction kind;
  bool across; /* whether to read x across neighbouring results, rather than along each one's terms */
} reduce_plan;

_Static_assert(sizeof(reduce_plan) <= LT_PLAN_BYTES, "the plan must fit");

/* The state of one result: a sum, or the rank of the best term so far. */
typedef union {
  double real;
  uint64_t integer;
  int64_t rank;
} cell;

/* The states of neighbouring results. */
typedef struct {
  cell *cells;
  int64_t *indices; /* of the best terms */
} cells;

static lt_status split_axes(reduce_plan *plan, const lt_tensor *x, const lt_tensor *y, lt_error *error) {
  LT_REQUIRE(x->rank == y->rank, error);
  lt_tensor firsts = *x, terms = *x;
  for (int axis = 0; axis < x->rank; axis++) {
    LT_REQUIRE(y->shape[axis] == x->shape[axis] || y->shape[axis] == 1, error);
    firsts.shape[axis] = y->shape[axis];
    if (y->shape[axis] != 1) terms.shape[axis] = 1;
  }
  plan->results = lt_walk_pair(&firsts, y);
  plan->terms = lt_walk_pair(&terms, &terms);
  return LT_OK;
}

static bool reads_across(const reduce_plan *plan, const lt_tensor *x) {
  if (lt_walk_width(&plan->results) < SHORT_ROW) return false;
  return lt_walk_width(&plan->terms) < SHORT_ROW ||
         lt_walk_stride(&plan->results, x, plan->results.rank - 1) <
             lt_walk_stride(&plan->terms, x, plan->terms.rank - 1);
}

static lt_status prepare(lt_call *call, reduction kind, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 1, error));
  LT_TRY(lt_expect_attributes(call, 0, 0, error));
  reduce_plan *plan = (reduce_plan *)call->plan;
  LT_TRY(split_axes(plan, call->inputs[0], call->outputs[0], error));
  int64_t results = plan->results.count, terms = plan->terms.count;
  if (results == 0) return LT_OK;
  if (kind != SUM && terms == 0) return lt_fail(error, LT_INVALID, "there are no elements to choose from");
  plan->kind = kind;
  plan->across = reads_across(plan, call->inputs[0]);
  plan->group = (int32_t)lt_min(lt_min(results, GROUP), plan->across ? GROUP : TILE_TERMS / (terms + 1) + 1);
  plan->chunk = plan->across ? TILE_TERMS / plan->group : TILE_TERMS;
  plan->chunks = lt_max(1, lt_divide_up(terms, plan->chunk));
  call->tiles[0] = lt_divide_up(results, plan->group) * plan->chunks;
  call->scratch_bytes = (PIECE + 2 * GROUP) * sizeof(cell);
  call->flops = (double)results * (double)terms;
  if (plan->chunks == 1) return LT_OK;
  call->tiles[1] = lt_divide_up(results, plan->group);
  call->shared_bytes = (size_t)(2 * results * plan->chunks) * sizeof(cell);
  return LT_OK;
}

/* One tile's state. */
typedef struct {
  const lt_call *call;
  const reduce_plan *plan;
  const lt_tensor *x;
  const lt_reduce_kernels *kernels;
  lt_strip buffer;      /* PIECE elements of the dtype in which x is read */
  int64_t first, count; /* the group of results */
  int sign;             /* -1 to look for the smallest */
} reducer;

static int64_t rank_of(const reducer *r, const void *values, int64_t i) {
  if (r->buffer.dtype == LT_FLOAT32) return lt_float_rank((float)r->sign * ((const float *)values)[i]);
  return r->sign > 0 ? ((const int64_t *)values)[i] : ~((const int64_t *)values)[i];
}

static void offer(cells state, int64_t place, int64_t rank, int64_t index) {
  if (rank <= state.cells[place].rank) return;
  state.cells[place].rank = rank;
  state.indices[place] = index;
}

static const void *read_terms(const reducer *r, int64_t result, int64_t term, const lt_walk *along,
                              int64_t count) {
  int64_t offset =
      lt_walk_offset(&r->plan->results, r->x, result) + lt_walk_offset(&r->plan->terms, r->x, term);
  lt_strip strip = lt_strip_of(r->x, offset, lt_walk_stride(along, r->x, along->rank - 1));
  return lt_strip_read(r->call->cpu, strip, count, r->buffer);
}

/* Takes in `count` terms of one result. */
static void take_along(const reducer *r, cells state, int64_t place, int64_t term, int64_t count) {
  const void *values = read_terms(r, r->first + place, term, &r->plan->terms, count);
  bool real = r->buffer.dtype == LT_FLOAT32;
  if (r->plan->kind == SUM && real) {
    state.cells[place].real += r->kernels->sum(values, count);
  } else if (r->plan->kind == SUM) {
    for (int64_t i = 0; i < count; i++) state.cells[place].integer += ((const uint64_t *)values)[i];
  } else if (real) {
    int64_t best = r->kernels->find_extreme(values, count, (float)r->sign);
    offer(state, place, rank_of(r, values, best), term + best);
  } else {
    for (int64_t i = 0; i < count; i++) offer(state, place, rank_of(r, values, i), term + i);
  }
}

/* Takes in one term of `count` results. */
static void take_across(const reducer *r, cells state, int64_t place, int64_t term, int64_t count) {
  const void *values = read_terms(r, r->first + place, term, &r->plan->results, count);
  if (r->plan->kind != SUM)
    for (int64_t i = 0; i < count; i++) offer(state, place + i, rank_of(r, values, i), term);
  else if (r->buffer.dtype == LT_FLOAT32)
    r->kernels->accumulate(&state.cells[place].real, values, count);
  else
    for (int64_t i = 0; i < count; i++) state.cells[place + i].integer += ((const uint64_t *)values)[i];
}

static void reduce_chunk(const reducer *r, cells state, int64_t chunk) {
  const reduce_plan *plan = r->plan;
  int64_t start = chunk * plan->chunk, end = lt_min(plan->terms.count, start + plan->chunk);
  for (int64_t place = 0; place < r->count; place++) {
    state.cells[place].rank = plan->kind == SUM ? 0 : INT64_MIN;
    state.indices[place] = start;
  }
  for (int64_t place = 0, width = 1; place < r->count; place += width) {
    if (plan->across) width = lt_walk_run(&plan->results, r->first + place, r->first + r->count);
    for (int64_t term = start, length = 1; term < end; term += length) {
      if (plan->across) {
        take_across(r, state, place, term, width);
      } else {
        length = lt_min(PIECE, lt_walk_run(&plan->terms, term, end));
        take_along(r, state, place, term, length);
      }
    }
  }
}

static cells shared_cells(const reducer *r, int64_t chunk) {
  cell *all = (cell *)r->call->shared + 2 * chunk * r->plan->results.count;
  return (cells){all + r->first, (int64_t *)(all + r->plan->results.count) + r->first};
}

static void join(const reducer *r, cells state, cells later) {
  for (int64_t i = 0; i < r->count; i++) {
    if (r->plan->kind != SUM)
      offer(state, i, later.cells[i].rank, later.indices[i]);
    else if (r->buffer.dtype == LT_FLOAT32)
      state.cells[i].real += later.cells[i].real;
    else
      state.cells[i].integer += later.cells[i].integer;
  }
}

/* The group's results as a dense array. */
static lt_strip finish(const reducer *r, cells state) {
  const reduce_plan *plan = r->plan;
  if (plan->kind == ARGMAX || plan->kind == ARGMIN) return lt_integers(state.indices);
  if (plan->kind == SUM && r->buffer.dtype == LT_INT64) return lt_integers(&state.cells->rank);
  for (int64_t i = 0; i < r->count; i++) {
    if (plan->kind == SUM) {
      ((float *)r->buffer.data)[i] = (float)state.cells[i].real;
      continue;
    }
    int64_t offset = lt_walk_offset(&plan->results, r->x, r->first + i) +
                     lt_walk_offset(&plan->terms, r->x, state.indices[i]);
    lt_strip_copy(r->call->cpu, lt_strip_skip(r->buffer, i), lt_strip_of(r->x, offset, 1), 1);
  }
  return r->buffer;
}

static void write_results(const reducer *r, cells state) {
  lt_strip results = finish(r, state);
  for (int64_t done = 0, count = 0; done < r->count; done += count) {
    count = lt_walk_run(&r->plan->results, r->first + done, r->first + r->count);
    lt_strip_copy(r->call->cpu, lt_walk_strip(&r->plan->results, r->call->outputs[0], r->first + done),
                  lt_strip_skip(results, done), count);
  }
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  const reduce_plan *plan = (const reduce_plan *)call->plan;
  int64_t first = (phase == 0 ? tile / plan->chunks : tile) * plan->group;
  reducer r = {.call = call,
               .plan = plan,
               .x = call->inputs[0],
               .kernels = lt_reduce_kernels_for(call->cpu->isa),
               .buffer = {scratch, lt_dtype_widened(call->inputs[0]->dtype), 1},
               .first = first,
               .count = lt_min(plan->group, plan->results.count - first),
               .sign = plan->kind == MIN || plan->kind == ARGMIN ? -1 : 1};
  if (plan->chunks == 1) {
    cells state = {(cell *)scratch + PIECE, (int64_t *)scratch + PIECE + GROUP};
    reduce_chunk(&r, state, 0);
    write_results(&r, state);
  } else if (phase == 0) {
    reduce_chunk(&r, shared_cells(&r, tile % plan->chunks), tile % plan->chunks);
  } else {
    for (int64_t chunk = 1; chunk < plan->chunks; chunk++)
      join(&r, shared_cells(&r, 0), shared_cells(&r, chunk));
    write_results(&r, shared_cells(&r, 0));
  }
}

static lt_status prepare_sum(lt_call *call, lt_error *error) {
  return prepare(call, SUM, error);
}

static lt_status prepare_max(lt_call *call, lt_error *error) {
  return prepare(call, MAX, error);
}

static lt_status prepare_min(lt_call *call, lt_error *error) {
  return prepare(call, MIN, error);
}

static lt_status prepare_argmax(lt_call *call, lt_error *error) {
  return prepare(call, ARGMAX, error);
}

static lt_status prepare_argmin(lt_call *call, lt_error *error) {
  return prepare(call, ARGMIN, error);
}

const lt_op lt_sum_op = {"sum", prepare_sum, run_tile};
const lt_op lt_max_op = {"max", prepare_max, run_tile};
const lt_op lt_min_op = {"min", prepare_min, run_tile};
const lt_op lt_argmax_op = {"argmax", prepare_argmax, run_tile};
const lt_op lt_argmin_op = {"argmin", prepare_argmin, run_tile};
