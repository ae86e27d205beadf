#include "text/grammar/expression.h"

#include "base/sizes.h"

/* The depth bounds the C stack: a level of JSON takes about three. The work is counted in nodes visited, of
   which a typical mask takes hundreds and a choice among 10,000 strings a million. */
enum { MAX_DEPTH = 800, MAX_WORK = 8 * 1000 * 1000 };

#define UNFINISHED UINT32_MAX

typedef struct {
  lt_grammar *grammar;
  uint8_t byte;
  lt_byte_set alike; /* the bytes for which every test so far would have gone the same way */
  int depth;
} derivation;

static lt_expression derive(derivation *self, lt_expression expression);

static bool byte_is_in(derivation *self, const uint32_t *words) {
  const bool found = words[self->byte / 32] >> self->byte % 32 & 1;
  for (size_t i = 0; i < LT_COUNT_OF(self->alike.words); i++)
    self->alike.words[i] &= found ? words[i] : ~words[i];
  return found;
}

/* A loop, not recursion, passes the items that may be empty: an object can have thousands of optional keys.
 */
static lt_expression derive_sequence(derivation *self, lt_expression rest) {
  lt_grammar *grammar = self->grammar;
  const size_t base = grammar->pending.count;
  while (lt_node_of(grammar, rest)->kind == LT_SEQUENCE) {
    const lt_expression head = lt_operand(grammar, rest, 0), tail = lt_operand(grammar, rest, 1);
    const lt_expression inside = lt_sequence(grammar, derive(self, head), tail);
    if (!lt_accepts(grammar, head) && grammar->pending.count == base) return inside;
    lt_offer(grammar, inside);
    rest = lt_accepts(grammar, head) ? tail : LT_NOTHING;
  }
  lt_offer(grammar, derive(self, rest));
  return lt_choice(grammar, base);
}

static lt_expression derive_choice(derivation *self, lt_expression choice) {
  lt_grammar *grammar = self->grammar;
  const size_t base = grammar->pending.count;
  for (uint32_t i = 0; i < lt_node_of(grammar, choice)->count; i++)
    lt_offer(grammar, derive(self, lt_operand(grammar, choice, i)));
  return lt_choice(grammar, base);
}

static lt_expression derive_repeat(derivation *self, lt_expression item, uint32_t least, uint32_t most) {
  const lt_expression inside = derive(self, item);
  if (inside == LT_NOTHING) return LT_NOTHING;
  const lt_expression rest = lt_repeat(self->grammar, item, least - (least > 0), most - (most < LT_NEVER));
  return lt_sequence(self->grammar, inside, rest);
}

/* Other bytes, such as a sign or a point, leave the remainder as it is. */
static lt_expression derive_multiple(derivation *self, uint32_t divisor, uint64_t remainder) {
  static const lt_byte_set digits = {{0, 0x3ffU << '0' % 32}};
  if (byte_is_in(self, digits.words)) {
    lt_byte_set digit = {0};
    lt_byte_set_add(&digit, self->byte);
    byte_is_in(self, digit.words);
    remainder = (10 * remainder + self->byte - '0') % divisor;
  }
  return lt_multiple(self->grammar, divisor, (uint32_t)remainder);
}

static lt_expression derive_compound(derivation *self, lt_expression expression) {
  lt_grammar *grammar = self->grammar;
  const uint32_t a = lt_operand(grammar, expression, 0), b = lt_operand(grammar, expression, 1);
  const lt_node_kind kind = lt_node_of(grammar, expression)->kind;
  switch (kind) {
  case LT_SEQUENCE: return derive_sequence(self, expression);
  case LT_CHOICE: return derive_choice(self, expression);
  case LT_REPEAT: return derive_repeat(self, a, b, lt_operand(grammar, expression, 2));
  case LT_MULTIPLE: return derive_multiple(self, a, b);
  case LT_RULE: return derive(self, a);
  default: {
    const lt_expression first = derive(self, a);
    if (first == LT_NOTHING) return LT_NOTHING;
    return (kind == LT_BOTH ? lt_both : lt_except)(grammar, first, derive(self, b));
  }
  }
}

static lt_expression refuse(lt_grammar *grammar, const char *cause) {
  if (grammar->status == LT_OK) grammar->status = lt_fail(&grammar->context.error, LT_INVALID, "%s", cause);
  return LT_NOTHING;
}

static lt_expression derive(derivation *self, lt_expression expression) {
  lt_grammar *grammar = self->grammar;
  if (expression <= LT_EMPTY || grammar->status != LT_OK) return LT_NOTHING;
  if (++grammar->work > MAX_WORK) return refuse(grammar, "it is too complex: one step takes too long");
  lt_node *node = lt_node_of(grammar, expression);
  if (node->kind == LT_BYTES)
    return byte_is_in(self, grammar->operands.items + node->first) ? LT_EMPTY : LT_NOTHING;
  if (node->stamp == grammar->stamp)
    return node->derivative == UNFINISHED ? refuse(grammar, "it is left-recursive") : node->derivative;
  if (self->depth == MAX_DEPTH) return refuse(grammar, "it is nested too deeply");
  node->stamp = grammar->stamp;
  node->derivative = UNFINISHED;
  self->depth++;
  const lt_expression derivative = derive_compound(self, expression);
  self->depth--;
  return lt_node_of(grammar, expression)->derivative = derivative;
}

lt_expression lt_derive(lt_grammar *grammar, lt_expression expression, uint8_t byte, lt_byte_set *alike) {
  if (++grammar->stamp == 0) {
    for (size_t i = 0; i < grammar->nodes.count; i++) grammar->nodes.items[i].stamp = 0;
    grammar->stamp = 1;
  }
  derivation self = {.grammar = grammar, .byte = byte};
  memset(&self.alike, 0xff, sizeof self.alike);
  const lt_expression derivative =
      byte_is_in(&self, grammar->alphabet.words) ? derive(&self, expression) : LT_NOTHING;
  *alike = self.alike;
  return derivative;
}

/* Letters come first, so that the first of several shortest matches is one that any vocabulary can spell. */
bool lt_next_branch(lt_grammar *grammar, lt_expression expression, lt_branches *branches) {
  while (branches->tried < 256 && grammar->status == LT_OK) {
    const uint8_t byte = (uint8_t)('a' + branches->tried);
    const uint32_t open = ~branches->done.words[byte / 32] >> byte % 32;
    if (!(open & 1)) {
      branches->tried += open ? __builtin_ctz(open) : 32 - byte % 32;
      continue;
    }
    lt_byte_set alike;
    branches->byte = byte;
    branches->derivative = lt_derive(grammar, expression, byte, &alike);
    for (size_t i = 0; i < LT_COUNT_OF(alike.words); i++) branches->done.words[i] |= alike.words[i];
    if (branches->derivative != LT_NOTHING) return true;
  }
  return false;
}
