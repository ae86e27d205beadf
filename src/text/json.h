/* Reading JSON in steps, as YAJL's events. Beyond YAJL, it checks UTF-8 and surrogate escapes, skips a
   byte-order mark, and takes the NaN and Infinity that Python writes. */
#ifndef LT_TEXT_JSON_H
#define LT_TEXT_JSON_H

#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <yajl/yajl_parse.h>

typedef struct {
  yajl_handle parser;
  const uint8_t *text;
  size_t length;
  size_t position; /* after a failure, where it was */
  bool finished;
  double non_finite; /* unless 0, the value that the current null event stands for */
} lt_json_reader;

/* The reader borrows `parser` and `text`. */
void lt_json_start(lt_json_reader *reader, yajl_handle parser, const char *text, size_t length);

/* Reads about that many bytes. A callback that stops the parser writes its reason in `error`. */
lt_status lt_json_advance(lt_json_reader *reader, size_t bytes, lt_error *error);

/* The line of `position`, from 1. */
size_t lt_json_line(const lt_json_reader *reader);

#endif
