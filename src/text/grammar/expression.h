/* Grammars as expressions over bytes, matched by Brzozowski derivatives: the derivative of an expression by a
   byte is the expression for what may follow that byte. So a parser's whole state, its stack included, is one
   expression. Equal expressions are stored once (hash consing), which lets matcher.h treat them as the states
   of an automaton that is built as it is needed. */
#ifndef LT_TEXT_GRAMMAR_EXPRESSION_H
#define LT_TEXT_GRAMMAR_EXPRESSION_H

#include "text/piece.h"

typedef struct {
  uint32_t words[8];
} lt_byte_set;

static inline bool lt_byte_set_has(const lt_byte_set *set, uint8_t byte) {
  return set->words[byte / 32] >> byte % 32 & 1;
}

static inline void lt_byte_set_add(lt_byte_set *set, uint8_t byte) {
  set->words[byte / 32] |= 1U << byte % 32;
}

/* An index into a grammar's nodes. The first two have the numbers of their kinds. */
typedef uint32_t lt_expression;

/* The comments list each kind's operands. */
typedef enum {
  LT_NOTHING,  /* matches no text */
  LT_EMPTY,    /* matches the empty text */
  LT_BYTES,    /* the words of a byte set */
  LT_SEQUENCE, /* head, tail */
  LT_CHOICE,   /* two or more alternatives, sorted */
  LT_REPEAT,   /* item, least, most */
  LT_BOTH,     /* two regular expressions */
  LT_EXCEPT,   /* a regular expression, and one that must not match */
  LT_MULTIPLE, /* divisor, remainder: text whose digits, put after the remainder's, give a multiple */
  LT_RULE,     /* body, a number of its own */
} lt_node_kind;

/* The length of what cannot be matched, and the count of a repetition without end. */
enum { LT_NEVER = 1 << 29 };

typedef struct {
  uint8_t kind;
  bool regular;          /* no rule lies below it */
  bool measured;         /* `shortest` is exact, and not only a lower bound. A bound of 0 is always exact */
  uint8_t way_out;       /* the first byte of a shortest match, once `tokens` is known */
  uint32_t first, count; /* its operands */
  uint32_t hash;
  int32_t shortest; /* the bytes of its shortest match */
  int32_t longest;  /* no match has more. It spares the search most hopeless paths */

  uint32_t stamp; /* the derivation to which `derivative` belongs */
  lt_expression derivative;
  uint32_t visit;      /* its place in measure.c's search */
  uint32_t state;      /* its place among the matcher's states */
  lt_expression after; /* its derivative by `way_out` */
  int32_t tokens;      /* the fewest tokens that spell that shortest match; 0 until known */
} lt_node;

typedef struct {
  lt_expression expression;
  uint32_t parent;
  int32_t distance;
} lt_visit;

typedef struct {
  int32_t estimate, distance;
  uint32_t visit;
} lt_candidate;

/* A failure is kept in `status`, as a stream keeps its error flag. Until lt_grammar_begin clears it,
   functions give LT_NOTHING or LT_NEVER and cache nothing, so callers check once, at the end. */
typedef struct {
  lt_text_context context;
  lt_status status;
  int64_t work;         /* done since lt_grammar_begin */
  lt_byte_set alphabet; /* the bytes that tokens can spell: no expression matches another */

  LT_LIST(lt_node) nodes;
  LT_LIST(uint32_t) operands;
  lt_expression *table; /* open addressing, with 0 for a free slot */
  size_t table_size;

  LT_LIST(lt_expression) pending; /* a stack of the alternatives of unfinished choices */
  uint32_t stamp;
  LT_LIST(lt_visit) visits;
  LT_LIST(lt_candidate) candidates;
} lt_grammar;

/* `grammar` must be zeroed. */
lt_status lt_grammar_open(lt_grammar *grammar, lt_heap *heap, const lt_byte_set *alphabet);
void lt_grammar_release(lt_grammar *grammar);

/* Starts a task. Each may do a bounded amount of work, so that no grammar can stall its host. */
void lt_grammar_begin(lt_grammar *grammar);

/* Keeps the first failure, and tells whether there has been none. */
static inline bool lt_grammar_ok(lt_grammar *grammar, lt_status status) {
  if (grammar->status == LT_OK) grammar->status = status;
  return grammar->status == LT_OK;
}

/* Making a node moves the others, so don't keep this pointer. */
static inline lt_node *lt_node_of(const lt_grammar *grammar, lt_expression expression) {
  return &grammar->nodes.items[expression];
}

static inline uint32_t lt_operand(const lt_grammar *grammar, lt_expression expression, uint32_t index) {
  return grammar->operands.items[lt_node_of(grammar, expression)->first + index];
}

static inline bool lt_accepts(const lt_grammar *grammar, lt_expression expression) {
  return lt_node_of(grammar, expression)->shortest == 0;
}

/* expression.c: constructors, which simplify enough for a regular expression to have finitely many
 * derivatives. */

lt_expression lt_bytes(lt_grammar *grammar, lt_byte_set set);
lt_expression lt_literal(lt_grammar *grammar, lt_piece bytes);
lt_expression lt_sequence(lt_grammar *grammar, lt_expression head, lt_expression tail);
lt_expression lt_repeat(lt_grammar *grammar, lt_expression item, uint32_t least, uint32_t most);
lt_expression lt_both(lt_grammar *grammar, lt_expression a, lt_expression b);
lt_expression lt_except(lt_grammar *grammar, lt_expression a, lt_expression b);
lt_expression lt_multiple(lt_grammar *grammar, uint32_t divisor, uint32_t remainder);

/* A choice takes the alternatives that were offered since `pending.count` was `base`. */
void lt_offer(lt_grammar *grammar, lt_expression alternative);
lt_expression lt_choice(lt_grammar *grammar, size_t base);

/* A name for an expression that is defined later, and so may hold itself. */
lt_expression lt_rule(lt_grammar *grammar);
void lt_define(lt_grammar *grammar, lt_expression rule, lt_expression body);

/* Works out a node's `shortest` from its operands', and tells whether that changed. */
bool lt_update_shortest(lt_grammar *grammar, lt_expression expression);

/* characters.c: one character in UTF-8, from ranges of code points that are sorted and don't touch. */
typedef struct {
  int32_t first, last;
} lt_code_range;

lt_expression lt_characters(lt_grammar *grammar, const lt_code_range *ranges, size_t count);

/* derivative.c. `alike` receives bytes that have the same derivative, `byte` among them. */
lt_expression lt_derive(lt_grammar *grammar, lt_expression expression, uint8_t byte, lt_byte_set *alike);

/* A zeroed cursor goes through an expression's derivatives, one for each group of like bytes. */
typedef struct {
  lt_byte_set done;
  int tried;
  uint8_t byte; /* the first of the group */
  lt_expression derivative;
} lt_branches;

bool lt_next_branch(lt_grammar *grammar, lt_expression expression, lt_branches *branches);

/* measure.c: the bytes of the shortest match, or LT_NEVER. */
int32_t lt_measure(lt_grammar *grammar, lt_expression expression);

/* Once all rules are defined, call this until it gives true: the lengths of recursive rules are a fixed
 * point. */
bool lt_settle_rules(lt_grammar *grammar);

#endif
