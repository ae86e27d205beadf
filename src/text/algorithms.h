/* BPE, Unigram and WordPiece. */
#ifndef LT_TEXT_ALGORITHMS_H
#define LT_TEXT_ALGORITHMS_H

#include "text/model.h"

/* Each of these appends the tokens of a word to `cuts`. */
lt_status lt_bpe_cut(lt_model *model, lt_piece word, lt_text_context *context);
lt_status lt_unigram_cut(lt_model *model, lt_piece word, lt_text_context *context);
lt_status lt_word_piece_cut(lt_model *model, lt_piece word, lt_text_context *context);

/* The length of the word's first part that no merge can join to the rest. */
size_t lt_bpe_independent_part(const lt_model *model, lt_piece word);

/* A lower rank merges sooner. */
lt_status lt_bpe_add_merge(lt_model *model, lt_piece left, lt_piece right, int32_t rank,
                           lt_text_context *context);

#endif
