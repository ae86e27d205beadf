/* The native tokenizer. Lua fills it from a definition that it has checked, a slice at a time. */
#include "text/tokenizer.h"
#include "bind/tokenizer.h"
#include "text/packed.h"
#include "text/utf8.h"

#define TOKENIZER "lunatensor.Tokenizer"

/* Entries read in one call, and the size up to which scratch is kept between calls. */
enum { SLICE = 2048, KEPT_SCRATCH = 16384 };

lt_tokenizer *lt_bind_tokenizer(lua_State *L, int index) {
  lt_tokenizer *self = luaL_checkudata(L, index, TOKENIZER);
  if (!self->context.heap) lt_bind_raise(L, "the tokenizer is closed");
  return self;
}

static lt_tokenizer *check_tokenizer(lua_State *L) {
  return lt_bind_tokenizer(L, 1);
}

static void check(lua_State *L, lt_tokenizer *self, lt_status status) {
  if (status != LT_OK) lt_tokenizer_trim(self, KEPT_SCRATCH);
  lt_bind_check(L, status, &self->context.error);
}

static lt_piece to_bytes(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING)
    lt_bind_raise(L, "%s must be a string, not a %s", what, luaL_typename(L, index));
  lt_piece piece = {0};
  piece.bytes = (const uint8_t *)lua_tolstring(L, index, &piece.length);
  return piece;
}

static lt_piece to_text(lua_State *L, int index, const char *what) {
  lt_piece piece = to_bytes(L, index, what);
  if (lt_utf8_valid_prefix(piece.bytes, piece.length) < piece.length)
    lt_bind_raise(L, "%s is not valid UTF-8", what);
  return piece;
}

/* These read fields of the table at index 2, and leave them on the stack. Nil is "", false, 0 or the first
   choice. */

static lt_piece text_field(lua_State *L, const char *name) {
  lua_getfield(L, 2, name);
  return lua_isnil(L, -1) ? lt_piece_of("") : to_text(L, -1, name);
}

static bool flag_field(lua_State *L, const char *name) {
  lua_getfield(L, 2, name);
  return lua_toboolean(L, -1);
}

static lua_Integer integer_field(lua_State *L, const char *name) {
  lua_getfield(L, 2, name);
  return lua_tointeger(L, -1);
}

static int choice_field(lua_State *L, const char *name, const char *const *choices) {
  lua_getfield(L, 2, name);
  return luaL_checkoption(L, lua_gettop(L), choices[0], choices);
}

/* tokenizer(): an empty one. */
static int new_tokenizer(lua_State *L) {
  lt_bind_make_room(L, 0);
  lt_tokenizer *self = lt_lua_new_object(L, TOKENIZER, sizeof *self);
  self->context.heap = lt_bind_heap(L);
  self->model.unknown = LT_NONE;
  return 1;
}

static int close_tokenizer(lua_State *L) {
  lt_tokenizer_release(luaL_checkudata(L, 1, TOKENIZER));
  return 0;
}

static int configure(lua_State *L) {
  static const char *const kinds[] = {"BPE", "WordPiece", "Unigram", "WordLevel", NULL};
  lt_tokenizer *self = check_tokenizer(L);
  lt_model *model = &self->model;
  model->kind = (lt_model_kind)choice_field(L, "kind", kinds);
  model->byte_fallback = flag_field(L, "byte_fallback");
  model->fuse_unknown = flag_field(L, "fuse_unknown");
  model->ignore_merges = flag_field(L, "ignore_merges");
  model->max_word_characters = (size_t)integer_field(L, "max_word_characters");
  model->unknown = flag_field(L, "unknown") ? (int32_t)integer_field(L, "unknown") : LT_NONE;
  self->trim_offsets = flag_field(L, "trim_offsets");
  self->keep_first_space = flag_field(L, "keep_first_space");
  check(L, self, lt_text_append(&model->prefix, text_field(L, "prefix"), &self->context));
  check(L, self, lt_text_append(&model->suffix, text_field(L, "suffix"), &self->context));
  return 0;
}

