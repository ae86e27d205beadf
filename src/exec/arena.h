/* Places buffers in an arena by their lifetimes. It runs at each call, so one program fits every shape. */
#ifndef LT_EXEC_ARENA_H
#define LT_EXEC_ARENA_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  size_t bytes, offset;
  int64_t first, last;
  int64_t next; /* the live buffer that lies after it, or -1 */
} lt_slot;

/* Gives an offset to each slot; they come in the order of `first`. Returns the arena's size, and sets `live`
   to the least that any placement could need. */
size_t lt_arena_place(lt_slot *slots, int64_t count, size_t *live);

#endif
