--- What a task needs of its model and its input, and the errors for what is missing.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local models = require("lunatensor.models.model")
local tables = require("lunatensor.util.tables")

local expect = {}

--- Raises unless it is a model with one of those heads, or with any if none is named.
---@param caller string
---@param model any
---@param ... string
function expect.model(caller, model, ...)
  models.assembly(caller, model)
  if ... == nil or tables.find({ ... }, model.head) then return end
  local message = "%s: needs a model with the head %s, and this one has %s (lt.load has the option 'head')"
  errors.raise(message, caller, table.concat({ ... }, " or "), model.head)
end

---@param caller string
---@param model lt.Model
---@return lt.Tokenizer
function expect.tokenizer(caller, model)
  return model.tensorizer.tokenizer or errors.raise("%s: needs a tokenizer, and this model came without one", caller)
end

--- How many tokens a row can hold.
---@param model lt.Model
---@return number
function expect.positions(model)
  local config = model.config
  local most = config.rotary_settings and config.rotary_settings.most_cached or config.max_position_embeddings
  return (most or math.huge) - model.tensorizer.settings.position_offset
end

--- Raises if the model has too few positions for that option.
---@param caller string
---@param model lt.Model
---@param max_length? integer
function expect.length(caller, model, max_length)
  if (max_length or 0) <= expect.positions(model) then return end
  errors.raise(
    "%s: option 'max_length' is %d, and the model has %d positions",
    caller,
    max_length,
    expect.positions(model)
  )
end

--- A text, or a table of named fields for the tensorizer.
expect.ROW = check.kind("a text or a table such as { text = ... }", function(row)
  return type(row) == "string" or (type(row) == "table" and not getmetatable(row) and row[1] == nil)
end)

--- Every task takes a list, and gives a list; or one item, and gives one result.
---@param caller string
---@param given any
---@param kind lt.Kind of an item
---@return any[] items, boolean is_single
function expect.items(caller, given, kind)
  if not tables.is_list(given) then
    return { check.argument(caller, "the input", given, check.either(kind, check.list)) }, true
  end
  if type(given[1]) == "number" and kind == expect.ROW then
    errors.raise("%s: token ids go in a table such as { input_ids = ids }", caller)
  end
  return tables.map(given, function(item, i)
    return check.argument(caller, "item " .. i, item, kind)
  end), false
end

return expect
