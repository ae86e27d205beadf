--- Tensorizing: padding numberized rows into tensors of one shape.

local IGNORED = require("lunatensor.tensor.ignored_label")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local settings = require("lunatensor.text.tensorizer.settings")
local tables = require("lunatensor.util.tables")

local batch = {}

---@class lt.Batch
---@field input_ids lt.Tensor
---@field attention_mask lt.Tensor but not in packed rows
---@field segments? lt.Tensor in packed rows
---@field token_type_ids lt.Tensor
---@field position_ids lt.Tensor
---@field langs? lt.Tensor
---@field labels? lt.Tensor

local function width_of(rows, options)
  local longest = 1
  for _, row in ipairs(rows) do
    longest = math.max(longest, #row.input_ids)
  end
  for _, bucket in ipairs(options.buckets or {}) do
    if bucket >= longest then return math.max(longest, math.min(bucket, options.max_length or bucket)) end
  end
  return longest
end

-- With an offset, as in RoBERTa, a pad token in the text takes no position either.
local function positions(row, options)
  local list, position = {}, options.position_offset
  for i, id in ipairs(row.input_ids) do
    if options.position_offset > 0 and id == options.pad_token_id then
      list[i] = options.position_offset - 1
    else
      list[i], position = position, position + 1
    end
  end
  return list
end

-- `values` is a list with an item for each token, or one number for all.
local function padded(values, length, width, filler, side)
  local line, before, is_list = {}, side == "left" and width - length or 0, type(values) == "table"
  for i = 1, width do
    local inside = i > before and i <= before + length
    line[i] = not inside and filler or is_list and values[i - before] or values
  end
  return line
end

local function check_lengths(rows)
  for index, row in ipairs(rows) do
    if (row.labels == nil) ~= (rows[1].labels == nil) then
      errors.raise("tensorizer: of rows 1 and %d, only one has labels", index)
    end
    for _, name in ipairs({ "labels", "token_type_ids" }) do
      if row[name] ~= nil and (type(row[name]) ~= "table" or #row[name] ~= #row.input_ids) then
        errors.raise("tensorizer: row %d must have a list of %s as long as its input_ids", index, name)
      end
    end
  end
end

---@param rows lt.NumberizedRow[]
---@param options lt.TensorizerSettings
---@return lt.Batch
function batch.tensorize(rows, options)
  check_lengths(rows)
  local width = width_of(rows, options)
  -- `read` gives a row's values, and what to pad them with.
  local function tensor(read)
    local lines = {}
    for i, row in ipairs(rows) do
      local values, filler = read(row)
      lines[i] = padded(values, #row.input_ids, width, filler, options.padding_side)
      jobs.pause()
    end
    return memory.tensor(lines, "int64")
  end
  local function language(row)
    local id = row.language or settings.language_id(options, options.language)
    return id, id
  end
  return {
    input_ids = tensor(function(row)
      return row.input_ids, options.pad_token_id
    end),
    attention_mask = tensor(function()
      return 1, 0
    end),
    token_type_ids = tensor(function(row)
      return row.token_type_ids or 0, 0
    end),
    position_ids = tensor(function(row)
      return positions(row, options), math.max(options.position_offset - 1, 0)
    end),
    langs = options.languages and tensor(language),
    labels = rows[1].labels and tensor(function(row)
      return row.labels, IGNORED
    end),
  }
end

--- The rows end to end as one, without padding. `segments` tells them apart.
---@param rows lt.NumberizedRow[]
---@param options lt.TensorizerSettings
---@return lt.Batch
function batch.pack(rows, options)
  check_lengths(rows)
  -- `read` gives a list with an item for each of a row's tokens, or one number for all.
  local function tensor(read)
    local lines = { {} }
    for i, row in ipairs(rows) do
      local values = read(row, i)
      tables.extend(lines[1], type(values) == "table" and values or padded(values, #row.input_ids, #row.input_ids))
    end
    return memory.tensor(lines, "int64")
  end
  return {
    input_ids = tensor(function(row)
      return row.input_ids
    end),
    segments = tensor(function(_, i)
      return i
    end),
    token_type_ids = tensor(function(row)
      return row.token_type_ids or 0
    end),
    position_ids = tensor(function(row)
      return positions(row, options)
    end),
    langs = options.languages and tensor(function(row)
      return row.language or settings.language_id(options, options.language)
    end),
  }
end

return batch
