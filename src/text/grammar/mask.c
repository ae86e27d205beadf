/* Masks. Walking the whole trie takes about a millisecond, and two things usually avoid it: where the grammar
   is strict most subtrees are skipped, and where it takes any text the plain tokens come from a ready mask.
 */
#include "text/grammar/matcher.h"

#include "base/sizes.h"

/* A walk through more nodes than this is worth a place among the kept masks. */
enum { COSTLY_WALK = 1024 };

/* The proof about plain tokens gives up beyond this many states, when a walk would be as quick. */
enum { MAX_PLAIN_STATES = 512 };

typedef struct {
  lt_matcher *matcher;
  lt_mask *mask;
  int32_t room;
  size_t visited;
} masking;

/* Also narrows the range of rooms for which the mask holds. */
static inline bool can_finish(masking *self, lt_state state) {
  int32_t tokens = self->matcher->states.items[state].tokens;
  if (tokens > self->room) tokens = lt_matcher_tokens_needed(self->matcher, state, self->room);
  if (tokens <= self->room) {
    if (tokens > self->mask->least_room) self->mask->least_room = tokens;
    return true;
  }
  if (tokens <= self->mask->most_room) self->mask->most_room = tokens - 1;
  return false;
}

static void walk(masking *self, lt_trie_kind kind, lt_state start) {
  lt_matcher *matcher = self->matcher;
  const lt_token_trie trie = matcher->vocabulary->tries[kind];
  uint32_t *words = self->mask->words;
  lt_state path[LT_LONGEST_TOKEN + 1], approved = 0;
  path[0] = start;
  size_t visited = 0;
  for (size_t at = 0; at < trie.count; visited++) {
    const lt_token_node node = trie.items[at];
    const lt_state next = lt_matcher_step(matcher, path[node.depth], node.byte);
    if (!next) {
      at = node.skip;
      continue;
    }
    path[node.depth + 1] = next;
    at++;
    if (next != approved && !can_finish(self, next)) continue;
    approved = next;
    words[node.token / 32] |= 1U << node.token % 32;
  }
  self->visited += visited;
}

/* A text's first token is spelled differently from those in the tries, so each is tried by itself. */
static void try_openings(masking *self, lt_state start) {
  const lt_vocabulary *vocabulary = self->matcher->vocabulary;
  for (uint32_t id = 0; id < vocabulary->size; id++) {
    const lt_piece bytes = lt_spelling(vocabulary, id, true);
    if (bytes.length == 0 && lt_spelling(vocabulary, id, false).length == 0) continue;
    const lt_state next = lt_matcher_read(self->matcher, start, bytes);
    if (next && can_finish(self, next)) self->mask->words[id / 32] |= 1U << id % 32;
  }
  self->visited += vocabulary->size;
}

/* A breadth-first search of the automaton, in which a step is one plain character. */
typedef struct {
  masking *masking;
  lt_state queue[MAX_PLAIN_STATES];
  size_t count;
  uint32_t started; /* the clock then: it ticks once a level */
  bool died, lived,
      looped; /* some character was refused; one of this level was not; one led to an earlier level */
  bool fitting, cramped; /* some state leaves room to finish; some state doesn't */
  bool overflowed;
} plain_search;

static bool is_mixed(const plain_search *search) {
  return (search->died && (search->lived || search->looped)) || (search->fitting && search->cramped) ||
         search->overflowed;
}

static void arrive(plain_search *search, lt_state state) {
  lt_matcher *matcher = search->masking->matcher;
  search->lived = true;
  const uint32_t seen = matcher->states.items[state].seen;
  if (seen >= search->started) {
    search->looped |= seen < matcher->clock;
    return;
  }
  matcher->states.items[state].seen = matcher->clock;
  *(can_finish(search->masking, state) ? &search->fitting : &search->cramped) = true;
  search->overflowed |= search->count == MAX_PLAIN_STATES;
  if (!search->overflowed) search->queue[search->count++] = state;
}

