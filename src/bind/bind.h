/* What the files of lunatensor.core share. */
#ifndef LT_BIND_BIND_H
#define LT_BIND_BIND_H

#include "base/cpu.h"
#include "base/heap.h"
#include "bind/lua_api.h"

/* This Lua state's heap and processor. */
lt_heap *lt_bind_heap(lua_State *L);
const lt_cpu *lt_bind_cpu(lua_State *L);

/* Runs the collector if native memory has grown enough, or if `bytes` more would pass the limit. Call it
   before a large allocation, and before taking pointers from objects that a finalizer could close. */
void lt_bind_make_room(lua_State *L, size_t bytes);

/* Raises a message, in lua_pushfstring's format, that points at the nearest line outside the library. */
_Noreturn void lt_bind_raise(lua_State *L, const char *format, ...);

/* Raises the error's message unless `status` is LT_OK. */
void lt_bind_check(lua_State *L, lt_status status, const lt_error *error);

LT_EXPORT int luaopen_lunatensor_core(lua_State *L);

/* Each adds its functions to the table on top of the stack. */
void lt_open_compat(lua_State *L);
void lt_open_errors(lua_State *L);
void lt_open_runtime(lua_State *L);
void lt_open_native(lua_State *L);
void lt_open_pointer(lua_State *L);
void lt_open_run(lua_State *L);
void lt_open_program(lua_State *L);
void lt_open_files(lua_State *L);
void lt_open_elementwise(lua_State *L);
void lt_open_formats(lua_State *L);
void lt_open_json(lua_State *L);
void lt_open_encoding(lua_State *L);
void lt_open_tokenizer(lua_State *L);
void lt_open_grammar(lua_State *L);

#endif
