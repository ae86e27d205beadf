/* The time loop of an LSTM or a GRU, which has G = 4 or 3 gates of H units. All but the weight is dense
   float32.

   lstm(x, weight, h0, c0) -> hidden, gates, cells          gru(x, weight, h0, bias) -> hidden, gates
   lstm_backward(d_hidden, weight, gates, cells, d_cells?) -> dx, d_h0, d_c0
   gru_backward(d_hidden, weight, gates, hidden) -> dx, d_h0, the gradient of the hidden products

   x [steps, batch, G * H] holds the products of the inputs, which need no loop. `hidden` and `cells` are
   [steps + 1, batch, H], with the initial state first, and `gates` is [steps, batch, 4 * H]. The weight is
   the hidden state's, [G * H, H], and for a backward op its transpose. The one integer is its format.

   Sequences are independent, so a tile takes some of them through some steps, and each phase goes on where
   the one before stopped. */
#include "kernels/recurrent.h"

#include "kernels/elementwise.h"
#include "kernels/linear.h"
#include "ops/product.h"

#include <string.h>

enum { TILE_SEQUENCES = 18 };

typedef struct {
  lt_weight weight;
  int64_t steps, batch, width, gates_width;
  int64_t tile_sequences, phase_steps, sums_stride;
  bool lstm;
} recurrent_plan;

_Static_assert(sizeof(recurrent_plan) <= LT_PLAN_BYTES, "the plan must fit");

static bool holds(const lt_tensor *tensor, const recurrent_plan *plan, int64_t steps, int64_t width) {
  return tensor->dtype == LT_FLOAT32 && lt_tensor_is_dense(tensor) &&
         (double)lt_tensor_count(tensor) == (double)steps * (double)plan->batch * (double)width;
}

/* `states` is an operand of the shape of `hidden`. */
static lt_status plan_loop(lt_call *call, const lt_tensor *states, bool lstm, bool backward,
                           lt_error *error) {
  recurrent_plan *plan = (recurrent_plan *)call->plan;
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  LT_REQUIRE(states->rank == 3 && states->shape[0] > 0 && states->shape[2] > 0, error);
  *plan = (recurrent_plan){
      .steps = states->shape[0] - 1, .batch = states->shape[1], .width = states->shape[2], .lstm = lstm};
  LT_REQUIRE(holds(states, plan, plan->steps + 1, plan->width), error);
  plan->gates_width = (lstm ? 4 : 3) * plan->width;
  LT_TRY(lt_as_weight(call->inputs[1], call->integers[0], backward ? plan->width : plan->gates_width,
                      backward ? plan->gates_width : plan->width, &plan->weight, error));
  if (plan->batch == 0) return LT_OK;
  /* An even number of tiles keeps two threads equally busy. */
  plan->tile_sequences =
      lt_divide_up(plan->batch, 2 * lt_divide_up(plan->batch, 2 * (int64_t)TILE_SEQUENCES));
  int64_t affordable = LT_TILE_PRODUCTS / plan->gates_width / plan->width / lt_max(plan->tile_sequences, 8);
  plan->phase_steps = lt_max(lt_max(1, affordable), lt_divide_up(plan->steps, LT_MAX_PHASES));
  for (int phase = 0; phase == 0 || phase * plan->phase_steps < plan->steps; phase++)
    call->tiles[phase] = lt_divide_up(plan->batch, plan->tile_sequences);
  plan->sums_stride = lt_round_up(plan->weight.rows, LT_STRIP_ROWS) + 16;
  call->scratch_bytes = (LT_PRODUCT_SCRATCH + plan->tile_sequences * plan->sums_stride) * sizeof(float);
  call->flops = 2.0 * (double)lt_tensor_count(states) * (double)plan->gates_width;
  return LT_OK;
}

static lt_status prepare_forward(lt_call *call, bool lstm, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 4, 0, lstm ? 3 : 2, error));
  LT_TRY(plan_loop(call, call->outputs[0], lstm, false, error));
  const recurrent_plan *plan = (const recurrent_plan *)call->plan;
  LT_REQUIRE(holds(call->inputs[0], plan, plan->steps, plan->gates_width), error);
  LT_REQUIRE(holds(call->inputs[2], plan, 1, plan->width), error);
  LT_REQUIRE(holds(call->outputs[1], plan, plan->steps, 4 * plan->width), error);
  LT_REQUIRE(lstm || lt_is_dense(call->inputs[3], LT_FLOAT32, plan->gates_width), error);
  LT_REQUIRE(!lstm || holds(call->inputs[3], plan, 1, plan->width), error);
  LT_REQUIRE(!lstm || holds(call->outputs[2], plan, plan->steps + 1, plan->width), error);
  return LT_OK;
}

