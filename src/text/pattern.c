#include "text/pattern.h"
#include "os/text.h"

#include "base/sizes.h"
#include "text/unicode.h"
#include "text/utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* A match may backtrack over the whole text several times, but not exponentially. */
enum { BASE_MATCH_LIMIT = 1000000, MATCH_LIMIT_PER_BYTE = 16 };

struct lt_regex {
  pcre2_code *code;
  pcre2_match_data *data;
  pcre2_match_context *limits;
  bool native; /* compiled by the JIT, which some hosts forbid */
};

static void *allocate(size_t bytes, void *heap) {
  lt_error ignored;
  return lt_allocate(heap, bytes, 1, &ignored);
}

static void release(void *block, void *heap) {
  (void)heap;
  lt_free(block);
}

static lt_status regex_failure(const lt_pattern *pattern, int code, lt_text_context *context) {
  if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
    return lt_fail(&context->error, LT_NO_MEMORY, "out of memory in a regular expression");
  PCRE2_UCHAR cause[128];
  pcre2_get_error_message(code, cause, sizeof cause);
  lt_piece source = lt_text_piece(&pattern->source);
  int shown = (int)lt_utf8_valid_prefix(source.bytes, (size_t)lt_min((int64_t)source.length, 60));
  return lt_fail(&context->error, LT_INVALID, "the regular expression '%.*s' fails: %s", shown, source.bytes,
                 cause);
}

static lt_status compile_regex(lt_pattern *pattern, lt_piece source, lt_text_context *context) {
  lt_regex *regex = pattern->regex = lt_allocate_zeroed(context->heap, 1, sizeof *regex, &context->error);
  if (!regex) return LT_NO_MEMORY;
  int code = PCRE2_ERROR_NOMEMORY;
  PCRE2_SIZE offset = 0;
  uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  pcre2_general_context *memory = pcre2_general_context_create(allocate, release, context->heap);
  pcre2_compile_context *settings = memory ? pcre2_compile_context_create(memory) : NULL;
  if (settings) regex->data = pcre2_match_data_create(1, memory);
  if (regex->data) regex->limits = pcre2_match_context_create(memory);
  if (regex->limits)
    regex->code = pcre2_compile(source.bytes, source.length, options, &code, &offset, settings);
  pcre2_compile_context_free(settings);
  pcre2_general_context_free(memory);
  if (!regex->code) return regex_failure(pattern, code, context);
  regex->native = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
  return LT_OK;
}

lt_status lt_pattern_compile(lt_pattern *pattern, lt_pattern_kind kind, lt_piece source,
                             lt_text_context *context) {
  pattern->kind = kind;
  LT_TRY(lt_text_append(&pattern->source, source, context));
  return kind == LT_PATTERN_REGEX ? compile_regex(pattern, source, context) : LT_OK;
}

void lt_pattern_release(lt_pattern *pattern) {
  lt_text_clear(&pattern->source, 0);
  if (!pattern->regex) return;
  pcre2_code_free(pattern->regex->code);
  pcre2_match_data_free(pattern->regex->data);
  pcre2_match_context_free(pattern->regex->limits);
  lt_free(pattern->regex);
}

/* The interpreter takes over when the JIT's small stack fills, since its own lies on the heap. */
static int run_regex(const lt_regex *regex, lt_piece piece, size_t from) {
  int64_t limit = BASE_MATCH_LIMIT + MATCH_LIMIT_PER_BYTE * (int64_t)(piece.length - from);
  pcre2_set_match_limit(regex->limits, (uint32_t)lt_min(limit, UINT32_MAX));
  if (regex->native) {
    int code = pcre2_jit_match(regex->code, piece.bytes, piece.length, from, 0, regex->data, regex->limits);
    if (code != PCRE2_ERROR_JIT_STACKLIMIT && code != PCRE2_ERROR_JIT_BADOPTION) return code;
  }
  return pcre2_match(regex->code, piece.bytes, piece.length, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                     regex->data, regex->limits);
}

static lt_status next_regex(const lt_pattern *pattern, lt_piece piece, lt_match *match,
                            lt_text_context *context) {
  const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(pattern->regex->data);
  int code = run_regex(pattern->regex, piece, match->end);
  if (code >= 0 && match->found && bounds[1] == match->end) {
    size_t from = match->end;
    code = from < piece.length ? run_regex(pattern->regex, piece, from + lt_utf8_width(piece.bytes[from]))
                               : PCRE2_ERROR_NOMATCH;
  }
  if (code < 0 && code != PCRE2_ERROR_NOMATCH) return regex_failure(pattern, code, context);
  bool in_order = code >= 0 && bounds[0] >= match->end && bounds[0] <= bounds[1]; /* \K can undo that */
  *match = in_order ? (lt_match){true, bounds[0], bounds[1]} : (lt_match){0};
  return LT_OK;
}

static lt_match next_string(lt_piece wanted, lt_piece piece, size_t from) {
  const uint8_t *found =
      lt_os_find_bytes(piece.bytes + from, piece.length - from, wanted.bytes, wanted.length);
  if (!found || wanted.length == 0) return (lt_match){0};
  size_t start = (size_t)(found - piece.bytes);
  return (lt_match){true, start, start + wanted.length};
}

static lt_match next_character(bool (*wanted)(int32_t), lt_piece piece, size_t from) {
  for (size_t end = 0; from < piece.length; from = end) {
    end = from + lt_utf8_width(piece.bytes[from]);
    bool letter = piece.bytes[from] >= 'a' && piece.bytes[from] <= 'z';
    if (!letter && wanted(lt_utf8_decode(piece.bytes + from))) return (lt_match){true, from, end};
  }
  return (lt_match){0};
}

lt_status lt_pattern_next(const lt_pattern *pattern, lt_piece piece, lt_match *match,
                          lt_text_context *context) {
  switch (pattern->kind) {
  case LT_PATTERN_REGEX: return next_regex(pattern, piece, match, context);
  case LT_PATTERN_STRING: *match = next_string(lt_text_piece(&pattern->source), piece, match->end); break;
  case LT_PATTERN_WHITESPACE: *match = next_character(lt_is_whitespace, piece, match->end); break;
  case LT_PATTERN_PUNCTUATION: *match = next_character(lt_is_punctuation, piece, match->end); break;
  }
  return LT_OK;
}