/* load(what, packed entries, bytes done) reads a slice, and gives the bytes done, or nil at the end. */
static int load(lua_State *L) {
  static const char *const names[] = {"ids", "scores", "merges", NULL};
  static lt_loader *const loaders[] = {lt_load_ids, lt_load_scores, lt_load_merges};
  lt_tokenizer *self = check_tokenizer(L);
  lt_piece packed = to_bytes(L, 3, "the entries");
  size_t done = (size_t)luaL_checkinteger(L, 4);
  luaL_argcheck(L, done <= packed.length, 4, "past the end");
  lt_piece rest = lt_piece_slice(packed, done, packed.length);
  check(L, self, loaders[luaL_checkoption(L, 2, NULL, names)](&self->model, &rest, SLICE, &self->context));
  if (rest.length == 0) return 0;
  lua_pushinteger(L, (lua_Integer)(packed.length - rest.length));
  return 1;
}

static void read_edit(lua_State *L, lt_tokenizer *self, lt_step *step) {
  const char *name = (const char *)text_field(L, "edit").bytes;
  step->edit = lt_edit_named(name);
  if (!step->edit) lt_bind_raise(L, "there is no edit '%s'", name);
  check(L, self, lt_text_append(&step->content, text_field(L, "content"), &self->context));
  if (step->edit == lt_edit_precompiled)
    check(L, self, lt_precompiled_load(&step->content, &self->context.error));
  step->left = (size_t)integer_field(L, "left");
  step->right = (size_t)integer_field(L, "right");
}

/* add_step(step, whether it is the decoder's) */
static int add_step(lua_State *L) {
  static const char *const kinds[] = {"edit", "split",         "added_tokens", "normalized_tokens",
                                      "fuse", "byte_fallback", "byte_level",   NULL};
  static const char *const scopes[] = {"all", "first", "not_first", "last", "not_last", NULL};
  static const char *const patterns[] = {"string", "regex", "whitespace", "punctuation", NULL};
  static const char *const behaviors[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                          "MergedWithNext", "Contiguous", NULL};
  lt_tokenizer *self = check_tokenizer(L);
  bool decoding = lua_toboolean(L, 3);
  lt_step *step = NULL;
  check(L, self, lt_tokenizer_add_step(self, decoding ? &self->decoder : &self->encoder, &step));
  step->kind = (lt_step_kind)choice_field(L, "kind", kinds);
  step->scope = (lt_scope)choice_field(L, "scope", scopes);
  step->behavior = (lt_behavior)choice_field(L, "behavior", behaviors);
  step->invert = flag_field(L, "invert");
  self->needs_origins |= !decoding && step->scope == LT_FIRST;
  lt_pattern_kind pattern = (lt_pattern_kind)choice_field(L, "match", patterns);
  check(L, self, lt_pattern_compile(&step->pattern, pattern, text_field(L, "pattern"), &self->context));
  if (step->kind == LT_STEP_EDIT) read_edit(L, self, step);
  return 0;
}

/* add_token(an entry of "added_tokens") */
static int add_token(lua_State *L) {
  lt_tokenizer *self = check_tokenizer(L);
  lt_added_token token = {.id = (int32_t)integer_field(L, "id")};
  token.special = flag_field(L, "special");
  token.normalized = flag_field(L, "normalized");
  token.single_word = flag_field(L, "single_word");
  token.strip_left = flag_field(L, "lstrip");
  token.strip_right = flag_field(L, "rstrip");
  check(L, self, lt_tokenizer_add_token(self, text_field(L, "content"), token));
  return 0;
}