static lt_status prepare_backward(lt_call *call, bool lstm, lt_error *error) {
  LT_TRY(lt_expect_operands(call, lstm ? 5 : 4, 1U << 4, 3, error));
  LT_TRY(plan_loop(call, call->inputs[0], lstm, true, error));
  const recurrent_plan *plan = (const recurrent_plan *)call->plan;
  LT_REQUIRE(holds(call->inputs[2], plan, plan->steps, 4 * plan->width), error);
  for (int i = 3; i < call->input_count; i++)
    LT_REQUIRE(!call->inputs[i] || holds(call->inputs[i], plan, plan->steps + 1, plan->width), error);
  LT_REQUIRE(holds(call->outputs[0], plan, plan->steps, plan->gates_width), error);
  LT_REQUIRE(holds(call->outputs[1], plan, 1, plan->width), error);
  LT_REQUIRE(holds(call->outputs[2], plan, lstm ? 1 : plan->steps, lstm ? plan->width : plan->gates_width),
             error);
  return LT_OK;
}

/* One tile's sequences. */
typedef struct {
  const lt_call *call;
  const recurrent_plan *plan;
  int64_t first, count;
  float *scratch;
} sequences;

static sequences sequences_of(const lt_call *call, int64_t tile, float *scratch) {
  const recurrent_plan *plan = (const recurrent_plan *)call->plan;
  int64_t first = tile * plan->tile_sequences;
  return (sequences){call, plan, first, lt_min(plan->tile_sequences, plan->batch - first), scratch};
}

/* The row of the tile's i-th sequence at a step, in a tensor [steps, batch, width]. */
static float *row_of(const sequences *s, const lt_tensor *tensor, int64_t width, int64_t step, int64_t i) {
  return (float *)tensor->data + (step * s->plan->batch + s->first + i) * width;
}

static float *state_of(const sequences *s, const lt_tensor *tensor, int64_t step, int64_t i) {
  return row_of(s, tensor, s->plan->width, step, i);
}

/* Multiplies a row for each sequence by the weight. The results lie `sums_stride` apart. */
static const float *multiply(const sequences *s, const float *rows) {
  const lt_weight *weight = &s->plan->weight;
  lt_product product = {.x = rows,
                        .x_stride = weight->columns * (int64_t)sizeof(float),
                        .rows = s->count,
                        .weight = weight,
                        .count = weight->rows,
                        .sums = s->scratch + LT_PRODUCT_SCRATCH,
                        .sums_stride = s->plan->sums_stride,
                        .scratch = s->scratch,
                        .stop = weight->columns};
  lt_float_kernels_for(s->call->cpu)->floats.multiply(&product);
  return product.sums;
}

static void add_to(const sequences *s, float *sums, const float *terms, int64_t count) {
  lt_elementwise_kernels_for(s->call->cpu->isa)->map(LT_FN_ADD, sums, sums, terms, terms, count);
}

static void step_forward(const sequences *s, int64_t t) {
  const recurrent_plan *plan = s->plan;
  const lt_tensor *const *outputs = s->call->outputs;
  const lt_recurrent_kernels *kernels = lt_recurrent_kernels_for(s->call->cpu->isa);
  const float *products = multiply(s, state_of(s, outputs[0], t, 0));
  for (int64_t i = 0; i < s->count; i++) {
    lt_cell_step step = {.width = plan->width,
                         .from_input = row_of(s, s->call->inputs[0], plan->gates_width, t, i),
                         .from_hidden = products + i * plan->sums_stride,
                         .bias = plan->lstm ? NULL : s->call->inputs[3]->data,
                         .hidden = state_of(s, outputs[0], t, i),
                         .cell = plan->lstm ? state_of(s, outputs[2], t, i) : NULL,
                         .next_hidden = state_of(s, outputs[0], t + 1, i),
                         .next_cell = plan->lstm ? state_of(s, outputs[2], t + 1, i) : NULL,
                         .gates = row_of(s, outputs[1], 4 * plan->width, t, i)};
    (plan->lstm ? kernels->lstm : kernels->gru)(&step);
  }
}

