--- `output_hidden_states` and `output_attentions`: lists of what each layer gave, as transformers returns them.

local attention = require("lunatensor.tensor.ops.attention")
local check = require("lunatensor.util.check")
local decompositions = require("lunatensor.tensor.ops.decompositions")
local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

--- What one stack of layers has recorded. A list is there only if the caller asked for it.
---@class lt.LayerOutputs
---@field hidden_states? lt.Tensor[] each layer's input, and then the stack's output
---@field attentions? lt.Tensor[] [batch, heads, queries, keys]
---@field cross_attentions? lt.Tensor[]

local layer_outputs = {}

local DECODER = "decoder_"

local function is_asked(given)
  return given.output_hidden_states or given.output_attentions
end

--- Calls `forward(given)`, and adds to its outputs the lists that `given` asks for.
---@param given table
---@param forward fun(given: table): table
---@return table
function layer_outputs.around(given, forward)
  if not is_asked(given) then return forward(given) end
  for _, name in ipairs({ "output_hidden_states", "output_attentions" }) do
    if given[name] then check.argument("model", name, given[name], check.boolean) end
  end
  local by_stack = {}
  local outputs = forward(tables.merge(given, { layer_outputs = by_stack }))
  for prefix, lists in pairs(by_stack) do
    local name = prefix == "" and by_stack[DECODER] and "encoder_" or prefix
    outputs[name .. "hidden_states"], outputs[name .. "attentions"] = lists.hidden_states, lists.attentions
    if prefix == DECODER then outputs.cross_attentions = lists.cross_attentions end
  end
  return outputs
end

--- The lists of a stack that is about to run, or nil if none was asked for.
---@param given table
---@param prefix string that of the stack's inputs
---@return lt.LayerOutputs?
function layer_outputs.begin(given, prefix)
  if not is_asked(given) then return nil end
  if not given.layer_outputs then
    errors.raise(
      "model: only a whole model takes output_hidden_states or output_attentions: use a hook on a part of one"
    )
  end
  if given.cache and (given.output_attentions or prefix == DECODER) then
    local name = given.output_attentions and "output_attentions" or "an encoder-decoder's output_hidden_states"
    errors.raise("model: %s cannot go with a cache: pass the whole text", name)
  end
  given.layer_outputs[prefix] = {
    hidden_states = given.output_hidden_states and {} or nil,
    attentions = given.output_attentions and {} or nil,
    cross_attentions = given.output_attentions and {} or nil,
  }
  return given.layer_outputs[prefix]
end

--- Notes a layer's input, and returns it.
---@param context lt.Context
---@param x lt.Tensor
---@return lt.Tensor x
function layer_outputs.note(context, x)
  local list = context.outputs and context.outputs.hidden_states
  if list then list[#list + 1] = x end
  return x
end

--- Ends each list of hidden states with its stack's output, which comes after any final norm.
---@param given table
---@param outputs table the backbone's
---@return table outputs
function layer_outputs.finish(given, outputs)
  for prefix, lists in pairs(given.output_hidden_states and given.layer_outputs or {}) do
    local is_encoder = prefix == "" and given.layer_outputs[DECODER]
    table.insert(lists.hidden_states, is_encoder and outputs.encoder_last_hidden_state or outputs.last_hidden_state)
  end
  return outputs
end

--- `lt.attention`. If the list of weights is wanted, the result is computed from them, so that they have gradients.
---@param list? lt.Tensor[] gets the weights
---@param q lt.Tensor
---@param k lt.Tensor
---@param v lt.Tensor
---@param options lt.AttentionOptions
---@return lt.Tensor
function layer_outputs.attention(list, q, k, v, options)
  if not list then return attention.attention(q, k, v, options) end
  local attributes, mask, bias, segments, key = attention.operands(q, k, v, options)
  list[#list + 1] = decompositions.attention_weights(attributes, q, k, mask, bias, segments, key)
  -- Laid out as the fused op's result is, so that merging the heads is a view.
  return decompositions.weigh_values(list[#list], v):clone():transpose(2, 3)
end

return layer_outputs