/* Fills the four tables on top of the stack. Offsets are as string.sub takes them. */
static void store_places(lua_State *L, const lt_tokenizer *self) {
  for (size_t i = 0; i < self->places.count; i++) {
    lt_token_place place = self->places.items[i];
    lua_pushinteger(L, (lua_Integer)place.span.start + 1);
    lua_rawseti(L, -4, (lua_Integer)i + 1);
    lua_pushinteger(L, place.span.end);
    lua_rawseti(L, -3, (lua_Integer)i + 1);
    lua_pushinteger(L, (lua_Integer)place.word + 1);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

/* encode(text, places, split_special_tokens, plain) gives ids, and with places also starts, ends, words. */
static int encode(lua_State *L) {
  lt_tokenizer *self = check_tokenizer(L);
  lt_piece text = to_bytes(L, 2, "the text");
  size_t plain_length = 0;
  lt_encode_options options = {lua_toboolean(L, 3), lua_toboolean(L, 4), lua_tolstring(L, 5, &plain_length)};
  luaL_argcheck(L, !options.plain || plain_length == text.length, 5, "not as long as the text");
  check(L, self, lt_tokenizer_encode(self, text, options));
  int lists = options.places ? 4 : 1;
  for (int i = 0; i < lists; i++) lua_createtable(L, (int)self->ids.count, 0);
  for (size_t i = 0; i < self->ids.count; i++) {
    lua_pushinteger(L, self->ids.items[i]);
    lua_rawseti(L, -lists - 1, (lua_Integer)i + 1);
  }
  if (options.places) store_places(L, self);
  lt_tokenizer_trim(self, KEPT_SCRATCH);
  return lists;
}

/* decode(ids, skip_special_tokens) gives the text, or nil and the position of what is not an id. */
static int decode(lua_State *L) {
  lt_tokenizer *self = check_tokenizer(L);
  luaL_checktype(L, 2, LUA_TTABLE);
  self->ids.count = 0;
  for (size_t i = 1, length = lt_lua_length(L, 2); i <= length; i++) {
    int64_t id = 0;
    lua_rawgeti(L, 2, (lua_Integer)i);
    if (!lt_lua_to_integer(L, -1, &id) || id < 0) {
      lua_pushnil(L);
      lua_pushinteger(L, (lua_Integer)i);
      return 2;
    }
    lua_pop(L, 1);
    if (id <= LT_MAX_TOKEN_ID) check(L, self, LT_PUSH(self->ids, (int32_t)id, &self->context));
  }
  lt_piece text = {0};
  check(L, self, lt_tokenizer_decode(self, lua_toboolean(L, 3), &text));
  lua_pushlstring(L, (const char *)text.bytes, text.length);
  lt_tokenizer_trim(self, KEPT_SCRATCH);
  return 1;
}

/* The token's id in the model's own vocabulary, or nil. */
static int find_token(lua_State *L) {
  int32_t id = lt_trie_find(&check_tokenizer(L)->model.ids, to_bytes(L, 2, "the token"));
  if (id == LT_NONE)
    lua_pushnil(L);
  else
    lua_pushinteger(L, id);
  return 1;
}

static int token_text(lua_State *L) {
  lt_piece token = lt_model_token(&check_tokenizer(L)->model, luaL_checkinteger(L, 2));
  if (token.length == 0)
    lua_pushnil(L);
  else
    lua_pushlstring(L, (const char *)token.bytes, token.length);
  return 1;
}

/* One more than the highest id. */
static int size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_tokenizer(L)->model.entries.count);
  return 1;
}

/* regex_matches(regex, text): whether it matches anywhere. Nothing matches in an empty text. */
static int regex_matches(lua_State *L) {
  lt_piece source = to_text(L, 1, "a regular expression"), text = to_text(L, 2, "the text");
  lt_text_context context = {.heap = lt_bind_heap(L)};
  lt_pattern pattern = {0};
  lt_match match = {0};
  lt_status status = lt_pattern_compile(&pattern, LT_PATTERN_REGEX, source, &context);
  if (status == LT_OK && text.length > 0) status = lt_pattern_next(&pattern, text, &match, &context);
  lt_pattern_release(&pattern);
  lt_bind_check(L, status, &context.error);
  lua_pushboolean(L, match.found);
  return 1;
}

void lt_open_tokenizer(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"tokenizer", new_tokenizer}, {"regex_matches", regex_matches}, {NULL, NULL}};
  static const luaL_Reg methods[] = {
      {"configure", configure}, {"load", load},     {"add_step", add_step}, {"add_token", add_token},
      {"encode", encode},       {"decode", decode}, {"find", find_token},   {"token", token_text},
      {"size", size},           {NULL, NULL},
  };
  lt_lua_define_class(L, TOKENIZER, methods, close_tokenizer);
  lt_lua_set_functions(L, functions);
}
