--- The options of one generation: the caller's, over the checkpoint's, over the defaults.

local History = require("lunatensor.generation.history")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

---@class lt.GenerateOptions
---@field max_new_tokens? integer the most new tokens; 256 by default
---@field max_length? integer the most tokens with the prompt; `max_new_tokens` wins
---@field min_new_tokens? integer no end token comes before that many new tokens
---@field min_length? integer the same with the prompt; `min_new_tokens` wins
---@field eos_token_id? integer|integer[] the end tokens; by default the checkpoint's
---@field stop_strings? string|string[] the reply ends before the first of these
---@field do_sample? boolean sample, in place of taking the likeliest token
---@field temperature? number divides the logits; 0 is greedy
---@field top_k? integer sample from that many likeliest tokens; 0 is all
---@field top_p? number sample from the likeliest tokens that have that share of the probability
---@field min_p? number sample from tokens that are at least that likely, as a share of the likeliest
---@field seed? integer for sampling
---@field repetition_penalty? number above 1, lowers the logits of tokens that the prompt or the reply has
---@field presence_penalty? number is subtracted from the logit of each token that the reply has
---@field frequency_penalty? number is subtracted once for each time that the reply has the token
---@field logit_bias? table<integer, number> is added to the logits, by token id
---@field no_repeat_ngram_size? integer no run of that many tokens comes twice
---@field suppress_tokens? integer[] ids that never come
---@field begin_suppress_tokens? integer[] ids that don't come first
---@field bad_words_ids? integer[][] runs of ids that never come
---@field forced_bos_token_id? integer the first new token, after a prompt of one token such as a decoder's start
---@field forced_eos_token_id? integer|integer[] the last token, if the reply reaches its limit
---@field prefix_allowed_tokens_fn? fun(row: integer, ids: integer[], generated: integer[]): integer[]? the ids that may come next
---@field logits_processor? (fun(ids: integer[], logits: lt.Tensor): lt.Tensor)[] each changes the next token's logits
---@field num_beams? integer above 1, beam search
---@field length_penalty? number a beam's score is its total over its length to this power
---@field early_stopping? boolean|"never" when beam search ends
---@field num_return_sequences? integer how many samples or beams `generate` gives for each prompt
---@field prompt_lookup_num_tokens? integer guess up to that many tokens from earlier text, and check them in one step
---@field choices? string[] the reply is one of these
---@field schema? table|string|boolean a JSON Schema, or its text, under which the reply is valid; see `reply.value`
---@field regex? string a regular expression that the whole reply matches
---@field grammar? string a grammar in GBNF that the reply follows
---@field tool_choice? "auto"|"none"|"required"|table whether to call a tool; `{ name = ... }` names the one to call
---@field parallel_tool_calls? boolean false allows one call at most
---@field separate_thinking? boolean leave the thinking out of the text; the five options above do so too
---@field adapter? string|false the name of a LoRA adapter, or false for none; by default the chat's or the active one
---@field continue_final_message? boolean go on with the last message, in place of starting a new one
---@field logprobs? boolean fill in `reply.logprobs`
---@field skip_special_tokens? boolean leave special tokens out of the text; true by default
---@field batch_size? integer how many prompts of a list are continued together; 16 by default

--- With the defaults filled in, and lists in place of single items.
---@class lt.Generation: lt.GenerateOptions
---@field caller string
---@field pinned lt.Adapter|false the adapter that the reply has from start to end
---@field forced_eos_token_id? integer[]
---@field eos_token_id integer[]
---@field stop_strings string[]
---@field suppress_tokens integer[]
---@field continue_final_message boolean

local options = {}

options.DEFAULT_NEW_TOKENS = 256

--- One item or a list of them, always given as a list.
local function one_or_list(kind)
  local list = check.list_of(kind)
  return {
    expected = kind.expected .. ", or a list of those",
    accept = function(value)
      return list.accept(type(value) == "table" and value or { value })
    end,
  }
end

local function not_empty(kind, expected)
  return {
    expected = expected,
    accept = function(value)
      value = kind.accept(value)
      return value and #value > 0 and value or nil
    end,
  }
end

local TEXT = not_empty(check.string, "a string that is not empty")

--- The name of an adapter, or false for none.
options.ADAPTER = check.either(
  check.string,
  check.kind("false", function(value)
    return value == false
  end)
)

local function token_id(vocabulary)
  return {
    expected = "a token id from 0 to " .. vocabulary - 1,
    accept = function(value)
      return check.count.accept(value) and value < vocabulary and check.to_integer(value) or nil
    end,
  }
end

