--- The tiny checkpoints that spec/oracle/models.py made with transformers, and what transformers computed from them.

local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")

local checkpoints = {}

local FIXTURES = "spec/fixtures/models"

---@class lt.CheckpointCase
---@field variant string a `model_type`, or one with a suffix for a config that takes other paths
---@field head string
---@field config table
---@field weights table<string, lt.Tensor> as transformers saved them
---@field buffers string[] the names of those weights that are not trained
---@field inputs table<string, lt.Tensor> a padded batch, with labels
---@field outputs table<string, lt.Tensor>
---@field gradients? lt.Tensor those of all parameters, flat, in the order of their names

local function under(prefix, tensors)
  local found = {}
  for name, x in pairs(tensors) do
    if name:sub(1, #prefix) == prefix then found[name:sub(#prefix + 1)] = x end
  end
  return found
end

local function open(variant)
  return lt.safetensors.load(files.join(FIXTURES, variant .. ".safetensors"))
end

--- A new copy of a case, which the caller may change.
---@param variant string
---@param head string
---@return lt.CheckpointCase
function checkpoints.case(variant, head)
  local tensors, metadata = open(variant)
  local described, weights = json.decode(metadata[head], variant, { keep_null = true }), {}
  for _, name in ipairs(described.names) do
    weights[name] = tensors[head .. "/" .. name] or tensors[name:gsub("^" .. described.prefix .. "%.", "")]
  end
  return {
    variant = variant,
    head = head,
    config = described.config,
    weights = weights,
    buffers = described.buffers or {},
    inputs = under(head .. "/input/", tensors),
    outputs = under(head .. "/output/", tensors),
    gradients = tensors[head .. "/gradients"],
  }
end

--- The case of the first of those heads that the variant has.
---@param variant string
---@param heads string[]
---@return lt.CheckpointCase
function checkpoints.first_case(variant, heads)
  local _, metadata = open(variant)
  for _, head in ipairs(heads) do
    if metadata[head] then return checkpoints.case(variant, head) end
  end
  error(variant .. " has none of those heads")
end

--- Every variant and head that there is a case for.
---@return { variant: string, head: string }[]
function checkpoints.all()
  local all = {}
  for _, file in ipairs(files.list(FIXTURES)) do
    local variant = file:match("^(.*)%.safetensors$")
    for head in tables.sorted_pairs((select(2, open(variant)))) do
      all[#all + 1] = { variant = variant, head = head }
    end
  end
  return all
end

--- A new folder with the case's config and weights.
---@param case lt.CheckpointCase
---@param others? table<string, string> more files
---@return string
function checkpoints.write(case, others)
  local folder = scratch.folder(tables.merge({ ["config.json"] = json.document(case.config) }, others))
  local pieces = {}
  require("lunatensor.io.safetensors").stream(case.weights, nil, function(bytes)
    pieces[#pieces + 1] = bytes
  end)
  files.append(files.join(folder, "model.safetensors"), table.concat(pieces))
  return folder
end

--- A new folder that `lt.load` opens.
---@param variant string
---@param head string
---@return string
function checkpoints.folder(variant, head)
  return checkpoints.write(checkpoints.case(variant, head))
end

--- A model's gradients, joined as a case has them.
---@param gradients table<string, lt.Tensor>
---@return lt.Tensor
function checkpoints.joined(gradients)
  return lt.cat(tables.map(tables.sorted_keys(gradients), function(name)
    return gradients[name]:reshape({ -1 })
  end))
end

return checkpoints
