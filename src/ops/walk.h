/* One order in which to visit the elements of a call's operands, which all have one shape. Axes that every
   operand lays out as one are merged, so that rows are as long as they can be. */
#ifndef LT_OPS_WALK_H
#define LT_OPS_WALK_H

#include "ops/op.h"
#include "ops/strip.h"

typedef struct {
  int64_t count;
  int64_t shape[LT_MAX_RANK];
  int axes[LT_MAX_RANK]; /* the operands' axis that gives each stride; -1 if there is just one element */
  int rank;              /* at least 1 */
} lt_walk;

/* Follows the memory order of the first output. Fails unless the shapes agree. */
lt_status lt_walk_plan(lt_walk *walk, const lt_call *call, lt_error *error);

/* For tensors that are known to have one shape; in row-major order. */
lt_walk lt_walk_pair(const lt_tensor *a, const lt_tensor *b);

static inline int64_t lt_walk_width(const lt_walk *walk) {
  return walk->shape[walk->rank - 1];
}

static inline int64_t lt_walk_stride(const lt_walk *walk, const lt_tensor *tensor, int axis) {
  return walk->axes[axis] < 0 ? 1 : tensor->strides[walk->axes[axis]];
}

/* Where the `index`th element lies, counted in elements. */
static inline int64_t lt_walk_offset(const lt_walk *walk, const lt_tensor *tensor, int64_t index) {
  int64_t offset = 0;
  for (int axis = walk->rank - 1; axis > 0; axis--) {
    offset += index % walk->shape[axis] * lt_walk_stride(walk, tensor, axis);
    index /= walk->shape[axis];
  }
  return offset + index * lt_walk_stride(walk, tensor, 0);
}

/* The rest of the row that holds the `index`th element. */
static inline lt_strip lt_walk_strip(const lt_walk *walk, const lt_tensor *tensor, int64_t index) {
  return lt_strip_of(tensor, lt_walk_offset(walk, tensor, index),
                     lt_walk_stride(walk, tensor, walk->rank - 1));
}

/* How many elements from the `index`th on are in its row and before the `end`th. */
static inline int64_t lt_walk_run(const lt_walk *walk, int64_t index, int64_t end) {
  return lt_min(end - index, lt_walk_width(walk) - index % lt_walk_width(walk));
}

/* Whether the tensor's rows follow each other so that all of it is one strip. */
bool lt_walk_is_even(const lt_walk *walk, const lt_tensor *tensor);

#endif