static void run_forward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  sequences s = sequences_of(call, tile, scratch);
  size_t bytes = (size_t)(s.count * s.plan->width) * sizeof(float);
  if (phase == 0) memcpy(state_of(&s, call->outputs[0], 0, 0), state_of(&s, call->inputs[2], 0, 0), bytes);
  if (phase == 0 && s.plan->lstm)
    memcpy(state_of(&s, call->outputs[2], 0, 0), state_of(&s, call->inputs[3], 0, 0), bytes);
  int64_t first = phase * s.plan->phase_steps;
  for (int64_t t = first; t < lt_min(s.plan->steps, first + s.plan->phase_steps); t++) step_forward(&s, t);
}

/* d_h0 and d_c0 carry the states' gradients back through time. This adds those that come from outside the
   loop for the states after `t` steps. */
static void add_outer_gradients(const sequences *s, int64_t t) {
  const lt_call *call = s->call;
  int64_t count = s->count * s->plan->width;
  add_to(s, state_of(s, call->outputs[1], 0, 0), state_of(s, call->inputs[0], t, 0), count);
  if (s->plan->lstm && call->inputs[4])
    add_to(s, state_of(s, call->outputs[2], 0, 0), state_of(s, call->inputs[4], t, 0), count);
}

static void step_backward(const sequences *s, int64_t t) {
  const recurrent_plan *plan = s->plan;
  const lt_tensor *const *outputs = s->call->outputs, *states = s->call->inputs[3];
  const lt_tensor *d_products = outputs[plan->lstm ? 0 : 2];
  const lt_recurrent_kernels *kernels = lt_recurrent_kernels_for(s->call->cpu->isa);
  for (int64_t i = 0; i < s->count; i++) {
    lt_cell_gradient step = {.width = plan->width,
                             .gates = row_of(s, s->call->inputs[2], 4 * plan->width, t, i),
                             .hidden = plan->lstm ? NULL : state_of(s, states, t, i),
                             .cell = plan->lstm ? state_of(s, states, t, i) : NULL,
                             .next_cell = plan->lstm ? state_of(s, states, t + 1, i) : NULL,
                             .d_hidden = state_of(s, outputs[1], 0, i),
                             .d_cell = plan->lstm ? state_of(s, outputs[2], 0, i) : NULL,
                             .d_from_input = row_of(s, outputs[0], plan->gates_width, t, i),
                             .d_from_hidden = row_of(s, d_products, plan->gates_width, t, i)};
    (plan->lstm ? kernels->lstm_backward : kernels->gru_backward)(&step);
  }
  const float *products = multiply(s, row_of(s, d_products, plan->gates_width, t, 0));
  for (int64_t i = 0; i < s->count; i++)
    add_to(s, state_of(s, outputs[1], 0, i), products + i * plan->sums_stride, plan->width);
  add_outer_gradients(s, t);
}

static void run_backward(const lt_call *call, int phase, int64_t tile, void *scratch) {
  sequences s = sequences_of(call, tile, scratch);
  if (phase == 0) {
    size_t bytes = (size_t)(s.count * s.plan->width) * sizeof(float);
    memset(state_of(&s, call->outputs[1], 0, 0), 0, bytes);
    if (s.plan->lstm) memset(state_of(&s, call->outputs[2], 0, 0), 0, bytes);
    add_outer_gradients(&s, s.plan->steps);
  }
  int64_t end = s.plan->steps - phase * s.plan->phase_steps;
  for (int64_t t = end - 1; t >= lt_max(0, end - s.plan->phase_steps); t--) step_backward(&s, t);
}

static lt_status prepare_lstm(lt_call *call, lt_error *error) {
  return prepare_forward(call, true, error);
}

static lt_status prepare_gru(lt_call *call, lt_error *error) {
  return prepare_forward(call, false, error);
}

static lt_status prepare_lstm_backward(lt_call *call, lt_error *error) {
  return prepare_backward(call, true, error);
}

static lt_status prepare_gru_backward(lt_call *call, lt_error *error) {
  return prepare_backward(call, false, error);
}

const lt_op lt_lstm_op = {"lstm", prepare_lstm, run_forward};
const lt_op lt_gru_op = {"gru", prepare_gru, run_forward};
const lt_op lt_lstm_backward_op = {"lstm_backward", prepare_lstm_backward, run_backward};
const lt_op lt_gru_backward_op = {"gru_backward", prepare_gru_backward, run_backward};
