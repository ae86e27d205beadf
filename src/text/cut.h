/* Cutting a word into tokens by the model's algorithm, through a cache of recent words. */
#ifndef LT_TEXT_CUT_H
#define LT_TEXT_CUT_H

#include "text/model.h"

/* Cuts a word that is not empty, and leaves its tokens in `cuts`. */
lt_status lt_model_cut(lt_model *model, lt_piece word, lt_text_context *context);

#endif
