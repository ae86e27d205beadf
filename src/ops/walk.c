#include "ops/walk.h"

static bool all_have_shape(const lt_tensor *const *tensors, int count, const lt_tensor *model) {
  for (int i = 0; i < count; i++)
    if (!tensors[i] || !lt_same_shape(tensors[i], model)) return false;
  return true;
}

static bool all_join(const lt_tensor *const *tensors, int count, int outer, int inner) {
  for (int i = 0; i < count; i++)
    if (tensors[i]->strides[outer] != tensors[i]->strides[inner] * tensors[i]->shape[inner]) return false;
  return true;
}

/* The axes longer than 1, by the leader's falling stride; it may be NULL. Returns their number. */
static int order_axes(const lt_tensor *model, const lt_tensor *leader, int *axes) {
  int count = 0;
  for (int axis = 0; axis < model->rank; axis++) {
    if (model->shape[axis] == 1) continue;
    int place = count++;
    for (; leader && place > 0 && leader->strides[axes[place - 1]] < leader->strides[axis]; place--)
      axes[place] = axes[place - 1];
    axes[place] = axis;
  }
  return count;
}

static lt_walk merge_axes(const lt_call *call, const lt_tensor *leader) {
  const lt_tensor *model = call->outputs[0];
  lt_walk walk = {.count = lt_tensor_count(model), .shape = {1}, .axes = {-1}, .rank = 1};
  if (walk.count <= 1) return walk;
  int axes[LT_MAX_RANK], count = order_axes(model, leader, axes);
  for (int i = 0; i < count; i++) {
    if (i > 0 && !(all_join(call->inputs, call->input_count, axes[i - 1], axes[i]) &&
                   all_join(call->outputs, call->output_count, axes[i - 1], axes[i])))
      walk.shape[walk.rank++] = 1;
    walk.shape[walk.rank - 1] *= model->shape[axes[i]];
    walk.axes[walk.rank - 1] = axes[i];
  }
  return walk;
}

lt_status lt_walk_plan(lt_walk *walk, const lt_call *call, lt_error *error) {
  const lt_tensor *model = call->outputs[0];
  LT_REQUIRE(all_have_shape(call->inputs, call->input_count, model), error);
  LT_REQUIRE(all_have_shape(call->outputs, call->output_count, model), error);
  *walk = merge_axes(call, model);
  return LT_OK;
}

lt_walk lt_walk_pair(const lt_tensor *a, const lt_tensor *b) {
  return merge_axes(&(lt_call){.inputs = &a, .outputs = &b, .input_count = 1, .output_count = 1}, NULL);
}

bool lt_walk_is_even(const lt_walk *walk, const lt_tensor *tensor) {
  for (int axis = 1; axis < walk->rank; axis++)
    if (lt_walk_stride(walk, tensor, axis - 1) != lt_walk_stride(walk, tensor, axis) * walk->shape[axis])
      return false;
  return true;
}
