/* Vocabularies and matchers. Expressions are integers to Lua, which keeps each matcher's vocabulary alive. */
#include "base/sizes.h"
#include "bind/objects.h"
#include "bind/tokenizer.h"
#include "text/grammar/matcher.h"

#include <math.h>
#include <utf8proc.h>

#define VOCABULARY "lunatensor.Vocabulary"
#define MATCHER "lunatensor.Matcher"

enum { LAST_CODE_POINT = 0x10ffff, MAX_FORCED_BYTES = 512, MAX_SPELLED = 16 };

static lt_piece check_bytes(lua_State *L, int index) {
  lt_piece piece = {0};
  piece.bytes = (const uint8_t *)luaL_checklstring(L, index, &piece.length);
  return piece;
}

static size_t check_list(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  return lt_lua_length(L, index);
}

static int push_integer(lua_State *L, int64_t integer) {
  lua_pushinteger(L, (lua_Integer)integer);
  return 1;
}

/* category_ranges(prefix, first, last): the code points there whose general category starts so, as a flat
   list of firsts and lasts. */
static int category_ranges(lua_State *L) {
  const lt_piece prefix = check_bytes(L, 1);
  const int64_t first = lt_max(luaL_checkinteger(L, 2), 0),
                last = lt_min(luaL_checkinteger(L, 3), LAST_CODE_POINT);
  lua_newtable(L);
  int count = 0;
  for (int64_t code = first; code <= last + 1; code++) {
    const bool inside =
        code <= last && lt_piece_starts_with(lt_piece_of(utf8proc_category_string((int32_t)code)), prefix);
    if (inside == (count % 2 == 1)) continue;
    push_integer(L, inside ? code : code - 1);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

static int new_vocabulary(lua_State *L) {
  lt_bind_make_room(L, 0);
  lt_vocabulary *self = lt_lua_new_object(L, VOCABULARY, sizeof *self);
  self->context.heap = lt_bind_heap(L);
  return 1;
}

static lt_vocabulary *check_vocabulary(lua_State *L) {
  lt_vocabulary *self = luaL_checkudata(L, 1, VOCABULARY);
  if (!self->context.heap) lt_bind_raise(L, "the vocabulary is closed");
  return self;
}

static int close_vocabulary(lua_State *L) {
  lt_vocabulary_release(luaL_checkudata(L, 1, VOCABULARY));
  return 0;
}

/* build(tokenizer, the special ids that are to be text) does a slice, and tells whether that was the last. */
static int build(lua_State *L) {
  lt_vocabulary *self = check_vocabulary(L);
  struct lt_tokenizer *tokenizer = lt_bind_tokenizer(L, 2);
  int64_t spelled[MAX_SPELLED];
  const size_t count = check_list(L, 3);
  luaL_argcheck(L, count <= MAX_SPELLED, 3, "too many ids");
  for (size_t i = 0; i < count; i++) spelled[i] = lt_bind_integer_at(L, 3, i + 1);
  bool done = false;
  lt_bind_check(L, lt_vocabulary_build(self, tokenizer, spelled, count, &done), &self->context.error);
  lua_pushboolean(L, done);
  return 1;
}

/* spelling(id, whether it is a text's first token) */
static int spelling(lua_State *L) {
  const lt_piece bytes = lt_spelling(check_vocabulary(L), luaL_checkinteger(L, 2), lua_toboolean(L, 3));
  lua_pushlstring(L, (const char *)bytes.bytes, bytes.length);
  return 1;
}

/* matcher(vocabulary) */
static int new_matcher(lua_State *L) {
  lt_bind_make_room(L, 0);
  const lt_vocabulary *vocabulary = check_vocabulary(L);
  lt_matcher *self = lt_lua_new_object(L, MATCHER, sizeof *self);
  lt_bind_check(L, lt_matcher_open(self, vocabulary), &self->grammar.context.error);
  return 1;
}

static int close_matcher(lua_State *L) {
  lt_matcher_release(luaL_checkudata(L, 1, MATCHER));
  return 0;
}

static lt_matcher *check_matcher(lua_State *L) {
  lt_matcher *self = luaL_checkudata(L, 1, MATCHER);
  if (!self->vocabulary || !self->vocabulary->plain) lt_bind_raise(L, "the matcher is closed");
  lt_grammar_begin(&self->grammar);
  return self;
}

static void check_outcome(lua_State *L, const lt_grammar *grammar) {
  if (grammar->status == LT_INVALID)
    lt_bind_raise(L, "cannot follow the grammar: %s", grammar->context.error.message);
  lt_bind_check(L, grammar->status, &grammar->context.error);
}

static lt_expression to_expression(lua_State *L, const lt_grammar *grammar, int64_t number) {
  if (number < 0 || (size_t)number >= grammar->nodes.count) lt_bind_raise(L, "there is no such expression");
  return (lt_expression)number;
}

static lt_expression check_expression(lua_State *L, const lt_grammar *grammar, int index) {
  return to_expression(L, grammar, luaL_checkinteger(L, index));
}

/* Whatever Lua builds on is measured, and is LT_NOTHING if it is already known to match nothing. */
static int push_expression(lua_State *L, lt_grammar *grammar, lt_expression expression) {
  const bool empty = lt_measure(grammar, expression) == LT_NEVER && lt_node_of(grammar, expression)->regular;
  check_outcome(L, grammar);
  return push_integer(L, empty ? LT_NOTHING : expression);
}

static int literal(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  return push_expression(L, grammar, lt_literal(grammar, check_bytes(L, 2)));
}

/* characters(a flat list of firsts and lasts) */
static int characters(lua_State *L) {
  const size_t count = check_list(L, 2) / 2;
  lt_code_range *ranges = lt_lua_new_block(L, (count + 1) * sizeof *ranges);
  for (size_t i = 0; i < count; i++)
    ranges[i] = (lt_code_range){(int32_t)lt_bind_integer_at(L, 2, 2 * i + 1),
                                (int32_t)lt_bind_integer_at(L, 2, 2 * i + 2)};
  lt_grammar *grammar = &check_matcher(L)->grammar;
  return push_expression(L, grammar, lt_characters(grammar, ranges, count));
}

/* Item `position` of the list at index 2: an expression, or a string for its bytes. */
static lt_expression part_at(lua_State *L, lt_grammar *grammar, size_t position) {
  lua_rawgeti(L, 2, (int)position);
  const lt_expression part = lua_type(L, -1) == LUA_TSTRING ? lt_literal(grammar, check_bytes(L, -1))
                                                            : check_expression(L, grammar, -1);
  lua_pop(L, 1);
  return part;
}

static int sequence(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  lt_expression rest = LT_EMPTY;
  for (size_t i = check_list(L, 2); i > 0; i--) rest = lt_sequence(grammar, part_at(L, grammar, i), rest);
  return push_expression(L, grammar, rest);
}

static int choice(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  for (size_t i = 1, count = check_list(L, 2); i <= count; i++) lt_offer(grammar, part_at(L, grammar, i));
  return push_expression(L, grammar, lt_choice(grammar, 0));
}

/* A number from 0, in which nil and anything from `most` up stand for that. */
static int32_t check_count(lua_State *L, int index, int32_t most) {
  const lua_Number count = luaL_optnumber(L, index, most);
  luaL_argcheck(L, count >= 0, index, "negative");
  return count < most ? (int32_t)count : most;
}

/* repeated(item, least, most or nil) */
static int repeated(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  const uint32_t least = (uint32_t)check_count(L, 3, LT_NEVER), most = (uint32_t)check_count(L, 4, LT_NEVER);
  return push_expression(L, grammar, lt_repeat(grammar, check_expression(L, grammar, 2), least, most));
}

static lt_expression check_regular(lua_State *L, const lt_grammar *grammar, int index) {
  const lt_expression expression = check_expression(L, grammar, index);
  luaL_argcheck(L, lt_node_of(grammar, expression)->regular, index, "holds a rule");
  return expression;
}

static int both(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  return push_expression(L, grammar,
                         lt_both(grammar, check_regular(L, grammar, 2), check_regular(L, grammar, 3)));
}

static int except(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  return push_expression(L, grammar,
                         lt_except(grammar, check_regular(L, grammar, 2), check_regular(L, grammar, 3)));
}

static int multiple(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  const int64_t divisor = luaL_checkinteger(L, 2);
  luaL_argcheck(L, divisor > 0 && divisor < LT_NEVER, 2, "out of range");
  return push_expression(L, grammar, lt_multiple(grammar, (uint32_t)divisor, 0));
}

static int rule(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  return push_expression(L, grammar, lt_rule(grammar));
}

static int define(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  const lt_expression name = check_expression(L, grammar, 2);
  luaL_argcheck(L, lt_node_of(grammar, name)->kind == LT_RULE, 2, "not a rule");
  lt_define(grammar, name, check_expression(L, grammar, 3));
  return 0;
}

static int settle(lua_State *L) {
  lua_pushboolean(L, lt_settle_rules(&check_matcher(L)->grammar));
  return 1;
}

/* fault(expression) says why it has no derivative, such as left recursion, or gives nil. */
static int fault(lua_State *L) {
  lt_grammar *grammar = &check_matcher(L)->grammar;
  lt_byte_set alike;
  lt_derive(grammar, check_expression(L, grammar, 2), 'a', &alike);
  if (grammar->status != LT_INVALID) check_outcome(L, grammar);
  lua_pushstring(L, grammar->status == LT_OK ? NULL : grammar->context.error.message);
  return 1;
}

static int size(lua_State *L) {
  return push_integer(L, (int64_t)check_matcher(L)->grammar.nodes.count);
}

/* The methods from here on take an expression first: a reply's position. */
static lt_state check_state(lua_State *L, lt_matcher *self) {
  return lt_matcher_begin(self, check_expression(L, &self->grammar, 2));
}

/* read(position, bytes) gives the next position and whether the text may end there, or nil for a dead end. */
static int read_bytes(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  const lt_state state = lt_matcher_read(self, check_state(L, self), check_bytes(L, 3));
  check_outcome(L, &self->grammar);
  if (!state) return 0;
  const lt_expression position = self->states.items[state].expression;
  push_integer(L, position);
  lua_pushboolean(L, lt_accepts(&self->grammar, position));
  return 2;
}

/* tokens_needed(position) gives nil if the vocabulary cannot spell the rest. */
static int tokens_needed(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  const int32_t tokens =
      lt_matcher_tokens_needed(self, check_state(L, self), check_count(L, 3, LT_NEVER - 1));
  check_outcome(L, &self->grammar);
  return tokens == LT_NEVER ? 0 : push_integer(L, tokens);
}

static int forced_bytes(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  uint8_t bytes[MAX_FORCED_BYTES];
  const size_t count = lt_matcher_forced_bytes(self, check_state(L, self), bytes, sizeof bytes);
  check_outcome(L, &self->grammar);
  lua_pushlstring(L, (const char *)bytes, count);
  return 1;
}

static int can_continue(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  const lt_state state = check_state(L, self);
  bool found = false;
  for (int byte = 0; byte < 256 && !found; byte++) found = lt_matcher_step(self, state, (uint8_t)byte);
  check_outcome(L, &self->grammar);
  lua_pushboolean(L, found);
  return 1;
}

static int can_extend(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  lua_pushboolean(L, lt_matcher_can_extend(self, check_state(L, self), check_bytes(L, 3)));
  check_outcome(L, &self->grammar);
  return 1;
}

/* The mask for the arguments (position, opening, room). */
static const uint32_t *check_mask(lua_State *L, lt_matcher *self) {
  const lt_position position = {check_expression(L, &self->grammar, 2), lua_toboolean(L, 3)};
  const uint32_t *words = lt_matcher_mask(self, position, check_count(L, 4, LT_NEVER - 1));
  check_outcome(L, &self->grammar);
  return words;
}

/* mask(position, opening, room) gives the bits as a string, from the lowest id. */
static int mask(lua_State *L) {
  lt_matcher *self = check_matcher(L);
  lua_pushlstring(L, (const char *)check_mask(L, self), self->vocabulary->mask_words * sizeof(uint32_t));
  return 1;
}

static void mask_scores(float *scores, int64_t count, const uint32_t *words, int64_t word_count) {
  for (int64_t first = 0; first < count; first += 32) {
    const uint32_t word = first / 32 < word_count ? words[first / 32] : 0;
    if (word == 0 && first + 32 <= count)
      for (int bit = 0; bit < 32; bit++) scores[first + bit] = -INFINITY;
    else
      for (uint32_t refused = ~word; refused && first + __builtin_ctz(refused) < count;
           refused &= refused - 1)
        scores[first + __builtin_ctz(refused)] = -INFINITY;
  }
}

/* restrict(position, opening, room, scores, end ids) sets the score of each refused token to minus infinity,
   and tells whether any is left. The end tokens are allowed just where the text may end. */
static int restrict_scores(lua_State *L) {
  const size_t end_count = check_list(L, 6);
  float *end_scores = lt_lua_new_block(L, (end_count + 1) * sizeof(float));
  lt_matcher *self = check_matcher(L);
  const lt_tensor *tensor = &lt_bind_native(L, 5)->tensor;
  luaL_argcheck(L, tensor->dtype == LT_FLOAT32 && lt_tensor_is_dense(tensor), 5, "not dense float32");
  float *scores = tensor->data;
  const int64_t count = lt_tensor_count(tensor);
  const uint32_t *words = check_mask(L, self);
  const bool may_end = lt_accepts(&self->grammar, check_expression(L, &self->grammar, 2));
  for (size_t i = 0; i < end_count; i++) {
    const int64_t id = lt_bind_integer_at(L, 6, i + 1);
    end_scores[i] = may_end && id >= 0 && id < count ? scores[id] : -INFINITY;
  }
  mask_scores(scores, count, words, (int64_t)self->vocabulary->mask_words);
  for (size_t i = 0; i < end_count; i++) {
    const int64_t id = lt_bind_integer_at(L, 6, i + 1);
    if (id >= 0 && id < count) scores[id] = end_scores[i];
  }
  int64_t first_left = 0;
  while (first_left < count && scores[first_left] == -INFINITY) first_left++;
  lua_pushboolean(L, first_left < count);
  return 1;
}

void lt_open_grammar(lua_State *L) {
  static const luaL_Reg functions[] = {{"category_ranges", category_ranges},
                                       {"vocabulary", new_vocabulary},
                                       {"matcher", new_matcher},
                                       {NULL, NULL}};
  static const luaL_Reg vocabulary_methods[] = {{"build", build}, {"spelling", spelling}, {NULL, NULL}};
  static const luaL_Reg matcher_methods[] = {{"literal", literal},
                                             {"characters", characters},
                                             {"sequence", sequence},
                                             {"choice", choice},
                                             {"repeated", repeated},
                                             {"both", both},
                                             {"except", except},
                                             {"multiple", multiple},
                                             {"rule", rule},
                                             {"define", define},
                                             {"settle", settle},
                                             {"fault", fault},
                                             {"size", size},
                                             {"read", read_bytes},
                                             {"tokens_needed", tokens_needed},
                                             {"forced_bytes", forced_bytes},
                                             {"can_continue", can_continue},
                                             {"can_extend", can_extend},
                                             {"mask", mask},
                                             {"restrict", restrict_scores},
                                             {NULL, NULL}};
  lt_lua_define_class(L, VOCABULARY, vocabulary_methods, close_vocabulary);
  lt_lua_define_class(L, MATCHER, matcher_methods, close_matcher);
  lt_lua_set_functions(L, functions);
}
