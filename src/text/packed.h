/* A vocabulary or a list of merges, as JSON's events end to end. As Lua tables they would take as long to
   make as the rest of the tokenizer. An event is a tag, then for a string a uint32_t length and the bytes,
   and for a number a double. */
#ifndef LT_TEXT_PACKED_H
#define LT_TEXT_PACKED_H

#include "text/model.h"

enum {
  LT_PACKED_OBJECT = '{',
  LT_PACKED_ARRAY = '[',
  LT_PACKED_END = ']',
  LT_PACKED_STRING = 's', /* a key too */
  LT_PACKED_NUMBER = 'n',
  LT_PACKED_OTHER = '?',
};

/* Each adds up to `count` entries and takes them off the front of `*rest`, which starts after the opening
   tag. `*rest` is empty once the last is added. */
typedef lt_status lt_loader(lt_model *model, lt_piece *rest, size_t count, lt_text_context *context);

lt_loader lt_load_ids;    /* "token": id */
lt_loader lt_load_scores; /* ["token", score] */
lt_loader lt_load_merges; /* "left right" or ["left", "right"] */

#endif
