/* The LSTM's and the GRU's cells on each instruction set, against the portable ones, which spec/tensor holds
   to PyTorch. */
#include "kernels/recurrent.h"
#include "harness.h"

#include <string.h>

enum { WIDTH = 37, ROWS = 16 };

static float *random_rows(int64_t rows) {
  return randomized(TENSOR(LT_FLOAT32, rows, WIDTH)).data;
}

/* A step and its backward, from the given inputs. All that they write ends up in `out` [ROWS, WIDTH]. */
static void run_cell(const lt_recurrent_kernels *kernels, bool lstm, lt_cell_step step, float (*out)[WIDTH]) {
  step.gates = out[0], step.next_hidden = out[4], step.next_cell = out[5];
  (lstm ? kernels->lstm : kernels->gru)(&step);
  lt_cell_gradient gradient = {.width = WIDTH,
                               .gates = step.gates,
                               .hidden = step.hidden,
                               .cell = step.cell,
                               .next_cell = step.next_cell,
                               .d_hidden = out[6],
                               .d_cell = out[7],
                               .d_from_input = out[8],
                               .d_from_hidden = out[13]};
  (lstm ? kernels->lstm_backward : kernels->gru_backward)(&gradient);
}

CASE(recurrent_cells_agree_with_the_portable_ones) {
  for (int gates = 3; gates <= 4; gates++) {
    describe("%d gates", gates);
    lt_cell_step step = {.width = WIDTH,
                         .from_input = random_rows(gates),
                         .from_hidden = random_rows(gates),
                         .bias = random_rows(gates),
                         .hidden = random_rows(1),
                         .cell = random_rows(1)};
    float *expected = random_rows(ROWS), *actual = random_rows(ROWS);
    memcpy(actual, expected, sizeof(float) * ROWS * WIDTH);
    run_cell(&lt_recurrent_portable, gates == 4, step, (float(*)[WIDTH])expected);
    run_cell(lt_recurrent_kernels_for(cpu->isa), gates == 4, step, (float(*)[WIDTH])actual);
    expect_all_near(actual, expected, (int64_t)ROWS * WIDTH, 2e-6);
  }
}
