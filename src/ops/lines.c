#include "ops/lines.h"

#include "ops/general.h"

static lt_status measure(lt_lines *lines, const lt_tensor *tensor, const lt_tensor *model, lt_error *error) {
  LT_REQUIRE(tensor->rank == model->rank, error);
  for (int axis = 0; axis < model->rank; axis++)
    LT_REQUIRE(axis == lines->axis || tensor->shape[axis] == model->shape[axis], error);
  lines->longest = lt_max(lines->longest, tensor->shape[lines->axis]);
  return LT_OK;
}

lt_status lt_lines_prepare(lt_call *call, int inputs, int outputs, size_t scratch, lt_error *error) {
  LT_TRY(lt_expect_operands(call, inputs, 0, outputs, error));
  LT_TRY(lt_expect_attributes(call, 1, 0, error));
  const lt_tensor *model = call->inputs[0];
  LT_REQUIRE(call->integers[0] >= 0 && call->integers[0] < model->rank, error);
  lt_lines *lines = (lt_lines *)call->plan;
  *lines = (lt_lines){.count = 1, .axis = (int)call->integers[0]};
  for (int i = 0; i < inputs; i++) LT_TRY(measure(lines, call->inputs[i], model, error));
  for (int i = 0; i < outputs; i++) LT_TRY(measure(lines, call->outputs[i], model, error));
  if (lines->longest == 0) return LT_OK;
  for (int axis = 0; axis < model->rank; axis++)
    if (axis != lines->axis) lines->count *= model->shape[axis];
  lines->per_tile = lt_divide_up(LT_TILE_ELEMENTS, lines->longest + 16);
  call->tiles[0] = lt_divide_up(lines->count, lines->per_tile);
  call->scratch_bytes = scratch * (size_t)lines->longest;
  return LT_OK;
}

void lt_lines_run(const lt_call *call, int64_t tile, void *scratch, void (*run_line)(const lt_line *line)) {
  const lt_lines *lines = (const lt_lines *)call->plan;
  lt_line line = {call, scratch, tile * lines->per_tile, lines->longest, lines->axis};
  for (int64_t end = lt_min(lines->count, line.index + lines->per_tile); line.index < end; line.index++)
    run_line(&line);
}

lt_strip lt_line_strip(const lt_line *line, const lt_tensor *tensor) {
  if (lt_line_length(line, tensor) == 0) return lt_strip_of(tensor, 0, 0);
  int64_t offset = 0, rest = line->index;
  for (int axis = tensor->rank - 1; axis >= 0 && rest > 0; axis--) {
    if (axis == line->axis) continue;
    offset += rest % tensor->shape[axis] * tensor->strides[axis];
    rest /= tensor->shape[axis];
  }
  return lt_strip_of(tensor, offset, tensor->strides[line->axis]);
}
