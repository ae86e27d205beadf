#include "exec/program.h"

#include "exec/arena.h"
#include "tensor/list.h"

#include <string.h>

static bool within(int64_t first, int64_t count, int64_t limit) {
  return first >= 0 && count >= 0 && first <= limit - count;
}

static bool indices_within(const lt_program *program, int64_t first, int64_t count, int64_t least,
                           int64_t limit) {
  if (!within(first, count, program->index_count)) return false;
  for (int64_t i = first; i < first + count; i++)
    if (program->indices[i] < least || program->indices[i] >= limit) return false;
  return true;
}

static bool size_is_sound(const lt_program *program, int64_t index) {
  lt_size_entry entry = program->sizes[index];
  if (entry.kind == LT_SIZE_CONSTANT) return true;
  if (entry.kind == LT_SIZE_ARGUMENT) return within(entry.left, 1, program->argument_count);
  return within(entry.kind, 1, LT_SIZE_MAX + 1) && within(entry.left, 1, index) &&
         within(entry.right, 1, index);
}

static bool view_is_sound(const lt_program *program, lt_view_entry view) {
  return within(view.buffer, 1, program->external_count + program->buffer_count) &&
         within(view.dtype, 1, LT_DTYPE_COUNT) && within(view.offset, 1, program->size_count) &&
         within(view.rank, 0, LT_MAX_RANK) &&
         indices_within(program, view.axes, 2 * view.rank, 0, program->size_count);
}

static bool instruction_is_sound(const lt_program *program, lt_instruction at) {
  return indices_within(program, at.operands, at.inputs, -1, program->view_count) &&
         indices_within(program, at.operands + at.inputs, at.outputs, 0, program->view_count) &&
         indices_within(program, at.operands + at.inputs + at.outputs, at.integers, 0, program->size_count) &&
         within(at.reals, at.real_count, program->real_count);
}

lt_status lt_program_check(const lt_program *program, lt_error *error) {
  bool sound = within(program->argument_count, 0, INT32_MAX) && within(program->external_count, 0, INT32_MAX);
  for (int64_t i = 0; i < program->size_count; i++) sound = sound && size_is_sound(program, i);
  for (int64_t i = 0; i < program->buffer_count; i++)
    sound = sound && within(program->buffers[i].bytes, 1, program->size_count);
  for (int64_t i = 0; i < program->view_count; i++)
    sound = sound && view_is_sound(program, program->views[i]);
  for (int64_t i = 0; i < program->instruction_count; i++)
    sound = sound && instruction_is_sound(program, program->instructions[i]);
  return sound ? LT_OK : lt_fail(error, LT_INVALID, "the program has an index that points at nothing");
}

/* False if it overflows or divides by zero. */
static bool combine(lt_size_kind kind, int64_t a, int64_t b, int64_t *result) {
  if (kind == LT_SIZE_ADD) return !__builtin_add_overflow(a, b, result);
  if (kind == LT_SIZE_MUL) return !__builtin_mul_overflow(a, b, result);
  if (kind == LT_SIZE_MIN || kind == LT_SIZE_MAX) {
    *result = kind == LT_SIZE_MIN ? lt_min(a, b) : lt_max(a, b);
    return true;
  }
  if (b == 0 || a == INT64_MIN) return false;
  bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  *result = kind == LT_SIZE_DIV ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
  return true;
}

/* The evaluated sizes and the arena's placement for one call. One allocation holds both lists. */
typedef struct {
  lt_slot *slots;
  int64_t *sizes;
  size_t arena, live;
} layout;

static lt_status evaluate_sizes(const lt_program *program, const int64_t *arguments, int64_t *sizes,
                                lt_error *error) {
  for (int64_t i = 0; i < program->size_count; i++) {
    lt_size_entry entry = program->sizes[i];
    if (entry.kind == LT_SIZE_CONSTANT)
      sizes[i] = entry.left;
    else if (entry.kind == LT_SIZE_ARGUMENT)
      sizes[i] = arguments[entry.left];
    else if (!combine(entry.kind, sizes[entry.left], sizes[entry.right], &sizes[i]))
      return lt_fail(error, LT_INVALID, "a size overflows, or is divided by zero");
  }
  return LT_OK;
}

/* The caller frees `made->slots`, even after a failure. */
static lt_status lay_out(const lt_program *program, lt_heap *heap, const int64_t *arguments, layout *made,
                         lt_error *error) {
  size_t bytes =
      (size_t)program->buffer_count * sizeof(lt_slot) + (size_t)program->size_count * sizeof(int64_t);
  made->slots = lt_allocate(heap, 1, bytes, error);
  if (!made->slots) return LT_NO_MEMORY;
  made->sizes = (int64_t *)(made->slots + program->buffer_count);
  LT_TRY(evaluate_sizes(program, arguments, made->sizes, error));
  for (int64_t i = 0; i < program->buffer_count; i++) {
    lt_buffer_entry buffer = program->buffers[i];
    int64_t size = made->sizes[buffer.bytes];
    if (size < 0 || size > (int64_t)(SIZE_MAX / 4 / (size_t)program->buffer_count))
      return lt_fail(error, LT_NO_MEMORY, "out of memory: cannot allocate %lld bytes", (long long)size);
    made->slots[i] = (lt_slot){(size_t)lt_round_up(size, LT_ALIGNMENT), 0, buffer.first, buffer.last, -1};
  }
  made->arena = lt_arena_place(made->slots, program->buffer_count, &made->live);
  return LT_OK;
}

