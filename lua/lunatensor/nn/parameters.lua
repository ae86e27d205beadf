--- A module's tensors: making them, naming them, and giving them new values.

local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Scope
---@field parameter_roles? table<lt.Tensor, string> set while new parameters get no memory

local parameters = {}

---@type table<lt.Tensor, true>
local buffers = setmetatable({}, { __mode = "k" })

--- Marks a tensor as no parameter: it has no gradient, and no optimizer changes it.
---@param x lt.Tensor
---@return lt.Tensor x
function parameters.buffer(x)
  buffers[class.expect("buffer", x)] = true
  return x
end

--- Whether a module's tensor is a parameter: a float one that is no buffer.
---@param x lt.Tensor
---@return boolean
function parameters.is_parameter(x)
  return dtypes.is_float[x._dtype] and not buffers[x] or false
end

--- A new float32 parameter. `role` tells a loader, which has its own rules, how it should start.
---@param shape integer[]
---@param role "weight"|"bias"|"gain"
---@param initialize fun(shape: integer[]): lt.Tensor
---@return lt.Tensor
function parameters.new(shape, role, initialize)
  local roles = scope.current().parameter_roles
  if not roles then return scope.outside(initialize, shape) end
  local x = class.new({ _shape = shapes.validate("parameter", shape), _dtype = "float32" })
  roles[x] = role
  return x
end

--- Calls `build(...)`, during which new parameters get a shape but no memory: the caller must rebind each of them.
---@generic T
---@param build fun(...: any): T
---@param ... any
---@return T result, table<lt.Tensor, string> roles
function parameters.deferred(build, ...)
  local roles = {}
  return scope.with({ parameter_roles = roles }, build, ...), roles
end

--- Each distinct tensor with all of its names, in the order of the fields.
---@param module lt.Module
---@return { tensor: lt.Tensor, names: string[], is_parameter: boolean }[]
function parameters.list(module)
  local list, entries = {}, {}
  fields.walk(module, function(path, x)
    if not class.is(x) then return end
    ---@cast x lt.Tensor
    if not entries[x] then
      entries[x] = { tensor = x, names = {}, is_parameter = parameters.is_parameter(x) }
      list[#list + 1] = entries[x]
    end
    table.insert(entries[x].names, path)
  end)
  return list
end

---@param module lt.Module
---@return table<string, lt.Tensor>
function parameters.of(module)
  local found = {}
  for _, entry in ipairs(parameters.list(module)) do
    if entry.is_parameter then found[entry.names[1]] = entry.tensor end
  end
  return found
end

--- Parameters and buffers, under all of their names.
---@param module lt.Module
---@return table<string, lt.Tensor>
function parameters.tensors(module)
  local found = {}
  fields.walk(module, function(path, x)
    found[path] = class.is(x) and x or nil
  end)
  return found
end

--- A copy of each value, by the tensor that it is for. The copies keep values that are this module's own tensors safe.
local function checked_copies(caller, module, values)
  local targets, copies = parameters.tensors(module), {}
  for name, value in tables.sorted_pairs(values) do
    local target = targets[name]
    if not target then
      local suggestion = check.suggest(name, tables.sorted_keys(targets))
      errors.raise("%s: there is no parameter %s%s", caller, errors.describe(name), suggestion)
    end
    check.argument(caller, "'" .. name .. "'", value, class.kind)
    if not shapes.same(value._shape, target._shape) then
      local message = "%s: '%s' has the shape %s, not %s"
      errors.raise(message, caller, name, shapes.text(target._shape), shapes.text(value._shape))
    end
    local narrow = dtypes.is_float[target._dtype] and value._dtype ~= target._dtype
    copies[target] = value:to(narrow and "float32" or target._dtype)
  end
  return copies
end

--- Under a trace or a tape, a write is held back already. A weight that is stored narrower than its new value is
--- widened, so that nothing is rounded.
local function store(caller, module, copies)
  local change = changes.new(caller)
  for _, entry in ipairs(parameters.list(module)) do
    local target = entry.tensor
    local copy = copies[target]
    if copy and scope.current().overlay and copy._dtype == target._dtype then
      target:copy_(copy)
    elseif copy then
      change:set(target, copy)
    end
  end
  change:commit()
end

local function assign(caller, required, module, values, options)
  options = check.options(caller, options, { strict = check.default(check.boolean, true) })
  if not tables.is_plain(values) then
    errors.raise("%s: expected a table of tensors by name, not %s", caller, errors.describe(values))
  end
  local copies = checked_copies(caller, module, values)
  for name, x in tables.sorted_pairs(options.strict and required(module) or {}) do
    if not copies[x] then errors.raise("%s: '%s' is missing (strict = false allows that)", caller, name) end
  end
  store(caller, module, copies)
end

---@param module lt.Module
---@param values table<string, lt.Tensor>
---@param options? lt.StrictOptions
function parameters.assign(module, values, options)
  assign("load_parameters", parameters.of, module, values, options)
end

--- Like `assign`, but buffers must be there too.
---@param module lt.Module
---@param values table<string, lt.Tensor>
---@param options? lt.StrictOptions
function parameters.assign_state(module, values, options)
  assign("load_state_dict", parameters.tensors, module, values, options)
end

return parameters
