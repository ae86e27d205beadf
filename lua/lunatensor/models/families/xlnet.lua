--- XLNet (Yang et al., 2019): Transformer-XL's relative attention, with a second stream that predicts tokens that it
--- may not see. It keeps no memory of earlier segments.

local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local arithmetic = require("lunatensor.tensor.ops.arithmetic")
local bert = require("lunatensor.models.families.bert")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")
local join = require("lunatensor.tensor.ops.join")
local layer_outputs = require("lunatensor.models.layer_outputs")
local nn = require("lunatensor.nn")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local random = require("lunatensor.tensor.ops.random")
local readouts = require("lunatensor.models.blocks.readouts")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local UNSEEN = -1e30

local function weight(...)
  return parameters.new({ ... }, "weight", random.randn)
end

local RelativeAttention = nn.module("RelativeAttention")

function RelativeAttention:init(config)
  for _, name in ipairs({ "q", "k", "v", "o", "r" }) do
    self[name] = weight(config.d_model, config.n_head, config.head_dim)
  end
  for _, name in ipairs({ "r_r_bias", "r_s_bias", "r_w_bias" }) do
    self[name] = weight(config.n_head, config.head_dim)
  end
  self.seg_embed = weight(2, config.n_head, config.head_dim)
  self.layer_norm, self.dropout = bert.parts.layer_norm(config), nn.Dropout(config.dropout)
end

local function as_matrix(w)
  return w:view({ w:axis(1), w:axis(2) * w:axis(3) })
end

--- [batch, length, width] to [batch, heads, length, head width].
local function project(x, w)
  local y = ops.linear(x, as_matrix(w), { transposed = true })
  return y:view({ x:axis(1), x:axis(2), w:axis(2), w:axis(3) }):transpose(2, 3)
end

--- The scores that come from where the keys are, and from whether they are in the query's segment.
function RelativeAttention:position_scores(q, distances, context)
  local by_distance = (q + self.r_r_bias:unsqueeze(2)):matmul(distances:transpose(3, 4))
  local scores = by_distance:gather(4, context.distance_index:expand({ q:axis(1), q:axis(2), q:axis(3), q:axis(3) }))
  if not context.other_segment then return scores end
  local by_segment = (q + self.r_s_bias:unsqueeze(2)):matmul(self.seg_embed:permute({ 2, 3, 1 }))
  return scores + arithmetic.where(context.other_segment, by_segment:slice(4, 2, 2), by_segment:slice(4, 1, 1))
end

--- `h` has the tokens' contents. `g`, if there is one, has only the places of the targets.
function RelativeAttention:forward(h, g, context)
  local k, v, distances = project(h, self.k), project(h, self.v), project(context.distances, self.r)
  local function attend(x, unseen, mapping)
    local q = project(x, self.q)
    if mapping then q = mapping:transpose(3, 4):matmul(q) end
    local bias = self:position_scores(q, distances, context) * q:size(4) ^ -0.5
    local options = { bias = unseen and bias:masked_fill(unseen, UNSEEN) or bias, dropout = self.dropout:active_rate() }
    local wanted = context.outputs and context.outputs.attentions
    local heads = layer_outputs.attention(wanted, q + self.r_w_bias:unsqueeze(2), k, v, options)
    if mapping then heads = mapping:matmul(heads) end
    local merged = heads:transpose(2, 3):reshape({ x:axis(1), x:axis(2), q:axis(2) * q:axis(4) })
    return self.layer_norm(self.dropout(ops.linear(merged, as_matrix(self.o))) + x)
  end
  return attend(h, context.unseen_by_content), g and attend(g, context.unseen, context.target_mapping)
end

local Layer = nn.module("XLNetLayer")

function Layer:init(config)
  self.rel_attn = RelativeAttention(config)
  self.ff = MLP(config, { names = { up = "layer_1", down = "layer_2" }, inner_dropout = config.dropout })
  self.ff.layer_norm = bert.parts.layer_norm(config)
  self.dropout = nn.Dropout(config.dropout)
end

function Layer:forward(h, g, context)
  local function feed_forward(x)
    return x and self.ff.layer_norm(self.dropout(self.ff(x)) + x)
  end
  h, g = self.rel_attn(h, g, context)
  return feed_forward(h), feed_forward(g)
end

