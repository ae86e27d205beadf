#include "text/list.h"

#include <string.h>

lt_status lt_list_grow(void *items, size_t *capacity, size_t wanted, size_t size, lt_text_context *context) {
  if (wanted > INT32_MAX) return lt_fail(&context->error, LT_NO_MEMORY, "the text is too long: over 2 GB");
  size_t grown = *capacity < 16 ? 16 : 2 * *capacity;
  if (grown < wanted || grown > INT32_MAX) grown = wanted;
  void *block = NULL;
  memcpy((void *)&block, items, sizeof block);
  block = lt_reallocate(context->heap, block, grown, size, &context->error);
  if (!block) return LT_NO_MEMORY;
  memcpy(items, (void *)&block, sizeof block);
  *capacity = grown;
  return LT_OK;
}

void lt_list_trim(void *items, size_t *capacity, size_t kept) {
  if (*capacity <= kept) return;
  void *block = NULL;
  memcpy((void *)&block, items, sizeof block);
  lt_free(block);
  memset(items, 0, sizeof block);
  *capacity = 0;
}