local function biases(vocabulary)
  local id = token_id(vocabulary)
  return check.kind("a table of numbers by token id, from 0 to " .. vocabulary - 1, function(value)
    for key, bias in pairs(type(value) == "table" and value or {}) do
      if not (id.accept(key) and (check.finite.accept(bias) or bias == -math.huge)) then return false end
    end
    return type(value) == "table"
  end)
end

--- Those that generation_config.json may set too.
local function stored_schema(vocabulary)
  local id = token_id(vocabulary)
  return {
    max_new_tokens = check.count,
    max_length = check.positive_integer,
    min_new_tokens = check.count,
    min_length = check.count,
    eos_token_id = one_or_list(id),
    stop_strings = one_or_list(TEXT),
    do_sample = check.boolean,
    temperature = check.non_negative,
    top_k = check.count,
    top_p = check.fraction,
    min_p = check.fraction,
    repetition_penalty = check.positive,
    no_repeat_ngram_size = check.count,
    suppress_tokens = check.list_of(id),
    bad_words_ids = check.list_of(not_empty(check.list_of(id), "a list of one or more ids below " .. vocabulary)),
    num_beams = check.positive_integer,
    begin_suppress_tokens = check.list_of(id),
    forced_bos_token_id = id,
    forced_eos_token_id = one_or_list(id),
    num_return_sequences = check.positive_integer,
    prompt_lookup_num_tokens = check.count,
    length_penalty = check.finite,
    early_stopping = check.either(check.boolean, check.one_of({ "never" })),
  }
end

local BY_CALL = {
  seed = check.integer,
  adapter = options.ADAPTER,
  presence_penalty = check.finite,
  frequency_penalty = check.finite,
  logits_processor = check.list_of(check.callable),
  continue_final_message = check.boolean,
  prefix_allowed_tokens_fn = check.callable,
  choices = not_empty(check.list_of(TEXT), "a list of one or more strings, none of them empty"),
  schema = check.either(check.table, check.either(check.string, check.boolean)),
  regex = check.string,
  grammar = check.string,
  tool_choice = check.either(check.one_of({ "auto", "none", "required" }), check.table),
  parallel_tool_calls = check.boolean,
  separate_thinking = check.boolean,
  logprobs = check.boolean,
  skip_special_tokens = check.boolean,
  batch_size = check.positive_integer,
}

local DEFAULTS = {
  eos_token_id = {},
  stop_strings = {},
  do_sample = false,
  temperature = 1,
  top_k = 0,
  top_p = 1,
  min_p = 0,
  repetition_penalty = 1,
  no_repeat_ngram_size = 0,
  presence_penalty = 0,
  frequency_penalty = 0,
  suppress_tokens = {},
  begin_suppress_tokens = {},
  logits_processor = {},
  num_return_sequences = 1,
  prompt_lookup_num_tokens = 0,
  continue_final_message = false,
  bad_words_ids = {},
  num_beams = 1,
  length_penalty = 1,
  early_stopping = false,
  skip_special_tokens = true,
  batch_size = 16,
}

-- transformers leaves its own defaults out of the file, so a checkpoint that samples and names no top_k means this.
local IMPLIED_TOP_K = 50

-- Older files spell those defaults out. This one is no wish of the checkpoint's, and transformers overrides it too.
local PLACEHOLDER_MAX_LENGTH = 20

-- Settings of transformers that would change the result, each with the value at which it does nothing.
local UNSUPPORTED = {
  constraints = false,
  dola_layers = false,
  encoder_no_repeat_ngram_size = 0,
  encoder_repetition_penalty = 1,
  exponential_decay_length_penalty = false,
  force_words_ids = false,
  forced_decoder_ids = false,
  guidance_scale = 1,
  max_time = false,
  num_beam_groups = 1,
  penalty_alpha = 0,
  renormalize_logits = false,
  sequence_bias = false,
  token_healing = false,
  watermarking_config = false,
}
local UNSUPPORTED_IN_SAMPLING = { epsilon_cutoff = 0, eta_cutoff = 0, top_h = false, typical_p = 1 }

local function refuse_unsupported(caller, config, names)
  for name, neutral in pairs(names) do
    local value = config[name]
    if value and value ~= neutral and not (type(value) == "table" and next(value) == nil) then
      local message = "%s: the checkpoint's generation config sets %s, which is not supported; "
        .. "to go without it, set model.generation_config.%s to nil"
      errors.raise(message, caller, name, name)
    end
  end
end

local function of_checkpoint(caller, config, schema)
  refuse_unsupported(caller, config, UNSUPPORTED)
  -- Small models often keep their family's end id, which is outside their vocabulary and so never comes.
  schema = tables.merge(schema, { eos_token_id = one_or_list(check.count) })
  local stored = { top_k = config.do_sample and IMPLIED_TOP_K or nil }
  for name, kind in pairs(schema) do
    if config[name] ~= nil then
      stored[name] = check.argument(caller, "the checkpoint's " .. name, config[name], kind)
    end
  end
  if stored.max_length == PLACEHOLDER_MAX_LENGTH then stored.max_length = nil end
  return stored
