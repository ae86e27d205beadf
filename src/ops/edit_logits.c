/* edit_logits(logits [1, vocabulary], ids [count], amounts [count]?) -> the logits, changed at those ids.

   The integer says how. An id that is listed twice is changed twice. */
#include "ops/transformer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef enum {
  ADD,      /* the amounts, or else the real */
  PENALIZE, /* divides a positive logit by the real, and multiplies a negative one */
  BAN,
  ALLOW, /* bans all others */
  FORCE, /* bans all others, and makes these 0 */
  EDITS
} edit;

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 3, 1 << 2, 1, error));
  LT_TRY(lt_expect_attributes(call, 1, 1, error));
  int64_t words = lt_tensor_count(call->inputs[0]), count = lt_tensor_count(call->inputs[1]);
  LT_REQUIRE(lt_is_dense(call->inputs[0], LT_FLOAT32, words), error);
  LT_REQUIRE(lt_is_dense(call->outputs[0], LT_FLOAT32, words), error);
  LT_REQUIRE(lt_is_dense(call->inputs[1], LT_INT64, count), error);
  LT_REQUIRE(!call->inputs[2] || lt_is_dense(call->inputs[2], LT_FLOAT32, count), error);
  LT_REQUIRE(call->integers[0] >= 0 && call->integers[0] < EDITS, error);
  call->tiles[0] = 1;
  return LT_OK;
}

static float edited(edit how, float given, float so_far, float amount) {
  switch (how) {
  case ADD: return so_far + amount;
  case PENALIZE: return so_far < 0 ? so_far * amount : so_far / amount;
  case BAN: return -INFINITY;
  case ALLOW: return given;
  default: return 0;
  }
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)tile, (void)scratch;
  const float *x = call->inputs[0]->data, *amounts = call->inputs[2] ? call->inputs[2]->data : NULL;
  const int64_t *ids = call->inputs[1]->data;
  int64_t words = lt_tensor_count(call->inputs[0]), count = lt_tensor_count(call->inputs[1]);
  float *y = call->outputs[0]->data;
  edit how = (edit)call->integers[0];
  if (how == ALLOW || how == FORCE)
    for (int64_t id = 0; id < words; id++) y[id] = -INFINITY;
  else
    memcpy(y, x, (size_t)words * sizeof *y);
  for (int64_t i = 0; i < count; i++) {
    int64_t id = ids[i];
    if (id < 0 || id >= words) {
      lt_call_fault(call, "the id %" PRId64 " is outside a vocabulary of %" PRId64, id, words);
      return;
    }
    y[id] = edited(how, x[id], y[id], amounts ? amounts[i] : (float)call->reals[0]);
  }
}

const lt_op lt_edit_logits_op = {"edit_logits", prepare, run_tile};
