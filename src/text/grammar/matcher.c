#include "text/grammar/matcher.h"

#include "base/sizes.h"

/* The automaton is only a cache. Past this many states (4 MB) it is dropped between tasks, and built anew. */
enum { KEPT_STATES = 8192 };

lt_status lt_matcher_open(lt_matcher *matcher, const lt_vocabulary *vocabulary) {
  matcher->vocabulary = vocabulary;
  lt_text_context *context = &matcher->grammar.context;
  LT_TRY(lt_grammar_open(&matcher->grammar, vocabulary->context.heap, &vocabulary->alphabet));
  LT_TRY(LT_PUSH(matcher->transitions, (lt_transitions){0}, context));
  return LT_PUSH(matcher->states, (lt_state_facts){.tokens = LT_NEVER}, context);
}

void lt_matcher_release(lt_matcher *matcher) {
  lt_grammar_release(&matcher->grammar);
  LT_CLEAR(matcher->transitions, 0);
  LT_CLEAR(matcher->states, 0);
  LT_CLEAR(matcher->way_out, 0);
  lt_free(matcher->fresh.words);
  for (int i = 0; i < LT_KEPT_MASKS; i++) lt_free(matcher->kept[i].words);
  *matcher = (lt_matcher){0};
}

static lt_status add_state(lt_matcher *self, lt_expression expression, int32_t shortest) {
  lt_text_context *context = &self->grammar.context;
  if (self->states.count == LT_UNKNOWN_STATE)
    return lt_fail(&context->error, LT_INVALID, "it is too complex: one token can lead to too many states");
  LT_TRY(LT_RESERVE(self->transitions, self->states.count + 1, context));
  lt_state_facts facts = {.expression = expression,
                          .tokens = self->vocabulary->spells_bytewise ? shortest : LT_NEVER};
  LT_TRY(LT_PUSH(self->states, facts, context));
  memset(&self->transitions.items[self->transitions.count++], 0xff, sizeof(lt_transitions));
  return LT_OK;
}

static lt_state state_of(lt_matcher *self, lt_expression expression) {
  const uint32_t known = lt_node_of(&self->grammar, expression)->state;
  if (known < self->states.count && self->states.items[known].expression == expression)
    return (lt_state)known;
  const int32_t shortest = lt_measure(&self->grammar, expression);
  if (shortest == LT_NEVER || self->grammar.status != LT_OK) return 0;
  if (!lt_grammar_ok(&self->grammar, add_state(self, expression, shortest))) return 0;
  return (lt_state)(lt_node_of(&self->grammar, expression)->state = (uint32_t)self->states.count - 1);
}

lt_state lt_matcher_begin(lt_matcher *matcher, lt_expression expression) {
  lt_grammar_begin(&matcher->grammar);
  if (matcher->states.count > KEPT_STATES) matcher->states.count = matcher->transitions.count = 1;
  return state_of(matcher, expression);
}

lt_state lt_matcher_find_transition(lt_matcher *matcher, lt_state state, uint8_t byte) {
  lt_byte_set alike;
  const lt_expression from = matcher->states.items[state].expression;
  const lt_state next = state_of(matcher, lt_derive(&matcher->grammar, from, byte, &alike));
  if (matcher->grammar.status != LT_OK) return 0;
  for (size_t i = 0; i < LT_COUNT_OF(alike.words); i++) {
    lt_state *row = matcher->transitions.items[state].next + 32 * i;
    if (alike.words[i] == UINT32_MAX)
      for (int bit = 0; bit < 32; bit++) row[bit] = next;
    else
      for (uint32_t bits = alike.words[i]; bits; bits &= bits - 1) row[__builtin_ctz(bits)] = next;
  }
  return next;
}

lt_state lt_matcher_read(lt_matcher *matcher, lt_state state, lt_piece bytes) {
  for (size_t i = 0; i < bytes.length && state; i++) state = lt_matcher_step(matcher, state, bytes.bytes[i]);
  return state;
}

