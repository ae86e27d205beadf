/* For ops that work along one axis, the call's first integer: each line along it is a job of its own. */
#ifndef LT_OPS_LINES_H
#define LT_OPS_LINES_H

#include "ops/op.h"
#include "ops/strip.h"

typedef struct {
  int64_t count, per_tile;
  int64_t longest; /* the operands' largest size along the axis */
  int axis;
} lt_lines;

/* Checks the counts, and that the operands have one shape but for the axis. Leaves an lt_lines as the call's
   plan, and asks for `scratch` bytes for each element of the longest line. */
lt_status lt_lines_prepare(lt_call *call, int inputs, int outputs, size_t scratch, lt_error *error);

/* One line of a call. */
typedef struct {
  const lt_call *call;
  void *scratch;
  int64_t index, longest;
  int axis;
} lt_line;

void lt_lines_run(const lt_call *call, int64_t tile, void *scratch, void (*run_line)(const lt_line *line));

lt_strip lt_line_strip(const lt_line *line, const lt_tensor *tensor);

static inline int64_t lt_line_length(const lt_line *line, const lt_tensor *tensor) {
  return tensor->shape[line->axis];
}

/* Room for the longest line, starting after `offset` bytes for each of its elements. */
static inline lt_strip lt_line_buffer(const lt_line *line, lt_dtype dtype, int64_t offset) {
  return (lt_strip){(char *)line->scratch + offset * line->longest, dtype, 1};
}

static inline const void *lt_line_read(const lt_line *line, const lt_tensor *tensor, lt_strip buffer) {
  return lt_strip_read(line->call->cpu, lt_line_strip(line, tensor), lt_line_length(line, tensor), buffer);
}

static inline void lt_line_write(const lt_line *line, const lt_tensor *tensor, lt_strip values) {
  lt_strip_copy(line->call->cpu, lt_line_strip(line, tensor), values, lt_line_length(line, tensor));
}

#endif
