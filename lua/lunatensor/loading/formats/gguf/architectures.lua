--- GGUF's architectures as transformers has them: the config that a file's keys stand for, and its tensors' names.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local rotary = require("lunatensor.models.blocks.rotary")
local tables = require("lunatensor.util.tables")

local architectures = {}

--- Reads a key after the architecture's prefix: nil if the file lacks it and the kind has no default.
---@alias lt.GgufKeys fun(key: string, kind: lt.Kind): any

---@class lt.GgufArchitecture
---@field model_type string
---@field layer_names table<string, string> transformers' name for each module of a layer
---@field paired_rotation? boolean the rows of Q and K are ordered so that RoPE turns neighbours, and not halves
---@field norm_shift? number what was added to the norms' weights
---@field configure? fun(config: table, key: lt.GgufKeys, tensors: table<string, lt.GgufTensor>)

local TOP_NAMES = { token_embd = "model.embed_tokens", output_norm = "model.norm", output = "lm_head" }

local LLAMA_NAMES = {
  attn_norm = "input_layernorm",
  attn_q = "self_attn.q_proj",
  attn_k = "self_attn.k_proj",
  attn_v = "self_attn.v_proj",
  attn_output = "self_attn.o_proj",
  attn_q_norm = "self_attn.q_norm",
  attn_k_norm = "self_attn.k_norm",
  ffn_norm = "post_attention_layernorm",
  ffn_gate = "mlp.gate_proj",
  ffn_up = "mlp.up_proj",
  ffn_down = "mlp.down_proj",
}

local function configure_llama(config, _, tensors)
  config.attention_bias, config.mlp_bias = tensors["blk.0.attn_q.bias"] ~= nil, tensors["blk.0.ffn_up.bias"] ~= nil
end

local function configure_qwen3(config, _, tensors)
  config.attention_bias = tensors["blk.0.attn_q.bias"] ~= nil
end

-- The files leave out the scale of attention's scores. Like llama.cpp, this knows the one size that differs by its depth.
local GEMMA_27B_LAYERS = 62

local function configure_gemma3(config, key)
  local is_27b = config.num_hidden_layers == GEMMA_27B_LAYERS
  config.query_pre_attn_scalar = is_27b and math.floor(config.hidden_size / config.num_attention_heads)
    or config.head_dim
  config.sliding_window = key("attention.sliding_window", check.positive_integer)
  local pattern = key("attention.sliding_window_pattern", check.default(check.positive_integer, 6))
  config.sliding_window_pattern = config.sliding_window and pattern or 1
  config.rope_local_base_freq = key("rope.freq_base_swa", check.default(check.positive, 10000))
  config.final_logit_softcapping = key("final_logit_softcapping", check.positive)
end

---@type table<string, lt.GgufArchitecture>
local ARCHITECTURES = {
  llama = { model_type = "llama", layer_names = LLAMA_NAMES, paired_rotation = true, configure = configure_llama },
  qwen2 = { model_type = "qwen2", layer_names = LLAMA_NAMES },
  qwen3 = { model_type = "qwen3", layer_names = LLAMA_NAMES, configure = configure_qwen3 },
  gemma3 = {
    model_type = "gemma3_text",
    layer_names = tables.merge(LLAMA_NAMES, {
      post_attention_norm = "post_attention_layernorm",
      ffn_norm = "pre_feedforward_layernorm",
      post_ffw_norm = "post_feedforward_layernorm",
    }),
    norm_shift = 1,
    configure = configure_gemma3,
  },
}

--- The architecture of a file that holds a whole model.
---@param label string
---@param metadata table<string, any>
---@return lt.GgufArchitecture
function architectures.find(label, metadata)
  local name, kind = metadata["general.architecture"], metadata["general.type"] or "model"
  if kind ~= "model" then configs.refuse(label, "general.type", kind, "'model'") end
  if (metadata["split.count"] or 1) ~= 1 and metadata["split.count"] ~= 0 then
    errors.raise("%s is one part of a split model: join the parts with llama.cpp's llama-gguf-split --merge", label)
  end
  if not ARCHITECTURES[name] then
    configs.refuse(label, "general.architecture", name, table.concat(tables.sorted_keys(ARCHITECTURES), ", "))
  end
  return ARCHITECTURES[name]
end

--- transformers' name for a tensor, or nil if the architecture has none such.
---@param architecture lt.GgufArchitecture
---@param name string
---@return string?
function architectures.tensor_name(architecture, name)
  local module, leaf = name:match("^(.+)%.(%l+)$")
  if leaf ~= "weight" and leaf ~= "bias" then return nil end
  local layer, part = module:match("^blk%.(%d+)%.(.+)$")
  if not layer then return TOP_NAMES[module] and TOP_NAMES[module] .. "." .. leaf end
  return architecture.layer_names[part]
    and ("model.layers.%s.%s.%s"):format(layer, architecture.layer_names[part], leaf)
