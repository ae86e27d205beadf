/* The library's Lua files, which make/embed.lua writes into the static library. */
#ifndef LT_BIND_STATIC_FILES_H
#define LT_BIND_STATIC_FILES_H

#include <stddef.h>

typedef struct {
  const char *module, *chunk_name, *text;
  size_t length;
} lt_lua_file;

/* Ends with one whose `module` is NULL. */
extern const lt_lua_file lt_lua_files[];

#endif
