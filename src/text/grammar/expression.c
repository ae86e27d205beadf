#include "text/grammar/expression.h"

#include "base/sizes.h"

#include <stdlib.h>

/* About 130 MB. A reply of 100,000 characters under `maxLength` makes a quarter as many. */
enum { MAX_NODES = 1 << 21, FIRST_TABLE_SIZE = 1024 };

lt_status lt_grammar_open(lt_grammar *grammar, lt_heap *heap, const lt_byte_set *alphabet) {
  grammar->context.heap = heap;
  grammar->alphabet = *alphabet;
  lt_node nothing = {.kind = LT_NOTHING, .regular = true, .measured = true, .shortest = LT_NEVER};
  lt_node empty = {.kind = LT_EMPTY, .regular = true, .measured = true};
  LT_TRY(LT_PUSH(grammar->nodes, nothing, &grammar->context));
  LT_TRY(LT_RESERVE(grammar->operands, FIRST_TABLE_SIZE, &grammar->context));
  return LT_PUSH(grammar->nodes, empty, &grammar->context);
}

void lt_grammar_release(lt_grammar *grammar) {
  LT_CLEAR(grammar->nodes, 0);
  LT_CLEAR(grammar->operands, 0);
  LT_CLEAR(grammar->pending, 0);
  LT_CLEAR(grammar->visits, 0);
  LT_CLEAR(grammar->candidates, 0);
  lt_free(grammar->table);
  *grammar = (lt_grammar){0};
}

void lt_grammar_begin(lt_grammar *grammar) {
  grammar->status = LT_OK;
  grammar->work = 0;
  grammar->pending.count = 0;
}

/* With n more digits, the number can be anything from remainder * 10^n to just under (remainder + 1) * 10^n.
 */
static int64_t digits_to_multiple(int64_t divisor, int64_t remainder) {
  int64_t digits = 0;
  for (int64_t span = 1; (divisor - remainder * span % divisor) % divisor >= span; span *= 10) digits++;
  return digits;
}

/* The operands that are expressions come first. */
static uint32_t child_count(const lt_node *node) {
  switch (node->kind) {
  case LT_BYTES:
  case LT_MULTIPLE: return 0;
  case LT_REPEAT:
  case LT_RULE: return 1;
  default: return node->count;
  }
}

/* For LT_BOTH and LT_EXCEPT it is a lower bound, which is 0 only if the empty text matches. */
static int64_t shortest_by_operands(const lt_grammar *grammar, const lt_node *node) {
  const uint32_t *operands = grammar->operands.items + node->first;
  const uint32_t children = child_count(node);
  int64_t a = children > 0 ? lt_node_of(grammar, operands[0])->shortest : 0;
  int64_t b = children > 1 ? lt_node_of(grammar, operands[1])->shortest : 0;
  switch (node->kind) {
  case LT_BYTES: return 1;
  case LT_SEQUENCE: return a + b;
  case LT_REPEAT: return a * operands[1];
  case LT_BOTH: return lt_max(a, b);
  case LT_EXCEPT: return lt_max(a, b == 0);
  case LT_MULTIPLE: return digits_to_multiple(operands[0], operands[1]);
  default:
    for (uint32_t i = 1; i < children; i++) a = lt_min(a, lt_node_of(grammar, operands[i])->shortest);
    return a;
  }
}

static int64_t longest_by_operands(const lt_grammar *grammar, const lt_node *node) {
  if (node->kind == LT_BYTES) return 1;
  if (node->kind == LT_MULTIPLE || node->kind == LT_RULE) return LT_NEVER;
  const uint32_t *operands = grammar->operands.items + node->first;
  int64_t longest = lt_node_of(grammar, operands[0])->longest;
  if (node->kind == LT_REPEAT) return longest * operands[2];
  for (uint32_t i = 1; i < node->count && node->kind != LT_EXCEPT; i++) {
    const int64_t other = lt_node_of(grammar, operands[i])->longest;
    longest = node->kind == LT_SEQUENCE ? longest + other
                                        : (node->kind == LT_BOTH ? lt_min : lt_max)(longest, other);
  }
  return longest;
}

