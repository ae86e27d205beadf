#include "kernels/recurrent.h"

#include "kernels/isa/functions.h"

/* The same few lanes of each row of a [rows, width] array. */
typedef struct {
  int64_t first, width;
} lanes;

LT_INLINE vec get(const float *rows, int row, lanes at) {
  return vec_load_first(rows + row * at.width + at.first, at.width - at.first, 0);
}

LT_INLINE void put(float *rows, int row, lanes at, vec value) {
  vec_store_first(rows + row * at.width + at.first, value, at.width - at.first);
}

LT_INLINE vec both_products(const lt_cell_step *step, int gate, lanes at) {
  return get(step->from_input, gate, at) + get(step->from_hidden, gate, at);
}

static void lstm(const lt_cell_step *step) {
  for (lanes at = {0, step->width}; at.first < at.width; at.first += LT_LANES) {
    vec input = vec_sigmoid(both_products(step, 0, at)), forget = vec_sigmoid(both_products(step, 1, at));
    vec candidate = vec_tanh(both_products(step, 2, at)), output = vec_sigmoid(both_products(step, 3, at));
    vec cell = forget * get(step->cell, 0, at) + input * candidate;
    put(step->gates, 0, at, input), put(step->gates, 1, at, forget);
    put(step->gates, 2, at, candidate), put(step->gates, 3, at, output);
    put(step->next_cell, 0, at, cell);
    put(step->next_hidden, 0, at, output * vec_tanh(cell));
  }
}

static void lstm_backward(const lt_cell_gradient *step) {
  for (lanes at = {0, step->width}; at.first < at.width; at.first += LT_LANES) {
    vec input = get(step->gates, 0, at), forget = get(step->gates, 1, at);
    vec candidate = get(step->gates, 2, at), output = get(step->gates, 3, at);
    vec d_hidden = get(step->d_hidden, 0, at), squashed = vec_tanh(get(step->next_cell, 0, at));
    vec d_cell = get(step->d_cell, 0, at) + d_hidden * output * (1.0F - squashed * squashed);
    put(step->d_from_input, 0, at, d_cell * candidate * input * (1.0F - input));
    put(step->d_from_input, 1, at, d_cell * get(step->cell, 0, at) * forget * (1.0F - forget));
    put(step->d_from_input, 2, at, d_cell * input * (1.0F - candidate * candidate));
    put(step->d_from_input, 3, at, d_hidden * squashed * output * (1.0F - output));
    put(step->d_cell, 0, at, d_cell * forget);
    put(step->d_hidden, 0, at, vec_splat(0));
  }
}

static void gru(const lt_cell_step *step) {
  for (lanes at = {0, step->width}; at.first < at.width; at.first += LT_LANES) {
    vec reset = vec_sigmoid(both_products(step, 0, at) + get(step->bias, 0, at));
    vec update = vec_sigmoid(both_products(step, 1, at) + get(step->bias, 1, at));
    vec recalled = get(step->from_hidden, 2, at) + get(step->bias, 2, at);
    vec candidate = vec_tanh(get(step->from_input, 2, at) + reset * recalled);
    put(step->gates, 0, at, reset), put(step->gates, 1, at, update);
    put(step->gates, 2, at, candidate), put(step->gates, 3, at, recalled);
    put(step->next_hidden, 0, at, candidate + update * (get(step->hidden, 0, at) - candidate));
  }
}

static void gru_backward(const lt_cell_gradient *step) {
  for (lanes at = {0, step->width}; at.first < at.width; at.first += LT_LANES) {
    vec reset = get(step->gates, 0, at), update = get(step->gates, 1, at);
    vec candidate = get(step->gates, 2, at), d_hidden = get(step->d_hidden, 0, at);
    vec d_candidate = d_hidden * (1.0F - update) * (1.0F - candidate * candidate);
    vec d_reset = d_candidate * get(step->gates, 3, at) * reset * (1.0F - reset);
    vec d_update = d_hidden * (get(step->hidden, 0, at) - candidate) * update * (1.0F - update);
    put(step->d_from_input, 0, at, d_reset), put(step->d_from_hidden, 0, at, d_reset);
    put(step->d_from_input, 1, at, d_update), put(step->d_from_hidden, 1, at, d_update);
    put(step->d_from_input, 2, at, d_candidate), put(step->d_from_hidden, 2, at, d_candidate * reset);
    put(step->d_hidden, 0, at, d_hidden * update);
  }
}

const lt_recurrent_kernels LT_PER_ISA(lt_recurrent_portable, lt_recurrent_avx2, lt_recurrent_avx512,
                                      lt_recurrent_neon) = {lstm, gru, lstm_backward, gru_backward};