/* Tries each byte from `low` to `high`, and after it each way to end a character with `following` more. */
static void try_bytes(plain_search *search, lt_state state, int low, int high, int following) {
  lt_matcher *matcher = search->masking->matcher;
  lt_state last = LT_UNKNOWN_STATE; /* a byte that leads where the one before did has nothing to add */
  for (int byte = low; byte <= high; byte++) {
    if (matcher->transitions.items[state].next[byte] == last && last != LT_UNKNOWN_STATE) continue;
    if (!lt_byte_set_has(&matcher->vocabulary->alphabet, (uint8_t)byte)) continue;
    if (byte < 0x80 && !lt_is_plain_ascii((uint8_t)byte)) continue;
    if (is_mixed(search)) return;
    last = lt_matcher_step(matcher, state, (uint8_t)byte);
    /* Four lead bytes narrow the next one, against overlong forms, surrogates and what lies beyond Unicode.
     */
    const int next_low = byte == 0xe0 ? 0xa0 : byte == 0xf0 ? 0x90 : 0x80;
    const int next_high = byte == 0xed ? 0x9f : byte == 0xf4 ? 0x8f : 0xbf;
    if (!last)
      search->died = true;
    else if (following == 0)
      arrive(search, last);
    else
      try_bytes(search, last, next_low, next_high, following - 1);
    if (next_high - next_low < 0x3f) last = LT_UNKNOWN_STATE;
  }
}

static void try_characters(plain_search *search, lt_state state) {
  try_bytes(search, state, ' ', '~', 0);
  try_bytes(search, state, 0xc2, 0xdf, 1);
  try_bytes(search, state, 0xe0, 0xef, 2);
  try_bytes(search, state, 0xf0, 0xf4, 3);
}

static void restart_clock(lt_matcher *matcher) {
  for (size_t i = 0; i < matcher->states.count; i++) matcher->states.items[i].seen = 0;
  matcher->clock = 0;
}

/* Fills the mask with the allowed plain tokens, if their length alone decides which those are. */
static bool mask_plain_tokens(masking *self, lt_state start) {
  lt_matcher *matcher = self->matcher;
  if (matcher->clock > INT32_MAX) restart_clock(matcher);
  plain_search search = {.masking = self, .queue = {start}, .count = 1, .started = matcher->clock + 1};
  size_t length = 0, done = 0;
  for (; length < LT_SHORT_TOKEN && done < search.count; length++) {
    matcher->clock++;
    search.lived = false;
    for (const size_t end = search.count; done < end; done++) try_characters(&search, search.queue[done]);
    if (is_mixed(&search)) return false;
    if (search.died) break;
  }
  const bool undecided = done < search.count;
  if (!search.died && !undecided) length = LT_SHORT_TOKEN + 1;
  if (search.died && length == 0) return false; /* the grammar is strict, so the walk will be short */
  const size_t words = matcher->vocabulary->mask_words;
  memcpy(self->mask->words, matcher->vocabulary->plain + (search.cramped ? 0 : length) * words,
         words * sizeof(uint32_t));
  if (undecided) walk(self, LT_LONG_PLAIN_TOKENS, start);
  return true;
}

static void fill(masking *self, lt_state start) {
  const lt_vocabulary *vocabulary = self->matcher->vocabulary;
  const bool opening = self->mask->position.opening;
  if (!opening && mask_plain_tokens(self, start)) {
    walk(self, LT_OTHER_TOKENS, start);
  } else {
    memset(self->mask->words, 0, vocabulary->mask_words * sizeof(uint32_t));
    if (opening)
      try_openings(self, start);
    else
      walk(self, LT_ALL_TOKENS, start);
  }
  self->mask->words[vocabulary->size / 32] &= ~(1U << vocabulary->size % 32);
}

static bool holds(const lt_mask *mask, lt_position position, int32_t room) {
  return mask->words && mask->position.expression == position.expression &&
         mask->position.opening == position.opening && room >= mask->least_room && room <= mask->most_room;
}

const uint32_t *lt_matcher_mask(lt_matcher *matcher, lt_position position, int32_t room) {
  const lt_state start = lt_matcher_begin(matcher, position.expression);
  lt_text_context *context = &matcher->grammar.context;
  position.opening &= matcher->vocabulary->openings.ends.count > 0;
  for (int i = 0; i < LT_KEPT_MASKS; i++)
    if (holds(&matcher->kept[i], position, room)) return matcher->kept[i].words;
  uint32_t *words = matcher->fresh.words;
  if (!words)
    words = lt_allocate(context->heap, matcher->vocabulary->mask_words, sizeof *words, &context->error);
  matcher->fresh = (lt_mask){.position = position, .most_room = LT_NEVER, .words = words};
  if (!lt_grammar_ok(&matcher->grammar, words ? LT_OK : LT_NO_MEMORY)) return NULL;
  masking self = {.matcher = matcher, .mask = &matcher->fresh, .room = room};
  fill(&self, start);
  if (matcher->grammar.status != LT_OK) return NULL;
  if (self.visited > COSTLY_WALK) {
    lt_mask *oldest = &matcher->kept[matcher->masks_kept++ % LT_KEPT_MASKS], spare = *oldest;
    *oldest = matcher->fresh;
    matcher->fresh = spare;
  }
  return words;
}
