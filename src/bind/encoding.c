/* Bytes in any encoding to UTF-8, and the order and changes of case that ignore the locale.
 */
#include <errno.h>
#include <string.h>
#include <utf8proc.h>

#include "bind/bind.h"
#include "os/text.h"

#define CONVERTER "lunatensor.converter"

enum { PIECE_BYTES = 16384, LONGEST_CHARACTER = 4 };

typedef struct {
  lt_os_decoder *decoder; /* NULL once closed */
} converter;

static int converter_close(lua_State *L) {
  converter *self = luaL_checkudata(L, 1, CONVERTER);
  if (self->decoder) lt_os_close_decoder(self->decoder);
  self->decoder = NULL;
  return 0;
}

/* converter:convert(bytes, offset) -> the next piece of text, the offset after it, and whether what stands
   there is invalid. */
static int converter_convert(lua_State *L) {
  converter *self = luaL_checkudata(L, 1, CONVERTER);
  size_t length = 0;
  const char *bytes = luaL_checklstring(L, 2, &length);
  size_t offset = (size_t)luaL_checkinteger(L, 3);
  luaL_argcheck(L, self->decoder, 1, "closed");
  luaL_argcheck(L, offset <= length, 3, "out of range");

  char piece[PIECE_BYTES];
  char *input = (char *)bytes + offset, *output = piece;
  /* iconv may convert all of its input before it finds the output full, so offer it little. */
  size_t offered = length - offset < PIECE_BYTES / 4 ? length - offset : PIECE_BYTES / 4;
  size_t unread = offered, room = sizeof piece;
  bool last = offset + offered == length;
  int failure = lt_os_decode(self->decoder, &input, &unread, &output, &room);
  /* Some encodings hold a letter back, in case an accent follows. */
  if (last && !failure) lt_os_decode(self->decoder, NULL, NULL, &output, &room);

  lua_pushlstring(L, piece, sizeof piece - room);
  lua_pushinteger(L, input - bytes);
  lua_pushboolean(L, failure == EILSEQ || (failure == EINVAL && last) || (failure && unread == offered));
  return 3;
}

/* converter(encoding) -> a converter to UTF-8, or nil if the system has no such encoding. */
static int new_converter(lua_State *L) {
  const char *encoding = luaL_checkstring(L, 1);
  converter *self = lt_lua_new_object(L, CONVERTER, sizeof *self);
  self->decoder = lt_os_open_decoder(encoding);
  if (!self->decoder) lua_pushnil(L);
  return 1;
}

/* Maps each character to one other. Bytes that are not UTF-8 stay. */
static int map_characters(lua_State *L, utf8proc_int32_t (*map)(utf8proc_int32_t)) {
  size_t length = 0;
  const utf8proc_uint8_t *text = (const utf8proc_uint8_t *)luaL_checklstring(L, 1, &length);
  luaL_Buffer result;
  luaL_buffinit(L, &result);
  for (size_t at = 0; at < length;) {
    utf8proc_int32_t code = 0;
    utf8proc_uint8_t mapped[LONGEST_CHARACTER] = {text[at]};
    utf8proc_ssize_t read = utf8proc_iterate(text + at, (utf8proc_ssize_t)(length - at), &code);
    utf8proc_ssize_t written = read > 0 ? utf8proc_encode_char(map(code), mapped) : 1;
    luaL_addlstring(&result, (const char *)mapped, (size_t)written);
    at += read > 0 ? (size_t)read : 1;
  }
  luaL_pushresult(&result);
  return 1;
}

static int lowercase(lua_State *L) {
  return map_characters(L, utf8proc_tolower);
}

static int uppercase(lua_State *L) {
  return map_characters(L, utf8proc_toupper);
}

/* bytewise(a, b): whether a comes first. */
static int bytewise(lua_State *L) {
  size_t a_length = 0, b_length = 0;
  const char *a = luaL_checklstring(L, 1, &a_length), *b = luaL_checklstring(L, 2, &b_length);
  int order = memcmp(a, b, a_length < b_length ? a_length : b_length);
  lua_pushboolean(L, order < 0 || (order == 0 && a_length < b_length));
  return 1;
}

void lt_open_encoding(lua_State *L) {
  static const luaL_Reg methods[] = {{"convert", converter_convert}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"converter", new_converter},
                                       {"lowercase", lowercase},
                                       {"uppercase", uppercase},
                                       {"bytewise", bytewise},
                                       {NULL, NULL}};
  lt_lua_define_class(L, CONVERTER, methods, converter_close);
  lt_lua_set_functions(L, functions);
}
