/* Growing arrays. */
#ifndef LT_TEXT_LIST_H
#define LT_TEXT_LIST_H

#include "base/heap.h"

#include <stdbool.h>

/* Where memory comes from, and where messages go. */
typedef struct {
  lt_heap *heap;
  lt_error error;
} lt_text_context;

/* A zeroed list is empty. */
#define LT_LIST(type)                                                                                        \
  struct {                                                                                                   \
    type *items;                                                                                             \
    size_t count, capacity;                                                                                  \
  }

/* Makes room for `wanted` items in all, and gives a status. No list outgrows a 31-bit index. */
#define LT_RESERVE(list, wanted, context)                                                                    \
  ((wanted) <= (list).capacity                                                                               \
       ? LT_OK                                                                                               \
       : lt_list_grow(&(list).items, &(list).capacity, (wanted), sizeof *(list).items, (context)))

/* Appends an item, and gives a status. */
#define LT_PUSH(list, item, context)                                                                         \
  (LT_RESERVE(list, (list).count + 1, context) == LT_OK ? ((list).items[(list).count++] = (item), LT_OK)     \
                                                        : LT_NO_MEMORY)

/* Empties the list, and frees it if it has room for more than `kept` items. */
#define LT_CLEAR(list, kept) ((list).count = 0, lt_list_trim(&(list).items, &(list).capacity, (kept)))

/* `items` is the address of the list's pointer. */
lt_status lt_list_grow(void *items, size_t *capacity, size_t wanted, size_t size, lt_text_context *context);
void lt_list_trim(void *items, size_t *capacity, size_t kept);

#endif
