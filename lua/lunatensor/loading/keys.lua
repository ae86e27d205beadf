--- The names under which checkpoints are found to store a model's tensors.

local keys = {}

-- Stored by some versions of transformers, and never needed.
local IGNORED = { "%.attn%.bias$", "%.attention%.bias$", "EncDecAttention%.relative_attention_bias" }

--- A function that gives any spelling of a name as one: without the backbone's prefix, which is there only if the model
--- was saved with a head, and with a norm's `gamma` and `beta` as `weight` and `bias`.
---@param family lt.Family
---@return fun(name: string): string
function keys.normalizer(family)
  local prefixes = { [family.prefix] = true }
  for _, recipe in pairs(family.heads) do
    prefixes[recipe.prefix or family.prefix] = true
  end
  return function(name)
    local first, rest = name:match("^([^.]+)%.(.+)$")
    name = prefixes[first] and rest or name
    return (name:gsub("LayerNorm%.gamma$", "LayerNorm.weight"):gsub("LayerNorm%.beta$", "LayerNorm.bias"))
  end
end

--- A function from a name to the one that the checkpoint has for it, if any.
---@param reader lt.WeightReader
---@param family lt.Family
---@return fun(name: string): string?
function keys.finder(reader, family)
  local normalized, stored = keys.normalizer(family), {}
  for _, name in ipairs(reader.names) do
    stored[normalized(name)] = name
  end
  return function(name)
    return reader.entries[name] and name or stored[normalized(name)]
  end
end

--- The first stored weight that lies inside a part of the backbone but has no place there: the config cannot be the
--- checkpoint's own. Heads, buffers and whole parts that the model lacks don't count.
---@param reader lt.WeightReader
---@param family lt.Family
---@param names string[] of all the model's tensors
---@param backbone_names string[]
---@return string?
function keys.stray(reader, family, names, backbone_names)
  local normalized, known, parts = keys.normalizer(family), {}, {}
  for _, name in ipairs(names) do
    known[normalized(name)] = true
  end
  for _, name in ipairs(backbone_names) do
    parts[normalized(name):match("^[^.]*")] = true
  end
  for _, stored in ipairs(reader.names) do
    local name = normalized(stored)
    local stray = not known[name] and parts[name:match("^[^.]*")] and (name:find("%.weight$") or name:find("%.bias$"))
    for _, pattern in ipairs(IGNORED) do
      stray = stray and not name:find(pattern)
    end
    if stray then return stored end
  end
end

return keys
