/* The length of an expression's shortest match. It tells dead ends from live states, and how much room a
   reply needs to finish. For most nodes it follows from the operands; an intersection or a difference needs a
   search. */
#include "text/grammar/expression.h"

#include "base/sizes.h"

/* Among equal estimates the deepest goes first, so a wide plateau of equally good paths is crossed only once.
 */
static bool precedes(lt_candidate a, lt_candidate b) {
  return a.estimate != b.estimate ? a.estimate < b.estimate : a.distance > b.distance;
}

/* The candidates are a binary heap. */
static void push_candidate(lt_grammar *grammar, lt_candidate candidate) {
  if (!lt_grammar_ok(grammar, LT_PUSH(grammar->candidates, candidate, &grammar->context))) return;
  lt_candidate *heap = grammar->candidates.items;
  size_t at = grammar->candidates.count - 1;
  for (; at > 0 && precedes(candidate, heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
  heap[at] = candidate;
}

static lt_candidate pop_candidate(lt_grammar *grammar) {
  lt_candidate *heap = grammar->candidates.items;
  const size_t count = --grammar->candidates.count;
  const lt_candidate best = heap[0], moved = heap[count];
  size_t at = 0;
  for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
    child += child + 1 < count && precedes(heap[child + 1], heap[child]);
    if (!precedes(heap[child], moved)) break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
  return best;
}

static void reach(lt_grammar *grammar, lt_visit visit) {
  lt_node *node = lt_node_of(grammar, visit.expression);
  if (node->shortest == LT_NEVER) return;
  if (node->visit < grammar->visits.count &&
      grammar->visits.items[node->visit].expression == visit.expression) {
    if (grammar->visits.items[node->visit].distance <= visit.distance) return;
    grammar->visits.items[node->visit] = visit;
  } else {
    node->visit = (uint32_t)grammar->visits.count;
    if (!lt_grammar_ok(grammar, LT_PUSH(grammar->visits, visit, &grammar->context))) return;
  }
  push_candidate(grammar, (lt_candidate){visit.distance + node->shortest, visit.distance, node->visit});
}

/* No visited node has a shorter match than the rest of `total`, and those on the path have just that. */
static void record(lt_grammar *grammar, uint32_t goal, int64_t total) {
  for (size_t i = 0; i < grammar->visits.count; i++) {
    const lt_visit visit = grammar->visits.items[i];
    lt_node *node = lt_node_of(grammar, visit.expression);
    node->shortest = (int32_t)(total >= LT_NEVER ? LT_NEVER : lt_max(node->shortest, total - visit.distance));
    node->measured |= total >= LT_NEVER;
  }
  for (uint32_t at = goal; at > 0; at = grammar->visits.items[at].parent)
    lt_node_of(grammar, grammar->visits.items[at].expression)->measured = true;
}

/* A* through the derivatives, guided by their lower bounds, to the nearest one whose length is known. */
static void search(lt_grammar *grammar, lt_expression start) {
  grammar->visits.count = grammar->candidates.count = 0;
  reach(grammar, (lt_visit){.expression = start});
  while (grammar->candidates.count > 0 && grammar->status == LT_OK) {
    const lt_candidate best = pop_candidate(grammar);
    const lt_visit visit = grammar->visits.items[best.visit];
    if (visit.distance < best.distance) continue;
    if (lt_node_of(grammar, visit.expression)->measured) {
      record(grammar, best.visit, best.estimate);
      return;
    }
    for (lt_branches branches = {0}; lt_next_branch(grammar, visit.expression, &branches);)
      reach(grammar, (lt_visit){branches.derivative, best.visit, visit.distance + 1});
  }
  if (grammar->status == LT_OK) record(grammar, 0, LT_NEVER);
}

int32_t lt_measure(lt_grammar *grammar, lt_expression expression) {
  const lt_node node = *lt_node_of(grammar, expression);
  if (node.measured) return node.shortest;
  if (node.kind == LT_BOTH || node.kind == LT_EXCEPT) {
    search(grammar, expression);
  } else {
    for (uint32_t i = 0; i < (node.kind == LT_REPEAT ? 1 : node.count); i++)
      lt_measure(grammar, lt_operand(grammar, expression, i));
    if (grammar->status == LT_OK) lt_update_shortest(grammar, expression);
  }
  if (grammar->status != LT_OK) return LT_NEVER;
  lt_node_of(grammar, expression)->measured = true;
  return lt_node_of(grammar, expression)->shortest;
}

bool lt_settle_rules(lt_grammar *grammar) {
  bool changed = false;
  for (lt_expression expression = 0; expression < grammar->nodes.count; expression++)
    if (!lt_node_of(grammar, expression)->regular) changed |= lt_update_shortest(grammar, expression);
  return !changed;
}
