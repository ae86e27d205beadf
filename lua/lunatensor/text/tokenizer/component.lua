--- Reading the components of tokenizer.json: objects with a `type`, which may be null or a `Sequence`.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local component = {}

component.OBJECT = check.kind("an object", json.is_object)
component.OFF = check.default(check.boolean, false)
component.ON = check.default(check.boolean, true)

--- A checked field of a component.
---@param object table
---@param name string
---@param kind lt.Kind
---@return any
function component.field(object, name, kind)
  return check.argument(type(object.type) == "string" and object.type or "an entry", name, object[name], kind)
end

--- Calls the handler for the component's type, or in turn those for the members of a sequence.
---@param role string the component's key in the file
---@param object any
---@param members? string the key of a sequence's members, if there are sequences
---@param handlers table<string, fun(object: table, ...: any)>
---@param ... any for the handlers
function component.visit(role, object, members, handlers, ...)
  if object == nil then return end
  check.argument("the " .. role, "each part", object, component.OBJECT)
  if members and object.type == "Sequence" then
    for _, member in ipairs(component.field(object, members, check.list)) do
      component.visit(role, member, members, handlers, ...)
    end
  elseif handlers[object.type] then
    handlers[object.type](object, ...)
  else
    local known = table.concat(tables.sorted_keys(handlers), ", ")
    errors.raise("the %s %s is not supported; these are: %s", role, errors.describe(object.type), known)
  end
end

return component
