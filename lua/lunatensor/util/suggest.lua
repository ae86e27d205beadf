--- "Did you mean" for a name that is unknown: a misspelling of a known one, or another library's name for it.

local tables = require("lunatensor.util.tables")

-- What PyTorch, transformers, TRL, OpenAI and llama.cpp call things, and our names for them, the likeliest first.
local OTHER_NAMES = {
  collate_fn = { "collate" },
  compute_loss_func = { "loss" },
  data_collator = { "collate" },
  dtype = { "precision" },
  eps = { "epsilon", "adam_epsilon" },
  eval_dataset = { "eval" },
  load_in_4bit = { "precision" },
  load_in_8bit = { "precision" },
  lr = { "learning_rate" },
  lr_scheduler_type = { "schedule" },
  max_completion_tokens = { "max_new_tokens" },
  max_seq_length = { "max_length" },
  max_tokens = { "max_new_tokens" },
  n = { "num_return_sequences" },
  n_predict = { "max_new_tokens" },
  num_epochs = { "epochs" },
  num_train_epochs = { "epochs" },
  per_device_eval_batch_size = { "eval_batch_size", "batch_size" },
  per_device_train_batch_size = { "batch_size" },
  quantization_config = { "precision" },
  response_format = { "schema" },
  stop = { "stop_strings" },
  torch_dtype = { "precision" },
  train_dataset = { "train" },
}

-- A letter that one name merely adds to the other counts as this much of an edit.
local ADDED_LETTER = 0.25
-- The edits that may separate two names, for each letter of the shorter one.
local EDITS_A_LETTER = 0.4

--- Levenshtein's distance, in which swapping two neighbours is one edit too.
local function edit_distance(a, b)
  local above, before = {}, nil
  for j = 0, #b do
    above[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      if before and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], before[j - 2] + 1)
      end
    end
    above, before = row, above
  end
  return above[#b]
end

local function nearest(text, names)
  local found, least = nil, math.huge
  for _, name in ipairs(names) do
    local distance = edit_distance(text:lower(), name:lower()) - (1 - ADDED_LETTER) * math.abs(#text - #name)
    if distance < least and distance <= EDITS_A_LETTER * math.min(#text, #name) then
      found, least = name, distance
    end
  end
  return found
end

local function our_name(text, names)
  for _, name in ipairs(OTHER_NAMES[text] or {}) do
    if tables.find(names, name) then return name end
  end
end

--- " (did you mean 'name'?)" for the end of a message, or "" if no name is near.
---@param given any
---@param names string[]
---@return string
return function(given, names)
  local text = tostring(given):sub(1, 200)
  local name = our_name(text, names) or nearest(text, names)
  return name and (" (did you mean '%s'?)"):format(name) or ""
end
