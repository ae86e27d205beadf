#include "text/grammar/vocabulary.h"

#include "base/sizes.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

/* What one call of lt_vocabulary_build takes on, and the size of group below which insertion beats counting.
 */
enum { IDS_A_SLICE = 2048, SORTED_A_SLICE = 32768, SMALL_GROUP = 24 };

enum { MAX_TRIE_NODES = (1 << 24) - 1, PLAIN_MASKS = LT_SHORT_TOKEN + 2 };

lt_piece lt_spelling(const lt_vocabulary *vocabulary, int64_t id, bool opening) {
  const lt_token_list *list =
      opening && vocabulary->openings.ends.count ? &vocabulary->openings : &vocabulary->spellings;
  return id >= 0 && (size_t)id < list->ends.count ? lt_token_list_at(list, (size_t)id) : lt_piece_of("");
}

/* How many characters a plain token has; 0 for any other. */
static size_t plain_length(lt_piece bytes) {
  size_t characters = 0, width = 0;
  for (size_t at = 0; at < bytes.length; at += width, characters++) {
    if (!lt_utf8_check(bytes.bytes + at, bytes.length - at, &width)) return 0;
    if (width == 1 && !lt_is_plain_ascii(bytes.bytes[at])) return 0;
  }
  return characters;
}

static lt_status file_token(lt_vocabulary *self, uint32_t id, lt_piece bytes) {
  for (size_t i = 0; i < bytes.length; i++) lt_byte_set_add(&self->alphabet, bytes.bytes[i]);
  const size_t characters = plain_length(bytes);
  if (characters > 0)
    self->plain[lt_min((int64_t)characters, PLAIN_MASKS - 1) * self->mask_words + id / 32] |= 1U << id % 32;
  if (characters == 0 || characters > LT_SHORT_TOKEN)
    LT_TRY(
        LT_PUSH(self->building.ids[characters ? LT_LONG_PLAIN_TOKENS : LT_OTHER_TOKENS], id, &self->context));
  return LT_PUSH(self->building.ids[LT_ALL_TOKENS], id, &self->context);
}

static lt_status spell(lt_vocabulary *self, lt_tokenizer *tokenizer, uint32_t id, bool hidden, bool opening) {
  lt_piece bytes = lt_piece_of("");
  const lt_status status = hidden ? LT_OK : lt_tokenizer_spell(tokenizer, (int32_t)id, opening, &bytes);
  if (status != LT_OK) return lt_fail(&self->context.error, status, "%s", tokenizer->context.error.message);
  if (bytes.length > LT_LONGEST_TOKEN) bytes.length = 0;
  return lt_token_list_append(opening ? &self->openings : &self->spellings, bytes, &self->context);
}

static lt_status read_tokens(lt_vocabulary *self, lt_tokenizer *tokenizer, const int64_t *spelled,
                             size_t count) {
  const uint32_t first = (uint32_t)self->spellings.ends.count;
  const bool openings_differ = lt_tokenizer_edits_opening(tokenizer);
  for (uint32_t id = first; id < self->size && id < first + IDS_A_SLICE; id++) {
    bool hidden = tokenizer->model.entries.items[id].special;
    for (size_t i = 0; hidden && i < count; i++) hidden = spelled[i] != id;
    LT_TRY(spell(self, tokenizer, id, hidden, false));
    const lt_piece bytes = lt_spelling(self, id, false);
    if (openings_differ) LT_TRY(spell(self, tokenizer, id, bytes.length == 0, true));
    if (bytes.length > 0) LT_TRY(file_token(self, id, bytes));
  }
  return LT_OK;
}

/* Ends the subtrees of the open nodes from that depth down. */
static void close_nodes(lt_vocabulary *self, size_t depth) {
  lt_token_trie *trie = &self->tries[self->building.trie];
  while (self->building.open.count > depth)
    trie->items[self->building.open.items[--self->building.open.count]].skip = (uint32_t)trie->count;
}

static lt_status add_node(lt_vocabulary *self, uint32_t depth, uint8_t byte, uint32_t token) {
  lt_token_trie *trie = &self->tries[self->building.trie];
  if (trie->count == MAX_TRIE_NODES)
    return lt_fail(&self->context.error, LT_INVALID, "the vocabulary is too large for a grammar");
  close_nodes(self, depth);
  LT_TRY(LT_PUSH(self->building.open, (uint32_t)trie->count, &self->context));
  return LT_PUSH(*trie, ((lt_token_node){.byte = byte, .token = token, .depth = depth}), &self->context);
}

/* While a group is sorted, each id has its key above it: 0 if the token ends here, or else its next byte
 * plus 1. */
enum { KEY_SHIFT = 23, ID_BITS = (1 << KEY_SHIFT) - 1, KEYS = 257 };

static void sort_by_key(uint32_t *ids, uint32_t count, uint32_t *scratch) {
  if (count < SMALL_GROUP) {
    for (uint32_t i = 1; i < count; i++) {
      const uint32_t moved = ids[i];
      uint32_t at = i;
      for (; at > 0 && ids[at - 1] > moved; at--) ids[at] = ids[at - 1];
      ids[at] = moved;
    }
    return;
  }
  uint32_t starts[KEYS + 1] = {0};
  for (uint32_t i = 0; i < count; i++) starts[(ids[i] >> KEY_SHIFT) + 1]++;
  for (int key = 1; key < KEYS; key++) starts[key] += starts[key - 1];
  for (uint32_t i = 0; i < count; i++) scratch[starts[ids[i] >> KEY_SHIFT]++] = ids[i];
  memcpy(ids, scratch, count * sizeof *ids);
}

