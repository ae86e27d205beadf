--- The layers of the heads that several families share.

local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local tables = require("lunatensor.util.tables")

--- A list of the steps that lead from hidden states to that many logits.
--- Each is a function, or `{ name in the checkpoint, module }`.
---@alias lt.Readout fun(config: lt.Config, logits: integer): table

local readouts = {}

local function first_rate(config, names)
  for _, name in ipairs(names) do
    if config[name] then return config[name] end
  end
  return 0.1
end

--- One linear layer. Given config fields, dropout comes first, at the rate of the first that is set, or else 0.1.
---@param name string
---@param options? { bias?: boolean, dropout?: string[] }
---@return lt.Readout
function readouts.linear(name, options)
  options = options or {}
  return function(config, logits)
    local linear = { name, nn.Linear(config.hidden_size, logits, { bias = options.bias }) }
    return options.dropout and { { "dropout", nn.Dropout(first_rate(config, options.dropout)) }, linear } or { linear }
  end
end

--- Two linear layers, `dense` and `out_proj`, with dropout before each.
---@param name string
---@param activation string
---@param dropout string[]
---@return lt.Readout
function readouts.two_layers(name, activation, dropout)
  return function(config, logits)
    local drop = { name .. ".dropout", nn.Dropout(first_rate(config, dropout)) }
    return {
      drop,
      { name .. ".dense", nn.Linear(config.hidden_size, config.hidden_size) },
      activations.by_name[activation],
      drop,
      { name .. ".out_proj", nn.Linear(config.hidden_size, logits) },
    }
  end
end

--- BERT's way to the vocabulary: a linear layer to the width of the words, an activation, a norm and the decoder.
---@param names { dense: string, norm: string, decoder: string }
---@param options? { activation?: string, eps?: number } by default the config's
---@return lt.Readout
function readouts.vocabulary(names, options)
  options = options or {}
  return function(config, logits)
    local width = config.word_width or config.hidden_size
    return {
      { names.dense, nn.Linear(config.hidden_size, width) },
      activations.by_name[options.activation or config.hidden_act],
      { names.norm, nn.LayerNorm(width, { eps = options.eps or config.layer_norm_eps }) },
      { names.decoder, nn.Linear(width, logits) },
    }
  end
end

--- The config fields that `summary` and `pooling.summary` read, with a family's defaults.
---@param defaults { type: string, activation?: string, to_labels?: boolean, first_dropout?: number, last_dropout?: number }
---@return table<string, lt.Kind>
function readouts.summary_fields(defaults)
  return {
    summary_type = check.default(check.one_of({ "first", "last", "mean", "cls_index" }), defaults.type),
    summary_use_proj = check.default(check.boolean, true),
    summary_proj_to_labels = configs.optional(check.boolean, defaults.to_labels),
    summary_activation = configs.optional(activations.kind(), defaults.activation),
    summary_first_dropout = configs.optional(check.fraction, defaults.first_dropout),
    summary_last_dropout = configs.optional(check.fraction, defaults.last_dropout),
  }
end

--- The `sequence_summary` that the config describes, and then a linear layer if there is a name for one.
---@param name? string
---@return lt.Readout
function readouts.summary(name)
  return function(config, logits)
    local projects = config.summary_use_proj
    local width = projects and config.summary_proj_to_labels and config.num_labels or config.hidden_size
    local steps = { { "sequence_summary.first_dropout", nn.Dropout(config.summary_first_dropout or 0) } }
    if projects then steps[2] = { "sequence_summary.summary", nn.Linear(config.hidden_size, width) } end
    return tables.extend(steps, {
      activations.by_name[config.summary_activation or "linear"],
      { "sequence_summary.last_dropout", nn.Dropout(config.summary_last_dropout or 0) },
      name and { name, nn.Linear(width, logits) },
    })
  end
end

--- The heads that nearly every decoder has, under the names that most give them.
---@type table<string, lt.HeadRecipe>
readouts.DECODER_HEADS = {
  causal_lm = { readout = readouts.linear("lm_head", { bias = false }) },
  sequence_classification = { pool = pooling.last, readout = readouts.linear("score", { bias = false }) },
  token_classification = {
    readout = readouts.linear("classifier", { dropout = { "classifier_dropout", "hidden_dropout" } }),
  },
  question_answering = { readout = readouts.linear("qa_outputs") },
}

return readouts
