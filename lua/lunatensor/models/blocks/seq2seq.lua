--- What all encoder-decoders share: which inputs go to which half, and the decoder's inputs that follow from labels.

local IGNORED = require("lunatensor.tensor.ignored_label")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")
local join = require("lunatensor.tensor.ops.join")
local tables = require("lunatensor.util.tables")

local seq2seq = {}

--- Whether the inputs have tokens for the decoder.
---@param given table
---@return any
function seq2seq.has_target(given)
  return given.decoder_input_ids or given.decoder_inputs_embeds
end

--- A `prepare` that gives the decoder that input one step late, unless it has its own.
---@param name string
---@return fun(given: table, config: lt.Config): table
function seq2seq.decoder_reads(name)
  return function(given, config)
    if seq2seq.has_target(given) then return given end
    if not given[name] then
      errors.raise("model: the decoder needs decoder_input_ids, or %s to make them from", name)
    end
    local ids = assert(inputs.tensor(given, name, { "batch", "length" }, "integers")):to("int64")
    local first = create.full({ ids:axis(1), 1 }, config.decoder_start_token_id, "int64")
    local late = join.cat({ first, ids:slice(2, 1, ids:axis(2) - 1) }, 2)
    return tables.merge(given, { decoder_input_ids = late:masked_fill(late:eq(IGNORED), config.pad_token_id) })
  end
end

--- A backbone's outputs. The encoder runs unless a cache has its output already, and no input is given for it.
---@param given table
---@param words lt.Embedding the decoder's
---@param encode fun(given: table): lt.Tensor
---@param decode fun(x: lt.Tensor, context: lt.Context): lt.Tensor
---@return table
function seq2seq.run(given, words, encode, decode)
  local x, context = inputs.embed(given, words, { causal = true, prefix = "decoder_" })
  local has_source = given.input_ids or given.inputs_embeds or given.input_features
  local source = (has_source or not context.cache) and encode(tables.merge(given, { cache = false })) or nil
  local source_length = source and source:axis(2) or given.attention_mask and context.cache:source_length()
  context.source, context.source_mask = source, inputs.mask(given, "attention_mask", context.batch, source_length)
  return { last_hidden_state = decode(x, context), encoder_last_hidden_state = not context.cache and source or nil }
end

return seq2seq
