--- What `lt.optim`'s functions are given to optimize: a tensor, a table, a module, or a list of parameter groups.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local gradients = require("lunatensor.tensor.autograd.gradients")
local module = require("lunatensor.nn.module")
local packing = require("lunatensor.tensor.packing")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")

local subjects = {}

--- The float tensors of a subject, or its gradients, by name: a key, or a path such as "layers[1].w".
---@param subject any
---@return table<string, lt.Tensor>
function subjects.by_name(subject)
  local tensors, _, paths = tree.flatten(gradients.differentiable(subject), class.is)
  local named = {}
  for i, x in ipairs(tensors) do
    named[paths[i]] = x
  end
  return named
end

--- What the adapters of the subject's modules leave alone. A tensor that is given by itself is always trained.
local function frozen_in(subject)
  local frozen = {}
  for _, each in ipairs((tree.flatten(subject, module.kind.accept))) do
    frozen = tables.merge(frozen, adapters.frozen(each))
  end
  return frozen
end

local function is_group(item)
  return type(item) == "table" and not getmetatable(item) and item.params ~= nil
end

--- Each group's subject, the path to it, and its own options. Anything but a list of groups is one group.
local function groups_of(caller, subject, schema)
  if is_group(subject) and subject.learning_rate then
    errors.raise("%s: parameter groups go in a list, even if there is only one", caller)
  end
  local is_list = type(subject) == "table" and not getmetatable(subject) and tables.is_list(subject)
  local first = is_list and tables.find(tables.map(subject, is_group), true)
  if not first then return { { subject = subject, path = "" } } end
  return tables.map(subject, function(given, position)
    local label = ("%s: group %d"):format(caller, position)
    if not is_group(given) then errors.raise("%s must be a table with 'params', as group %d is", label, first) end
    local checked, own = check.options(label, given, tables.merge(schema, { params = check.any })), {}
    for name in pairs(schema) do
      if given[name] ~= nil then own[name] = checked[name] end
    end
    return { subject = given.params, path = ("[%d].params"):format(position), options = own }
  end)
end

local function joined(path, name)
  return (path == "" or name == "" or name:find("^%[")) and path .. name or path .. "." .. name
end

local function add_group(caller, list, group_of, group)
  local frozen, before = frozen_in(group.subject), #list
  for name, x in tables.sorted_pairs(subjects.by_name(group.subject)) do
    local path = joined(group.path, name)
    if group_of[x] and group_of[x] ~= group then errors.raise("%s: '%s' is in an earlier group too", caller, path) end
    if not (group_of[x] or frozen[x]) then
      group_of[x], list[#list + 1] = group, { name = path, tensor = x, decays = true, group = group.options }
    end
  end
  if #list > before then return end
  local message = "%s: expected a float tensor, or a table or module with some, not %s"
  errors.raise(message, caller, errors.describe(group.subject))
end

--- The distinct tensors to optimize, which it makes plain float32.
---@param caller string
---@param subject any
---@param schema table<string, lt.Kind> the options that a group may have
---@return lt.Trainable[]
function subjects.parameters(caller, subject, schema)
  local list, group_of = {}, {}
  for _, group in ipairs(groups_of(caller, subject, schema)) do
    add_group(caller, list, group_of, group)
  end
  for _, parameter in ipairs(list) do
    local x = parameter.tensor
    -- A view must go on writing to its base.
    if x._dtype ~= "float32" or not class.base(x) then packing.promote(x) end
  end
  return list
end

return subjects
