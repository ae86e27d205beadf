#include "text/piece.h"

#include <utf8proc.h>

lt_status lt_text_append(lt_text *text, lt_piece piece, lt_text_context *context) {
  if (piece.length == 0) return LT_OK;
  LT_TRY(LT_RESERVE(text->bytes, text->bytes.count + piece.length, context));
  memcpy(text->bytes.items + text->bytes.count, piece.bytes, piece.length);
  text->bytes.count += piece.length;
  if (!piece.origins) return LT_OK;
  LT_TRY(LT_RESERVE(text->origins, text->origins.count + piece.length, context));
  memcpy(text->origins.items + text->origins.count, piece.origins, piece.length * sizeof(lt_span));
  text->origins.count += piece.length;
  return LT_OK;
}

void lt_text_clear(lt_text *text, size_t kept) {
  LT_CLEAR(text->bytes, kept);
  LT_CLEAR(text->origins, kept);
}

lt_editor lt_editor_start(lt_piece input, lt_text *output, lt_text_context *context) {
  output->bytes.count = output->origins.count = 0;
  return (lt_editor){.input = input, .output = output, .context = context};
}

lt_status lt_editor_remove(lt_editor *editor, size_t start, size_t end) {
  if (start > editor->done)
    LT_TRY(
        lt_text_append(editor->output, lt_piece_slice(editor->input, editor->done, start), editor->context));
  editor->done = end;
  editor->changed = true;
  return LT_OK;
}

lt_status lt_editor_replace(lt_editor *editor, size_t start, size_t end, lt_piece content, size_t source) {
  lt_text *output = editor->output;
  LT_TRY(lt_editor_remove(editor, start, end));
  LT_TRY(lt_text_append(output, content, editor->context));
  if (!editor->input.origins) return LT_OK;
  LT_TRY(LT_RESERVE(output->origins, output->bytes.count, editor->context));
  while (output->origins.count < output->bytes.count)
    output->origins.items[output->origins.count++] = editor->input.origins[source];
  return LT_OK;
}

lt_status lt_editor_replace_character(lt_editor *editor, size_t start, size_t end, int32_t character,
                                      size_t source) {
  uint8_t bytes[4];
  lt_piece content = {bytes, (size_t)utf8proc_encode_char(character, bytes), NULL};
  return lt_editor_replace(editor, start, end, content, source);
}

lt_status lt_editor_finish(lt_editor *editor, lt_piece *result) {
  *result = editor->input;
  if (!editor->changed) return LT_OK;
  LT_TRY(lt_editor_remove(editor, editor->input.length, editor->input.length));
  *result = lt_text_piece(editor->output);
  return LT_OK;
}

lt_status lt_token_list_append(lt_token_list *tokens, lt_piece token, lt_text_context *context) {
  LT_TRY(lt_text_append(&tokens->text, token, context));
  return LT_PUSH(tokens->ends, (uint32_t)tokens->text.bytes.count, context);
}
