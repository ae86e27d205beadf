/* check(condition): a fault unless every element of a dense bool tensor is true. The integers are the bytes
   of the fault's message. */
#include "ops/general.h"

#include <string.h>

static lt_status prepare(lt_call *call, lt_error *error) {
  LT_TRY(lt_expect_operands(call, 1, 0, 0, error));
  int64_t count = lt_tensor_count(call->inputs[0]);
  LT_REQUIRE(lt_is_dense(call->inputs[0], LT_BOOL, count), error);
  call->tiles[0] = lt_divide_up(count, LT_TILE_ELEMENTS);
  return LT_OK;
}

static void run_tile(const lt_call *call, int phase, int64_t tile, void *scratch) {
  (void)phase, (void)scratch;
  int64_t first = tile * LT_TILE_ELEMENTS;
  int64_t count = lt_min(LT_TILE_ELEMENTS, lt_tensor_count(call->inputs[0]) - first);
  if (!memchr((const char *)call->inputs[0]->data + first, 0, (size_t)count)) return;
  char message[sizeof call->fault->error.message] = "";
  for (int i = 0; i < lt_min(call->integer_count, sizeof message - 1); i++)
    message[i] = (char)call->integers[i];
  lt_call_fault(call, "%s", message);
}

const lt_op lt_check_op = {"check", prepare, run_tile};