bool lt_update_shortest(lt_grammar *grammar, lt_expression expression) {
  lt_node *node = lt_node_of(grammar, expression);
  const int32_t before = node->shortest;
  node->shortest = (int32_t)lt_min(shortest_by_operands(grammar, node), LT_NEVER);
  return node->shortest != before;
}

static lt_status grow_table(lt_grammar *grammar) {
  const size_t size = grammar->table_size ? 4 * grammar->table_size : FIRST_TABLE_SIZE;
  lt_expression *table =
      lt_allocate_zeroed(grammar->context.heap, size, sizeof *table, &grammar->context.error);
  if (!table) return LT_NO_MEMORY;
  for (lt_expression expression = LT_EMPTY + 1; expression < grammar->nodes.count; expression++) {
    size_t slot = lt_node_of(grammar, expression)->hash;
    while (table[slot & (size - 1)]) slot++;
    table[slot & (size - 1)] = expression;
  }
  lt_free(grammar->table);
  grammar->table = table;
  grammar->table_size = size;
  return LT_OK;
}

static lt_status add_node(lt_grammar *grammar, lt_node node, const uint32_t *operands) {
  if (grammar->nodes.count == MAX_NODES)
    return lt_fail(&grammar->context.error, LT_INVALID, "it is too complex: it has over %d parts", MAX_NODES);
  LT_TRY(LT_RESERVE(grammar->operands, grammar->operands.count + node.count, &grammar->context));
  node.first = (uint32_t)grammar->operands.count;
  memcpy(grammar->operands.items + node.first, operands, node.count * sizeof *operands);
  node.regular = node.kind != LT_RULE;
  node.measured = node.kind != LT_BOTH && node.kind != LT_EXCEPT;
  for (uint32_t i = 0; i < child_count(&node); i++) {
    node.regular &= lt_node_of(grammar, operands[i])->regular;
    node.measured &= lt_node_of(grammar, operands[i])->measured;
  }
  node.shortest = (int32_t)lt_min(shortest_by_operands(grammar, &node), LT_NEVER);
  node.longest = (int32_t)lt_min(longest_by_operands(grammar, &node), LT_NEVER);
  if (node.shortest > node.longest) node.shortest = LT_NEVER;
  node.measured |= node.shortest == 0;
  LT_TRY(LT_PUSH(grammar->nodes, node, &grammar->context));
  grammar->operands.count += node.count;
  return LT_OK;
}

/* The one node of that kind with those operands. */
static lt_expression intern(lt_grammar *grammar, lt_node_kind kind, const uint32_t *operands,
                            uint32_t count) {
  if (grammar->status != LT_OK) return LT_NOTHING;
  if (2 * grammar->nodes.count > grammar->table_size && !lt_grammar_ok(grammar, grow_table(grammar)))
    return LT_NOTHING;
  uint64_t mixed = kind;
  for (uint32_t i = 0; i < count; i++) mixed = (mixed ^ mixed >> 29 ^ operands[i]) * 0x9e3779b97f4a7c15;
  const uint32_t hash = (uint32_t)(mixed >> 32);
  const size_t last = grammar->table_size - 1;
  size_t slot = hash & last;
  for (; grammar->table[slot]; slot = (slot + 1) & last) {
    const lt_node *node = lt_node_of(grammar, grammar->table[slot]);
    if (node->hash == hash && node->kind == kind && node->count == count &&
        memcmp(grammar->operands.items + node->first, operands, count * sizeof *operands) == 0)
      return grammar->table[slot];
  }
  lt_node node = {.kind = (uint8_t)kind, .count = count, .hash = hash};
  if (!lt_grammar_ok(grammar, add_node(grammar, node, operands))) return LT_NOTHING;
  return grammar->table[slot] = (lt_expression)grammar->nodes.count - 1;
}

lt_expression lt_bytes(lt_grammar *grammar, lt_byte_set set) {
  uint32_t any = 0;
  for (size_t i = 0; i < LT_COUNT_OF(set.words); i++) any |= set.words[i] &= grammar->alphabet.words[i];
  return any ? intern(grammar, LT_BYTES, set.words, LT_COUNT_OF(set.words)) : LT_NOTHING;
}

