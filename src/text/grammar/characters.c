/* Sets of characters, as the trees of their bytes in UTF-8. */
#include "text/grammar/expression.h"

#include "base/sizes.h"

/* A continuation byte carries six bits of the code point. */
enum { BITS = 6, CONTINUATION = 0x80, FANOUT = 1 << BITS };

typedef struct {
  lt_grammar *grammar;
  const lt_code_range *next, *end; /* code points are visited in order, so earlier ranges are left behind */
  lt_code_range valid;             /* those that are written with this many bytes, without the surrogates */
  lt_expression any[4];            /* that many continuation bytes, whatever they are */
} encoder;

static lt_expression branch(encoder *self, int first_byte, int count, int32_t start, int following);

/* The last `following` bytes of the set's characters whose earlier bytes put them at or after `start`. */
static lt_expression endings(encoder *self, int32_t start, int following) {
  const int32_t end = start + (1 << BITS * following) - 1;
  const int64_t first = lt_max(start, self->valid.first), last = lt_min(end, self->valid.last);
  if (first > last) return LT_NOTHING;
  while (self->next < self->end && self->next->last < first) self->next++;
  if (self->next == self->end || self->next->first > last) return LT_NOTHING;
  const bool all = first == start && last == end && self->next->first <= start && self->next->last >= end;
  if (all || following == 0) return self->any[following];
  return branch(self, CONTINUATION, FANOUT, start, following - 1);
}

/* A choice among `count` bytes, in which those with the same endings share an alternative. */
static lt_expression branch(encoder *self, int first_byte, int count, int32_t start, int following) {
  lt_expression after[2 * FANOUT];
  for (int i = 0; i < count; i++) after[i] = endings(self, start + (i << BITS * following), following);
  const size_t base = self->grammar->pending.count;
  for (int i = 0; i < count; i++) {
    const lt_expression shared = after[i];
    if (shared == LT_NOTHING) continue;
    lt_byte_set bytes = {0};
    for (int j = i; j < count; j++) {
      if (after[j] != shared) continue;
      lt_byte_set_add(&bytes, (uint8_t)(first_byte + j));
      after[j] = LT_NOTHING;
    }
    lt_offer(self->grammar, lt_sequence(self->grammar, lt_bytes(self->grammar, bytes), shared));
  }
  return lt_choice(self->grammar, base);
}

lt_expression lt_characters(lt_grammar *grammar, const lt_code_range *ranges, size_t count) {
  static const struct {
    lt_code_range valid;
    int first_byte, count, following;
  } forms[] = {{{0, 0x7f}, 0, 128, 0},
               {{0x80, 0x7ff}, 0xc0, 32, 1},
               {{0x800, 0xd7ff}, 0xe0, 16, 2},
               {{0xe000, 0xffff}, 0xe0, 16, 2},
               {{0x10000, 0x10ffff}, 0xf0, 8, 3}};
  encoder self = {.grammar = grammar, .next = ranges, .end = ranges + count, .any = {LT_EMPTY}};
  const lt_expression continuation = lt_bytes(grammar, (lt_byte_set){{0, 0, 0, 0, UINT32_MAX, UINT32_MAX}});
  for (size_t i = 1; i < LT_COUNT_OF(self.any); i++)
    self.any[i] = lt_sequence(grammar, continuation, self.any[i - 1]);
  const size_t base = grammar->pending.count;
  for (size_t i = 0; i < LT_COUNT_OF(forms); i++) {
    self.valid = forms[i].valid;
    lt_offer(grammar, branch(&self, forms[i].first_byte, forms[i].count, 0, forms[i].following));
  }
  return lt_choice(grammar, base);
}
