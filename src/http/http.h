/* What the files of lunatensor.http share. */
#ifndef LT_HTTP_HTTP_H
#define LT_HTTP_HTTP_H

#include "bind/lua_api.h"

/* Each adds its functions to the table on top of the stack. */
void lt_open_client(lua_State *L);
void lt_open_digest(lua_State *L);

#endif
