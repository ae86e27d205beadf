#include "text/json.h"

#include "base/sizes.h"
#include "text/utf8.h"

#include <math.h>
#include <string.h>

typedef struct {
  const char *spelling;
  double value;
} constant;

static bool has_at(const lt_json_reader *reader, size_t at, const char *word) {
  return reader->length - at >= strlen(word) && memcmp(reader->text + at, word, strlen(word)) == 0;
}

void lt_json_start(lt_json_reader *reader, yajl_handle parser, const char *text, size_t length) {
  *reader = (lt_json_reader){.parser = parser, .text = (const uint8_t *)text, .length = length};
  yajl_config(parser, yajl_dont_validate_strings, 1);
  if (has_at(reader, 0, "\xef\xbb\xbf")) reader->position = 3;
}

static const constant *constant_at(const lt_json_reader *reader, size_t at) {
  static const constant constants[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};
  for (size_t i = 0; i < LT_COUNT_OF(constants); i++)
    if (has_at(reader, at, constants[i].spelling)) return &constants[i];
  return NULL;
}

/* Whether an escape from \uD800 to \uDFFF stands there, with one of `digits` after the D. */
static bool surrogate_at(const lt_json_reader *reader, size_t at, const char *digits) {
  if (at + 6 > reader->length || !(has_at(reader, at, "\\ud") || has_at(reader, at, "\\uD"))) return false;
  return reader->text[at + 3] != 0 && strchr(digits, reader->text[at + 3]);
}

/* The length of the escape there, or 0 for half of a surrogate pair. */
static size_t escape_width(const lt_json_reader *reader, size_t at) {
  if (surrogate_at(reader, at, "89abAB")) return surrogate_at(reader, at + 6, "cdefCDEF") ? 8 : 0;
  return surrogate_at(reader, at, "cdefCDEF") ? 0 : 2;
}

/* Moves `*at` from a string's opening quote to its closing one, or to a fault, which it returns. */
static const char *skip_string(const lt_json_reader *reader, size_t *at) {
  size_t width = 0;
  for (++*at; *at < reader->length && reader->text[*at] != '"'; *at += width) {
    if (reader->text[*at] == '\\') {
      width = escape_width(reader, *at);
      if (width == 0) return "a \\u escape is half of a surrogate pair";
    } else if (!lt_utf8_check(reader->text + *at, reader->length - *at, &width)) {
      return "the text is not valid UTF-8";
    }
  }
  if (*at < reader->length) return NULL;
  *at = reader->length;
  return "the text ends too soon, inside a string";
}

/* Finds how far YAJL can read unaided: to a constant, a fault, or the first comma after `bytes`. Stopping
   inside a token would make it read that token again at each step. */
static size_t scan(const lt_json_reader *reader, size_t bytes, const char **fault) {
  for (size_t at = reader->position; at < reader->length; at++) {
    uint8_t byte = reader->text[at];
    if (byte == '"') *fault = skip_string(reader, &at);
    if (*fault) return at;
    if (byte == ',' && at - reader->position >= bytes) return at + 1;
    if ((byte == 'N' || byte == 'I' || byte == '-') && constant_at(reader, at)) return at;
  }
  return reader->length;
}

static lt_status explain(const lt_json_reader *reader, yajl_status status, lt_error *error) {
  if (status == yajl_status_ok) return LT_OK;
  if (status == yajl_status_client_canceled) return LT_INVALID;
  unsigned char *message = yajl_get_error(reader->parser, 0, NULL, 0);
  const char *colon = strstr((char *)message, ": "), *cause = colon ? colon + 2 : (char *)message;
  if (strstr(cause, "premature EOF")) cause = "the text ends too soon";
  lt_fail(error, LT_INVALID, "%.*s", (int)strcspn(cause, ".\n"), cause);
  yajl_free_error(reader->parser, message);
  return LT_INVALID;
}

static lt_status feed(lt_json_reader *reader, size_t end, lt_error *error) {
  yajl_status status = yajl_parse(reader->parser, reader->text + reader->position, end - reader->position);
  size_t reached = reader->position + yajl_get_bytes_consumed(reader->parser);
  if (status == yajl_status_ok)
    reader->position = end;
  else if (reached > reader->position && reached <= end)
    reader->position = reached - 1;
  return explain(reader, status, error);
}

/* The space ends any token before the constant. */
static lt_status feed_constant(lt_json_reader *reader, const constant *found, lt_error *error) {
  reader->non_finite = found->value;
  LT_TRY(explain(reader, yajl_parse(reader->parser, (const uint8_t *)" null", 5), error));
  reader->non_finite = 0;
  reader->position += strlen(found->spelling);
  return LT_OK;
}

lt_status lt_json_advance(lt_json_reader *reader, size_t bytes, lt_error *error) {
  if (has_at(reader, 0, "\xff\xfe") || has_at(reader, 0, "\xfe\xff"))
    return lt_fail(error, LT_INVALID, "the text is UTF-16: save it as UTF-8");
  const char *fault = NULL;
  LT_TRY(feed(reader, scan(reader, bytes, &fault), error));
  if (fault) return lt_fail(error, LT_INVALID, "%s", fault);
  const constant *found = constant_at(reader, reader->position);
  if (found) return feed_constant(reader, found, error);
  reader->finished = reader->position == reader->length;
  return reader->finished ? explain(reader, yajl_complete_parse(reader->parser), error) : LT_OK;
}

size_t lt_json_line(const lt_json_reader *reader) {
  size_t line = 1;
  for (size_t at = 0; at < reader->position; at++) line += reader->text[at] == '\n';
  return line;
}