/* One step of a radix sort from the first byte, which meets the trie's nodes in preorder. */
static lt_status split_group(lt_vocabulary *self, lt_token_group group) {
  uint32_t *ids = self->building.ids[self->building.trie].items + group.first, ended = 0;
  for (uint32_t i = 0; i < group.count; i++) {
    const lt_piece bytes = lt_spelling(self, ids[i] &= ID_BITS, false);
    if (bytes.length == group.depth)
      ended++;
    else
      ids[i] |= (bytes.bytes[group.depth] + 1U) << KEY_SHIFT;
  }
  sort_by_key(ids, group.count, self->building.sorted.items);
  for (uint32_t i = 0; group.depth > 0 && i < lt_max(ended, 1); i++) {
    const uint8_t byte = lt_spelling(self, ids[0] & ID_BITS, false).bytes[group.depth - 1];
    LT_TRY(add_node(self, group.depth - 1, byte, ended ? ids[i] : self->size));
  }
  for (uint32_t end = group.count, start = end; end > ended; end = start) {
    while (start > ended && ids[start - 1] >> KEY_SHIFT == ids[end - 1] >> KEY_SHIFT) start--;
    const lt_token_group part = {group.first + start, end - start, group.depth + 1};
    LT_TRY(LT_PUSH(self->building.groups, part, &self->context));
  }
  return LT_OK;
}

static lt_status grow_trie(lt_vocabulary *self) {
  const uint32_t count = (uint32_t)self->building.ids[self->building.trie].count;
  if (self->building.groups.count == 0 && count > 0) {
    LT_TRY(LT_RESERVE(self->building.sorted, count, &self->context));
    LT_TRY(LT_PUSH(self->building.groups, ((lt_token_group){.count = count}), &self->context));
  }
  for (size_t sorted = 0; self->building.groups.count > 0;) {
    if (sorted > SORTED_A_SLICE) return LT_OK;
    const lt_token_group group = self->building.groups.items[--self->building.groups.count];
    LT_TRY(split_group(self, group));
    sorted += group.count + 1;
  }
  close_nodes(self, 0);
  self->building.trie++;
  return LT_OK;
}

static void release_scratch(lt_vocabulary *self) {
  for (int kind = 0; kind < LT_TRIE_COUNT; kind++) LT_CLEAR(self->building.ids[kind], 0);
  LT_CLEAR(self->building.sorted, 0);
  LT_CLEAR(self->building.groups, 0);
  LT_CLEAR(self->building.open, 0);
}

static void finish(lt_vocabulary *self) {
  const lt_token_trie *all = &self->tries[LT_ALL_TOKENS];
  for (int byte = 0; byte < 256; byte++) self->roots[byte] = (uint32_t)all->count;
  lt_byte_set singles = {0};
  for (uint32_t at = 0; at < all->count; at = all->items[at].skip) {
    const lt_token_node node = all->items[at];
    if (self->roots[node.byte] > at) self->roots[node.byte] = at;
    if (node.token != self->size) lt_byte_set_add(&singles, node.byte);
  }
  self->spells_bytewise = memcmp(&singles, &self->alphabet, sizeof singles) == 0;
  for (size_t i = self->mask_words; i < PLAIN_MASKS * self->mask_words; i++)
    self->plain[i] |= self->plain[i - self->mask_words];
  release_scratch(self);
}

lt_status lt_vocabulary_build(lt_vocabulary *vocabulary, lt_tokenizer *tokenizer, const int64_t *spelled,
                              size_t spelled_count, bool *done) {
  lt_vocabulary *self = vocabulary;
  *done = false;
  if (!self->plain) {
    self->size = (uint32_t)tokenizer->model.entries.count;
    self->mask_words = self->size / 32 + 1;
    self->plain = lt_allocate_zeroed(self->context.heap, PLAIN_MASKS * self->mask_words, sizeof *self->plain,
                                     &self->context.error);
    if (!self->plain) return LT_NO_MEMORY;
  }
  if (self->spellings.ends.count < self->size) return read_tokens(self, tokenizer, spelled, spelled_count);
  if (self->building.trie < LT_TRIE_COUNT) return grow_trie(self);
  finish(self);
  *done = true;
  return LT_OK;
}

static void release_list(lt_token_list *list) {
  LT_CLEAR(list->text.bytes, 0);
  LT_CLEAR(list->ends, 0);
}

void lt_vocabulary_release(lt_vocabulary *vocabulary) {
  release_scratch(vocabulary);
  release_list(&vocabulary->spellings);
  release_list(&vocabulary->openings);
  for (int kind = 0; kind < LT_TRIE_COUNT; kind++) LT_CLEAR(vocabulary->tries[kind], 0);
  lt_free(vocabulary->plain);
  *vocabulary = (lt_vocabulary){0};
}

int32_t lt_vocabulary_child(const lt_vocabulary *vocabulary, int32_t parent, uint8_t byte, bool *is_token) {
  const lt_token_trie *all = &vocabulary->tries[LT_ALL_TOKENS];
  const size_t end = parent == LT_NONE ? all->count : all->items[parent].skip;
  int32_t found = LT_NONE;
  size_t at = parent == LT_NONE ? vocabulary->roots[byte] : (size_t)parent + 1;
  for (; at < end && all->items[at].byte <= byte; at = all->items[at].skip)
    if (all->items[at].byte == byte) found = (int32_t)at;
  *is_token = found != LT_NONE && all->items[found].token != vocabulary->size;
  return found;
}
