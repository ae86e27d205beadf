--- The fields of examples that are not tokens, such as labels and users' own numbers, and stacking them into tensors.

local IGNORED = require("lunatensor.tensor.ignored_label")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local join = require("lunatensor.tensor.ops.join")
local memory = require("lunatensor.tensor.memory")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- How one field is stacked.
---@class lt.Column
---@field dtype lt.Dtype
---@field shape string of the first example's value
---@field by_token boolean each example has a value for each of its tokens, so the field is padded as they are
---@field ragged? boolean its lists differ in length, and are padded to the longest

local columns = {}

--- The dtype that holds a number, a boolean or nested lists of them, and nil for anything else.
---@param value any
---@return lt.Dtype?
function columns.dtype(value)
  if class.is(value) then return value._dtype end
  if type(value) == "number" then return compat.number_kind(value) == "integer" and "int64" or "float32" end
  if type(value) == "boolean" then return "bool" end
  if type(value) ~= "table" or not tables.is_list(value) then return nil end
  local widest = "bool"
  for _, item in ipairs(value) do
    local dtype = not class.is(item) and columns.dtype(item)
    if not dtype then return nil end
    if widest == "bool" or dtype == "float32" then widest = dtype end
  end
  return widest
end

local function shape_of(value)
  if type(value) ~= "table" then return "[]" end
  local shape = {}
  while type(value) == "table" and not class.is(value) do
    shape[#shape + 1], value = #value, value[1]
  end
  return shapes.text(class.is(value) and value._shape or shape)
end

local function is_by_token(value, store, position)
  local is_list = type(value) == "table" and not class.is(value) and type(value[1]) ~= "table"
  return is_list and #value == store.lengths[position] + (store.truncated[position] or 0)
end

local function describe(name, store, label, dtype)
  local values = store.fields[name]
  local column, odd = { dtype = dtype, shape = shape_of(values[1]), by_token = #store:sequences(1) > 0 }, nil
  for position, row in jobs.ipairs(store.rows) do
    local value = values[position]
    local own = columns.dtype(value)
    if not own or class.is(value) ~= class.is(values[1]) then
      local message = "trainer: row %d of %s has %s for '%s', unlike other rows"
      errors.raise(message, row, label, errors.describe(value), name)
    end
    if not column.dtype or column.dtype == "bool" or own == "float32" then column.dtype = own end
    column.by_token = column.by_token and is_by_token(value, store, position)
    odd = odd or shape_of(value) ~= column.shape and position
  end
  column.ragged = odd and name == "labels" and not column.by_token
  if odd and not (column.ragged or column.by_token) then
    local message = "trainer: '%s' has the shape %s in row %d of %s, but %s in row %d"
    errors.raise(message, name, column.shape, store.rows[1], label, shape_of(values[odd]), store.rows[odd])
  end
  return column
end

--- A column for each field. Every example must have them all.
---@param store lt.Store
---@param label string names the rows in messages
---@param like? table<string, lt.Column> those of the training rows, whose floats stay floats
---@return table<string, lt.Column>
function columns.describe(store, label, like)
  local found = {}
  for name in tables.sorted_pairs(store.fields) do
    found[name] = describe(name, store, label, like and like[name] and like[name].dtype)
  end
  return found
end

local function padded(list, width, filler, side)
  local line, before = {}, side == "left" and width - #list or 0
  for i = 1, width do
    line[i] = list[i - before]
    if line[i] == nil then line[i] = filler end
  end
  return line
end

local function along_tokens(list, length, width, filler, settings)
  local first = settings.truncation_side == "left" and #list - length + 1 or 1
  return padded(tables.slice(list, first, first + length - 1), width, filler, settings.padding_side)
end

--- One field of the examples at these positions, as a tensor.
---@param name string
---@param column lt.Column
---@param store lt.Store
---@param positions integer[]
---@param width? integer of the batch's tokens
---@param settings lt.TensorizerSettings
---@return lt.Tensor
function columns.stack(name, column, store, positions, width, settings)
  local values, longest = tables.map(positions, function(position)
    return store.fields[name][position]
  end), 1
  if class.is(values[1]) then return join.stack(values, 1) end
  local filler = name == "labels" and IGNORED or 0
  for _, list in ipairs(column.ragged and values or {}) do
    longest = math.max(longest, #list)
  end
  for i, position in ipairs(positions) do
    if column.by_token then values[i] = along_tokens(values[i], store.lengths[position], width, filler, settings) end
    if column.ragged then values[i] = padded(values[i], longest, filler, "right") end
  end
  return memory.tensor(values, column.dtype)
end

return columns
