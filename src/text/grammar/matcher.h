/* Which tokens a grammar allows next. The matcher keeps no position of its own: a reply's position is an
   expression, so beams and batches share one matcher and all that it has cached.

   `room` is how many more tokens the reply may have after the one in question. A token is allowed only if the
   shortest text that then completes the match can be spelled in that many. */
#ifndef LT_TEXT_GRAMMAR_MATCHER_H
#define LT_TEXT_GRAMMAR_MATCHER_H

#include "text/grammar/vocabulary.h"

typedef struct {
  lt_expression expression;
  bool opening; /* no token has come yet */
} lt_position;

/* A state of the lazily built automaton. State 0 is the dead one. */
typedef uint16_t lt_state;

typedef struct {
  lt_state next[256]; /* LT_UNKNOWN_STATE until that byte has been tried */
} lt_transitions;

enum { LT_UNKNOWN_STATE = UINT16_MAX };

typedef struct {
  lt_expression expression;
  int32_t tokens; /* finishing takes no more than these */
  uint32_t seen;  /* when mask.c last reached it by plain characters */
} lt_state_facts;

/* A mask holds for each room from `least_room` to `most_room`. */
typedef struct {
  lt_position position;
  int32_t least_room, most_room;
  uint32_t *words;
} lt_mask;

enum { LT_KEPT_MASKS = 32 };

typedef struct {
  lt_grammar grammar;
  const lt_vocabulary *vocabulary;
  LT_LIST(lt_transitions) transitions;
  LT_LIST(lt_state_facts) states;
  LT_LIST(lt_expression) way_out; /* scratch */
  uint32_t clock;                 /* for `seen` */
  lt_mask fresh, kept[LT_KEPT_MASKS];
  size_t masks_kept; /* so far: the oldest gives way */
} lt_matcher;

/* `matcher` must be zeroed, and is released even after a failure. */
lt_status lt_matcher_open(lt_matcher *matcher, const lt_vocabulary *vocabulary);
void lt_matcher_release(lt_matcher *matcher);

/* Like the grammar's, these leave a failure in `grammar.status`. */

/* Starts a task, and gives the expression's state. States last only until the next task. */
lt_state lt_matcher_begin(lt_matcher *matcher, lt_expression expression);

lt_state lt_matcher_find_transition(lt_matcher *matcher, lt_state state, uint8_t byte);

static inline lt_state lt_matcher_step(lt_matcher *matcher, lt_state state, uint8_t byte) {
  const lt_state next = matcher->transitions.items[state].next[byte];
  return next != LT_UNKNOWN_STATE ? next : lt_matcher_find_transition(matcher, state, byte);
}

lt_state lt_matcher_read(lt_matcher *matcher, lt_state state, lt_piece bytes);

/* The fewest tokens that spell the state's shortest completion. If they are surely more than `room`, it may
   give any number between the two instead. */
int32_t lt_matcher_tokens_needed(lt_matcher *matcher, lt_state state, int32_t room);

/* Writes the bytes that must come next, and gives their count. */
size_t lt_matcher_forced_bytes(lt_matcher *matcher, lt_state state, uint8_t *bytes, size_t most);

/* Whether some token starts with `prefix`, and goes on with bytes that the state allows. */
bool lt_matcher_can_extend(lt_matcher *matcher, lt_state state, lt_piece prefix);

/* mask.c: a bit for each allowed token, which lasts until the next mask; NULL after a failure. It starts a
 * task. */
const uint32_t *lt_matcher_mask(lt_matcher *matcher, lt_position position, int32_t room);

#endif