/* Always taking the first byte that leads to a shortest match makes the ways out consistent: what remains of
   one is the way out of the state reached. So a reply that has room to finish always has a token that keeps
   it so. */
static void find_way_out(lt_grammar *grammar, lt_expression expression) {
  const int32_t shortest = lt_measure(grammar, expression);
  lt_branches branches = {0};
  while (lt_next_branch(grammar, expression, &branches) &&
         lt_measure(grammar, branches.derivative) >= shortest)
    continue;
  lt_node_of(grammar, expression)->way_out = branches.byte;
  lt_node_of(grammar, expression)->after = branches.derivative;
}

/* Tries each token that the way out starts with. The expressions further on know their counts already. */
static int32_t count_tokens(const lt_matcher *self, lt_expression expression) {
  int64_t fewest = LT_NEVER;
  int32_t place = LT_NONE;
  for (const lt_node *node = lt_node_of(&self->grammar, expression); node->shortest > 0;) {
    bool is_token = false;
    place = lt_vocabulary_child(self->vocabulary, place, node->way_out, &is_token);
    if (place == LT_NONE) break;
    node = lt_node_of(&self->grammar, node->after);
    if (is_token) fewest = lt_min(fewest, node->tokens + 1);
  }
  return (int32_t)fewest;
}

int32_t lt_matcher_tokens_needed(lt_matcher *matcher, lt_state state, int32_t room) {
  lt_grammar *grammar = &matcher->grammar;
  const lt_expression start = matcher->states.items[state].expression;
  if (state == 0) return LT_NEVER;
  const int64_t at_least = lt_divide_up(lt_node_of(grammar, start)->shortest, LT_LONGEST_TOKEN);
  if (at_least > room) return (int32_t)at_least;
  matcher->way_out.count = 0;
  for (lt_expression at = start; !lt_accepts(grammar, at) && lt_node_of(grammar, at)->tokens == 0;) {
    find_way_out(grammar, at);
    if (!lt_grammar_ok(grammar, LT_PUSH(matcher->way_out, at, &grammar->context))) return LT_NEVER;
    at = lt_node_of(grammar, at)->after;
  }
  while (matcher->way_out.count > 0) {
    const lt_expression at = matcher->way_out.items[--matcher->way_out.count];
    lt_node_of(grammar, at)->tokens = count_tokens(matcher, at);
  }
  return matcher->states.items[state].tokens = lt_node_of(grammar, start)->tokens;
}

size_t lt_matcher_forced_bytes(lt_matcher *matcher, lt_state state, uint8_t *bytes, size_t most) {
  size_t count = 0;
  for (; count < most && !lt_accepts(&matcher->grammar, matcher->states.items[state].expression); count++) {
    int allowed = 0;
    for (int byte = 0; byte < 256 && allowed < 2; byte++) {
      if (!lt_matcher_step(matcher, state, (uint8_t)byte)) continue;
      bytes[count] = (uint8_t)byte;
      allowed++;
    }
    if (allowed != 1) break;
    state = lt_matcher_step(matcher, state, bytes[count]);
  }
  return count;
}

bool lt_matcher_can_extend(lt_matcher *matcher, lt_state state, lt_piece prefix) {
  int32_t place = LT_NONE;
  bool is_token = false;
  for (size_t i = 0; i < prefix.length && (i == 0 || place != LT_NONE); i++)
    place = lt_vocabulary_child(matcher->vocabulary, place, prefix.bytes[i], &is_token);
  if (place == LT_NONE) return false;
  const lt_token_node *nodes = matcher->vocabulary->tries[LT_ALL_TOKENS].items;
  lt_state path[LT_LONGEST_TOKEN + 1];
  path[prefix.length] = state;
  for (size_t at = (size_t)place + 1; at < nodes[place].skip;) {
    const lt_token_node node = nodes[at];
    const lt_state next = path[node.depth + 1] = lt_matcher_step(matcher, path[node.depth], node.byte);
    if (next && node.token != matcher->vocabulary->size) return true;
    at = next ? at + 1 : node.skip;
  }
  return false;
}