lt_expression lt_literal(lt_grammar *grammar, lt_piece bytes) {
  lt_expression rest = LT_EMPTY;
  for (size_t i = bytes.length; i-- > 0;) {
    lt_byte_set set = {0};
    lt_byte_set_add(&set, bytes.bytes[i]);
    rest = lt_sequence(grammar, lt_bytes(grammar, set), rest);
  }
  return rest;
}

lt_expression lt_sequence(lt_grammar *grammar, lt_expression head, lt_expression tail) {
  if (head == LT_NOTHING || tail == LT_NOTHING) return LT_NOTHING;
  if (head == LT_EMPTY || tail == LT_EMPTY) return head == LT_EMPTY ? tail : head;
  return intern(grammar, LT_SEQUENCE, (uint32_t[]){head, tail}, 2);
}

lt_expression lt_repeat(lt_grammar *grammar, lt_expression item, uint32_t least, uint32_t most) {
  if (least > most) return LT_NOTHING;
  if (most == 0 || item == LT_EMPTY) return LT_EMPTY;
  if (item == LT_NOTHING) return least == 0 ? LT_EMPTY : LT_NOTHING;
  if (least == 1 && most == 1) return item;
  return intern(grammar, LT_REPEAT, (uint32_t[]){item, least, most}, 3);
}

lt_expression lt_both(lt_grammar *grammar, lt_expression a, lt_expression b) {
  if (a > b) return lt_both(grammar, b, a);
  if (a == b || a == LT_NOTHING) return a;
  if (a == LT_EMPTY) return lt_accepts(grammar, b) ? LT_EMPTY : LT_NOTHING;
  return intern(grammar, LT_BOTH, (uint32_t[]){a, b}, 2);
}

lt_expression lt_except(lt_grammar *grammar, lt_expression a, lt_expression b) {
  if (a == b || a == LT_NOTHING) return LT_NOTHING;
  if (b == LT_NOTHING) return a;
  if (a == LT_EMPTY) return lt_accepts(grammar, b) ? LT_NOTHING : LT_EMPTY;
  return intern(grammar, LT_EXCEPT, (uint32_t[]){a, b}, 2);
}

lt_expression lt_multiple(lt_grammar *grammar, uint32_t divisor, uint32_t remainder) {
  return intern(grammar, LT_MULTIPLE, (uint32_t[]){divisor, remainder}, 2);
}

void lt_offer(lt_grammar *grammar, lt_expression alternative) {
  const lt_node *node = lt_node_of(grammar, alternative);
  if (node->kind == LT_CHOICE) {
    grammar->work += node->count;
    for (uint32_t i = 0; i < node->count; i++) lt_offer(grammar, lt_operand(grammar, alternative, i));
  } else if (alternative != LT_NOTHING) {
    lt_grammar_ok(grammar, LT_PUSH(grammar->pending, alternative, &grammar->context));
  }
}

static int compare_expressions(const void *a, const void *b) {
  const lt_expression x = *(const lt_expression *)a, y = *(const lt_expression *)b;
  return (x > y) - (x < y);
}

lt_expression lt_choice(lt_grammar *grammar, size_t base) {
  const size_t offered = grammar->pending.count - base;
  grammar->pending.count = base;
  if (offered == 0) return LT_NOTHING;
  lt_expression *alternatives = grammar->pending.items + base;
  if (offered > 1) qsort(alternatives, offered, sizeof *alternatives, compare_expressions);
  uint32_t count = 1;
  for (size_t i = 1; i < offered; i++)
    if (alternatives[i] != alternatives[count - 1]) alternatives[count++] = alternatives[i];
  return count == 1 ? alternatives[0] : intern(grammar, LT_CHOICE, alternatives, count);
}

lt_expression lt_rule(lt_grammar *grammar) {
  return intern(grammar, LT_RULE, (uint32_t[]){LT_NOTHING, (uint32_t)grammar->nodes.count}, 2);
}

void lt_define(lt_grammar *grammar, lt_expression rule, lt_expression body) {
  grammar->operands.items[lt_node_of(grammar, rule)->first] = body;
}
