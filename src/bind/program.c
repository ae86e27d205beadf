/* Programs, from the flat lists that graph/encode.lua writes. */
#include "exec/program.h"
#include "bind/objects.h"

#define PROGRAM "lunatensor.Program"

typedef struct {
  lt_program program;
  bool ready;
  int64_t *arguments; /* these two are filled in for each call */
  lt_external *externals;
} handle;

static void *allocate(lua_State *L, size_t count, size_t size) {
  lt_error error;
  void *block = lt_allocate(lt_bind_heap(L), count, size, &error);
  if (!block) lt_bind_raise(L, "%s", error.message);
  return block;
}

/* Pushes a list from the table at argument 1, and returns its length. */
static size_t push_list(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  luaL_checktype(L, -1, LUA_TTABLE);
  return lt_lua_length(L, -1);
}

/* Reads a list of integers into `*records`, and returns how many records of that size it makes. */
static int64_t read_records(lua_State *L, const char *name, void *records, size_t record_size) {
  size_t count = push_list(L, name);
  int64_t *words = allocate(L, count, sizeof *words);
  memcpy(records, (void *)&words, sizeof words);
  for (size_t i = 0; i < count; i++) words[i] = lt_bind_integer_at(L, -1, i + 1);
  lua_pop(L, 1);
  return (int64_t)(count * sizeof *words / record_size);
}

static void read_reals(lua_State *L, lt_program *program) {
  program->real_count = (int64_t)push_list(L, "reals");
  program->reals = allocate(L, (size_t)program->real_count, sizeof(double));
  for (int64_t i = 0; i < program->real_count; i++) {
    lua_rawgeti(L, -1, i + 1);
    program->reals[i] = luaL_checknumber(L, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

static void read_ops(lua_State *L, lt_program *program) {
  push_list(L, "ops");
  program->ops = (const lt_op **)allocate(L, (size_t)program->instruction_count, sizeof(void *));
  for (int64_t i = 0; i < program->instruction_count; i++) {
    lua_rawgeti(L, -1, i + 1);
    program->ops[i] = lt_bind_op(L, luaL_checkstring(L, -1));
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* new_program(lists, size_arguments, externals) */
static int new_program(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lt_program counts = {.argument_count = luaL_checkinteger(L, 2), .external_count = luaL_checkinteger(L, 3)};
  handle *self = lt_lua_new_object(L, PROGRAM, sizeof *self);
  lt_program *program = &self->program;
  *program = counts;
  program->size_count = read_records(L, "sizes", (void *)&program->sizes, sizeof *program->sizes);
  program->buffer_count = read_records(L, "buffers", (void *)&program->buffers, sizeof *program->buffers);
  program->view_count = read_records(L, "views", (void *)&program->views, sizeof *program->views);
  program->instruction_count =
      read_records(L, "instructions", (void *)&program->instructions, sizeof *program->instructions);
  program->index_count = read_records(L, "indices", (void *)&program->indices, sizeof *program->indices);
  read_reals(L, program);
  read_ops(L, program);
  lt_error error;
  lt_bind_check(L, lt_program_check(program, &error), &error);
  self->arguments = allocate(L, (size_t)program->argument_count, sizeof *self->arguments);
  self->externals = allocate(L, (size_t)program->external_count, sizeof *self->externals);
  self->ready = true;
  return 1;
}

/* The program at argument 1, with the sizes at argument 2 read in. */
static const handle *check_call(lua_State *L) {
  const handle *self = luaL_checkudata(L, 1, PROGRAM);
  if (!self->ready) lt_bind_raise(L, "the program is closed");
  luaL_checktype(L, 2, LUA_TTABLE);
  for (int64_t i = 0; i < self->program.argument_count; i++)
    self->arguments[i] = lt_bind_integer_at(L, 2, i + 1);
  return self;
}

static lt_status start_program(lua_State *L, const void *subject, lt_run **run, lt_error *error) {
  (void)subject; /* read anew, since a collection may have come between two tries */
  const handle *self = check_call(L);
  int64_t fixed = (int64_t)lt_lua_length(L, 3);
  for (int64_t i = 0; i < self->program.external_count; i++) {
    lua_rawgeti(L, i < fixed ? 3 : 4, (i < fixed ? i : i - fixed) + 1);
    const lt_native *native = lt_bind_native(L, -1);
    self->externals[i] = (lt_external){native->storage, native->tensor.data};
    lua_pop(L, 1);
  }
  return lt_program_start(&self->program, lt_bind_runtime(L), self->arguments, self->externals, run, error);
}

/* program:start(sizes, natives, more_natives) */
static int start(lua_State *L) {
  luaL_checktype(L, 3, LUA_TTABLE);
  luaL_checktype(L, 4, LUA_TTABLE);
  lt_error error;
  lt_bind_check(L, lt_bind_start(L, start_program, NULL, lt_bind_new_run(L), &error), &error);
  return 1;
}

/* program:measure(sizes): the arena's bytes, and the most of them that are live at once. */
static int measure(lua_State *L) {
  const handle *self = check_call(L);
  size_t arena = 0, live = 0;
  lt_error error;
  lt_bind_check(
      L, lt_program_measure(&self->program, lt_bind_heap(L), self->arguments, &arena, &live, &error), &error);
  lua_pushinteger(L, (lua_Integer)arena);
  lua_pushinteger(L, (lua_Integer)live);
  return 2;
}

static int close_program(lua_State *L) {
  handle *self = luaL_checkudata(L, 1, PROGRAM);
  lt_program_free(&self->program);
  lt_free(self->arguments);
  lt_free(self->externals);
  *self = (handle){0};
  return 0;
}

void lt_open_program(lua_State *L) {
  static const luaL_Reg methods[] = {{"start", start}, {"measure", measure}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"new_program", new_program}, {NULL, NULL}};
  lt_lua_define_class(L, PROGRAM, methods, close_program);
  lt_lua_set_functions(L, functions);
}