--- A function that gives the sines and cosines of the distances from `length` down to 1 - `length`.
local function distance_encoder(config)
  local frequencies, farthest = positions.constant(rotary.frequencies(10000, config.d_model)), config.clamp_len
  return function(length)
    local distances = create.arange(length, -length, -1)
    local angles = (farthest > 0 and distances:clamp(-farthest, farthest) or distances):unsqueeze(2) * frequencies
    return join.cat({ angles:sin(), angles:cos() }, 2):unsqueeze(1)
  end
end

--- Adds what each query may not see, [batch, 1, queries, keys]. In the content stream a token always sees itself.
local function add_masks(context, given)
  local length, offsets = context.length, positions.offsets(context)
  local barred = inputs.tensor(given, "perm_mask", { context.batch, length, length })
  local padding = context.mask and context.mask:eq(0):unsqueeze(2)
  local unseen = barred and padding and barred:ne(0):logical_or(padding) or barred and barred:ne(0) or padding
  context.unseen = unseen and unseen:unsqueeze(2)
  context.unseen_by_content = unseen and context.unseen:logical_and(offsets:ne(0))
  context.distance_index = offsets + length
end

local Backbone = nn.module("XLNetModel")

function Backbone:init(config)
  self.word_embedding = nn.Embedding(config.vocab_size, config.d_model)
  self.mask_emb = weight(1, 1, config.d_model)
  self.layer = stack.layers(config.n_layer, Layer, config)
  self.drop = nn.Dropout(config.dropout)
  self.encode_distances = distance_encoder(config)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.word_embedding)
  local types = inputs.by_token(given, "token_type_ids", context)
  local mapping = inputs.tensor(given, "target_mapping", { context.batch, "targets", context.length }, "floats")
  if mapping and context.outputs then
    errors.raise("model: output_hidden_states and output_attentions cannot go with target_mapping: use a hook")
  end
  add_masks(context, given)
  context.other_segment = types and types:unsqueeze(3):ne(types:unsqueeze(2)):unsqueeze(2)
  context.target_mapping = mapping and mapping:unsqueeze(2)
  context.distances = self.drop(self.encode_distances(context.length))
  local h, g = self.drop(x), mapping and self.drop(self.mask_emb:expand({ context.batch, mapping:axis(2), x:axis(3) }))
  for _, layer in ipairs(self.layer) do
    h, g = layer(layer_outputs.note(context, h), g, context)
  end
  return { last_hidden_state = self.drop(g or h) }
end

local SUMMARY = { pool = pooling.summary, readout = readouts.summary("logits_proj") }

---@type lt.Family
return {
  name = "XLNet",
  prefix = "transformer",
  Backbone = Backbone,
  words = "word_embedding",
  config = {
    fields = tables.merge(readouts.summary_fields({ type = "last", activation = "tanh", last_dropout = 0.1 }), {
      vocab_size = 32000,
      d_model = 1024,
      n_layer = 24,
      n_head = 16,
      d_inner = 4096,
      ff_activation = activations.kind("gelu"),
      layer_norm_eps = 1e-12,
      dropout = 0.1,
      clamp_len = check.default(check.integer, -1),
      pad_token_id = configs.optional(check.integer, 5),
      bos_token_id = configs.token(1),
      eos_token_id = configs.token(2),
    }),
    only = { attn_type = "bi", bi_data = false },
    aliases = {
      hidden_size = "d_model",
      num_attention_heads = "n_head",
      num_hidden_layers = "n_layer",
      n_token = "vocab_size",
    },
    derive = function(config)
      return { intermediate_size = config.d_inner, hidden_act = config.ff_activation }
    end,
  },
  heads = {
    causal_lm = { readout = readouts.linear("lm_loss"), class = "LMHeadModel", aligned_labels = true },
    sequence_classification = SUMMARY,
    token_classification = { readout = readouts.linear("classifier") },
    question_answering = { readout = readouts.linear("qa_outputs"), class = "ForQuestionAnsweringSimple" },
    multiple_choice = SUMMARY,
  },
  shard_rules = function()
    return {
      { pattern = "rel_attn%.[qkvor]$", axis = 2 },
      { pattern = "rel_attn%.r_._bias", axis = 1 },
      { pattern = "rel_attn%.seg_embed", axis = 2 },
      { pattern = "%.layer_1%.", axis = 1 },
      { pattern = "%.layer_2%.weight", axis = 2 },
    }
  end,
}
