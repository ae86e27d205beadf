#ifndef LT_BIND_TOKENIZER_H
#define LT_BIND_TOKENIZER_H

#include "bind/bind.h"

/* Raises unless the value is an open tokenizer. */
struct lt_tokenizer *lt_bind_tokenizer(lua_State *L, int index);

#endif