lt_status lt_program_measure(const lt_program *program, lt_heap *heap, const int64_t *arguments,
                             size_t *arena, size_t *live, lt_error *error) {
  layout made = {0};
  lt_status status = lay_out(program, heap, arguments, &made, error);
  lt_free(made.slots);
  *arena = made.arena;
  *live = made.live;
  return status;
}

static lt_status locate_view(const lt_program *program, const layout *made, const lt_external *externals,
                             lt_run *run, int64_t index, lt_error *error) {
  lt_view_entry view = program->views[index];
  lt_tensor *tensor = &run->tensors[index];
  tensor->dtype = view.dtype;
  tensor->rank = (int)view.rank;
  tensor->list = NULL;
  for (int axis = 0; axis < tensor->rank; axis++) {
    tensor->shape[axis] = made->sizes[program->indices[view.axes + axis]];
    tensor->strides[axis] = made->sizes[program->indices[view.axes + view.rank + axis]];
  }
  int64_t offset = 0;
  if (__builtin_mul_overflow(made->sizes[view.offset], lt_dtype_size(tensor->dtype), &offset)) offset = -1;
  if (view.buffer >= program->external_count) {
    const lt_slot *slot = &made->slots[view.buffer - program->external_count];
    return lt_tensor_locate(tensor, run->blocks[LT_ARENA].data + slot->offset, slot->bytes, offset, error);
  }
  lt_external external = externals[view.buffer];
  tensor->list = lt_list_of(external.storage);
  size_t bytes = external.storage->bytes - (size_t)(external.data - external.storage->data);
  return lt_tensor_locate(tensor, external.data, bytes, offset, error);
}

/* The run's operands and integers stand at the same places as their indices do in the program. */
static lt_status add_step(const lt_program *program, const layout *made, lt_run *run, int64_t index,
                          lt_error *error) {
  lt_instruction at = program->instructions[index];
  int64_t outputs = at.operands + at.inputs, integers = outputs + at.outputs;
  for (int64_t i = at.operands; i < integers; i++) {
    int64_t view = program->indices[i];
    run->operands[i] = view < 0 ? NULL : &run->tensors[view];
    if (i >= outputs && program->views[view].buffer < program->external_count)
      run->storages[program->views[view].buffer]->clean_mapping = false;
  }
  for (int64_t i = integers; i < integers + at.integers; i++)
    run->integers[i] = made->sizes[program->indices[i]];
  lt_call call = {.inputs = run->operands + at.operands,
                  .outputs = run->operands + outputs,
                  .integers = run->integers + integers,
                  .reals = run->reals + at.reals,
                  .input_count = (int)at.inputs,
                  .output_count = (int)at.outputs,
                  .integer_count = (int)at.integers,
                  .real_count = (int)at.real_count};
  return lt_run_add(run, (size_t)index, program->ops[index], &call, error);
}

static lt_status fill_run(const lt_program *program, const layout *made, const lt_external *externals,
                          lt_run *run, lt_error *error) {
  for (int64_t i = 0; i < program->external_count; i++)
    run->storages[i] = lt_storage_retain(externals[i].storage);
  memcpy(run->reals, program->reals, (size_t)program->real_count * sizeof(double));
  LT_TRY(lt_runtime_take(run->runtime, LT_ARENA, made->arena, &run->blocks[LT_ARENA], error));
  for (int64_t i = 0; i < program->view_count; i++)
    LT_TRY(locate_view(program, made, externals, run, i, error));
  for (int64_t i = 0; i < program->instruction_count; i++) LT_TRY(add_step(program, made, run, i, error));
  return lt_run_start(run, error);
}

lt_status lt_program_start(const lt_program *program, lt_runtime *runtime, const int64_t *arguments,
                           const lt_external *externals, lt_run **run, lt_error *error) {
  lt_run_counts counts = {.steps = (size_t)program->instruction_count,
                          .tensors = (size_t)program->view_count,
                          .operands = (size_t)program->index_count,
                          .integers = (size_t)program->index_count,
                          .reals = (size_t)program->real_count,
                          .storages = (size_t)program->external_count};
  layout made = {0};
  lt_status status = lay_out(program, runtime->heap, arguments, &made, error);
  if (status == LT_OK) status = lt_run_new(runtime, counts, run, error);
  if (status == LT_OK) status = fill_run(program, &made, externals, *run, error);
  lt_free(made.slots);
  return status;
}

void lt_program_free(lt_program *program) {
  void *lists[] = {program->sizes,   program->buffers, program->views,      program->instructions,
                   program->indices, program->reals,   (void *)program->ops};
  for (size_t i = 0; i < LT_COUNT_OF(lists); i++) lt_free(lists[i]);
  *program = (lt_program){0};
}
