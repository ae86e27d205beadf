/* What a split or a replacement looks for. */
#ifndef LT_TEXT_PATTERN_H
#define LT_TEXT_PATTERN_H

#include "text/piece.h"

typedef enum {
  LT_PATTERN_STRING,
  LT_PATTERN_REGEX,       /* in PCRE2's syntax */
  LT_PATTERN_WHITESPACE,  /* one character */
  LT_PATTERN_PUNCTUATION, /* one character */
} lt_pattern_kind;

typedef struct lt_regex lt_regex;

typedef struct {
  lt_pattern_kind kind;
  lt_text source;
  lt_regex *regex;
} lt_pattern;

/* Fills a zeroed pattern. Release it even after a failure. */
lt_status lt_pattern_compile(lt_pattern *pattern, lt_pattern_kind kind, lt_piece source,
                             lt_text_context *context);
void lt_pattern_release(lt_pattern *pattern);

/* The state of a search through a piece. It starts zeroed. */
typedef struct {
  bool found;
  size_t start, end;
} lt_match;

/* Finds the next match, in a piece that is not empty. An empty match never touches the match before. */
lt_status lt_pattern_next(const lt_pattern *pattern, lt_piece piece, lt_match *match,
                          lt_text_context *context);

#endif