end

local function rope_scaling(key)
  local factor = key("rope.scaling.factor", check.non_negative) or key("rope.scale_linear", check.non_negative)
  local name = key("rope.scaling.type", check.default(check.one_of({ "none", "linear", "yarn" }), "linear"))
  key("rope.scaling.finetuned", check.boolean) -- It changes nothing.
  local scaling = {
    rope_type = name,
    factor = factor,
    original_max_position_embeddings = key("rope.scaling.original_context_length", check.positive_integer),
    attention_factor = key("rope.scaling.yarn_attn_factor", check.positive),
    beta_fast = key("rope.scaling.yarn_beta_fast", check.positive),
    beta_slow = key("rope.scaling.yarn_beta_slow", check.positive),
    truncate = key("rope.scaling.yarn_truncate", check.boolean),
  }
  return name ~= "none" and (factor or 0) > 0 and scaling or nil
end

--- Llama 3's scaling is stored as its result: by how much each frequency is slowed. All its sizes have these settings
--- but for the factor, and the result tells whether this file's model does.
local function llama3_scaling(label, config, slowdowns)
  local scaling = { rope_type = "llama3", factor = slowdowns[#slowdowns], low_freq_factor = 1, high_freq_factor = 4 }
  scaling.original_max_position_embeddings = 8192
  local fits = not config.rope_scaling and 2 * #slowdowns == config.head_dim and check.positive.accept(scaling.factor)
  if fits then
    local scaled = rotary.settings(tables.merge(config, { rope_scaling = scaling }), config.head_dim, label).frequencies
    for i, plain in ipairs(rotary.frequencies(config.rope_theta, config.head_dim)) do
      fits = fits and math.abs(scaled[i] * slowdowns[i] / plain - 1) < 1e-4
    end
  end
  return fits and scaling or errors.raise("%s: its rope_freqs.weight is not supported, only Llama 3's", label)
end

local function sizes(key)
  local SIZE = check.required(check.positive_integer)
  local width, heads = key("embedding_length", SIZE), key("attention.head_count", SIZE)
  return {
    hidden_size = width,
    intermediate_size = key("feed_forward_length", SIZE),
    num_hidden_layers = key("block_count", SIZE),
    num_attention_heads = heads,
    num_key_value_heads = key("attention.head_count_kv", check.positive_integer) or heads,
    head_dim = key("attention.key_length", check.positive_integer) or math.floor(width / heads),
    max_position_embeddings = key("context_length", SIZE),
    rms_norm_eps = key("attention.layer_norm_rms_epsilon", check.required(check.non_negative)),
    rope_theta = key("rope.freq_base", check.default(check.positive, 10000)),
    rope_scaling = rope_scaling(key),
  }
end

--- Any other key of the architecture might change the arithmetic.
local function refuse_unread(label, unread, config)
  local harmless = {
    ["attention.value_length"] = config.head_dim,
    ["rope.dimension_count"] = config.head_dim,
    ["attention.causal"] = true,
    expert_count = 0,
    expert_used_count = 0,
  }
  unread.vocab_size = nil -- The table of words tells.
  for name, value in tables.sorted_pairs(unread) do
    if value ~= harmless[name] then configs.refuse(label, "the key " .. errors.describe(name), value) end
  end
end

--- The fields of config.json.
---@param label string
---@param metadata table<string, any>
---@param tensors table<string, lt.GgufTensor>
---@param slowdowns? number[] the values of rope_freqs.weight
---@return table
function architectures.config(label, metadata, tensors, slowdowns)
  local architecture, unread = architectures.find(label, metadata), {}
  local prefix = metadata["general.architecture"] .. "."
  for name, value in pairs(metadata) do
    if name:sub(1, #prefix) == prefix then unread[name:sub(#prefix + 1)] = value end
  end
  local function key(name, kind)
    local value = metadata[prefix .. name]
    unread[name] = nil
    if value == nil and kind.default == nil and not kind.required then return nil end
    return check.argument(label, prefix .. name, value, kind)
  end
  local words = tensors["token_embd.weight"] or errors.raise("%s has no weights: it lacks token_embd.weight", label)
  local config = sizes(key)
  config.model_type, config.vocab_size = architecture.model_type, words.rows
  config.tie_word_embeddings = not tensors["output.weight"]
  if slowdowns then config.rope_scaling = llama3_scaling(label, config, slowdowns) end
  if architecture.configure then architecture.configure(config, key, tensors) end
  refuse_unread(label, unread, config)
  return config
end

return architectures