end

--- The generation settings among a config's fields, where checkpoints had them before there was a file of their own.
---@param config lt.Config
---@return table
function options.in_config(config)
  local found = {}
  for name in pairs(tables.merge(stored_schema(config.vocab_size), UNSUPPORTED, UNSUPPORTED_IN_SAMPLING)) do
    found[name] = config[name]
  end
  return found
end

--- Giving a sampling option asks for sampling, and giving beams or choices asks for none.
local function samples(given, chosen)
  if chosen.temperature == 0 then return false end
  if given.do_sample ~= nil then return given.do_sample end
  if given.temperature or given.top_k or given.top_p or given.min_p then return true end
  return chosen.do_sample and not given.choices and (given.num_beams or 1) == 1
end

local NOT_WITH_CHOICES = {
  "bad_words_ids",
  "begin_suppress_tokens",
  "forced_bos_token_id",
  "forced_eos_token_id",
  "frequency_penalty",
  "logit_bias",
  "logits_processor",
  "min_length",
  "min_new_tokens",
  "no_repeat_ngram_size",
  "num_beams",
  "parallel_tool_calls",
  "prefix_allowed_tokens_fn",
  "presence_penalty",
  "prompt_lookup_num_tokens",
  "repetition_penalty",
  "stop_strings",
  "suppress_tokens",
  "tool_choice",
}

-- Each of the first three says what the whole text is, and so where it ends.
local NOT_TOGETHER = { "schema", "regex", "grammar", "choices", "stop_strings", "min_length", "min_new_tokens" }

local function refuse_beside_grammar(caller, given, chosen)
  for i = 1, 3 do
    for _, other in ipairs(given[NOT_TOGETHER[i]] ~= nil and tables.slice(NOT_TOGETHER, i + 1) or {}) do
      if given[other] ~= nil then
        errors.raise("%s: option '%s' cannot go with '%s'", caller, other, NOT_TOGETHER[i])
      end
      chosen[other] = DEFAULTS[other] -- The checkpoint's is meant for free text.
    end
  end
end

local function refuse_conflicts(caller, given, chosen)
  refuse_beside_grammar(caller, given, chosen)
  for _, name in ipairs(given.choices and NOT_WITH_CHOICES or {}) do
    if given[name] then errors.raise("%s: option '%s' cannot go with 'choices'", caller, name) end
  end
  if chosen.do_sample and chosen.num_beams > 1 and not given.choices then
    errors.raise("%s: beam search does not sample: give num_beams = 1 or do_sample = false", caller)
  end
  if not chosen.do_sample and chosen.num_return_sequences > (given.choices and 1 or chosen.num_beams) then
    local message = "%s: num_return_sequences is %d, which needs sampling or as many beams"
    errors.raise(message, caller, chosen.num_return_sequences)
  end
  if (given.prompt_lookup_num_tokens or 0) > 0 and chosen.num_beams > 1 then
    errors.raise("%s: option 'prompt_lookup_num_tokens' cannot go with beam search", caller)
  end
  if (given.min_new_tokens or 0) > (given.max_new_tokens or math.huge) then
    errors.raise(
      "%s: min_new_tokens is %d, above max_new_tokens of %d",
      caller,
      given.min_new_tokens,
      given.max_new_tokens
    )
  end
end

---@param caller string
---@param model lt.Model
---@param given? lt.GenerateOptions
---@return lt.Generation
function options.resolve(caller, model, given)
  local schema = stored_schema(model.config.vocab_size)
  given = check.options(caller, given, tables.merge(schema, BY_CALL, { logit_bias = biases(model.config.vocab_size) }))
  local chosen = tables.merge(DEFAULTS, of_checkpoint(caller, model.generation_config, schema), given)
  chosen.caller, chosen.do_sample = caller, samples(given, chosen)
  -- A started turn reads these later, when the caller may have changed its own tables.
  chosen.logit_bias, chosen.tool_choice = History.copy(given.logit_bias), History.copy(given.tool_choice)
  if given.max_length then chosen.max_new_tokens = given.max_new_tokens end
  if given.min_length then chosen.min_new_tokens = given.min_new_tokens end
  if chosen.do_sample then refuse_unsupported(caller, model.generation_config, UNSUPPORTED_IN_SAMPLING) end
  refuse_conflicts(caller, given, chosen)
  if given.schema ~= nil then
    chosen.schema = require("lunatensor.text.grammar.schema").text(given.schema, caller .. ": the schema")
  end
  return chosen
end

return options
