--- `module:rewrite`. A model has no one graph: a plain call, each step of generation and a training step all differ.
--- So the edit is made as the ops are applied. While a rewritten module runs, `apply` hands each op to a rewriter, which
--- shows it to the user's function as a node. That is above the tape and the trace, so both see only the edited ops.

local apply = require("lunatensor.tensor.apply")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local edit = require("lunatensor.graph.edit")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local module = require("lunatensor.nn.module")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

--- One call of a rewritten module.
---@class lt.Rewriter
---@field replace function
---@field Class table of the rewritten module
---@field outer? lt.Rewriter of an enclosing call, which sees the ops that this one leaves
---@field module string the path of the module that is being called
---@field paths table<table, string> of the modules and their tensors
---@field values table<lt.Tensor, lt.Value>
---@field replaced table<lt.Tensor, lt.Tensor> what takes the place of a parameter or an input
---@field count integer
local Rewriter = {}
Rewriter.__index = Rewriter

local NONE = {}

local function new_rewriter(root, Class, replace)
  local paths = {}
  fields.walk(root, function(path, part)
    paths[part] = paths[part] or path
  end)
  local self =
    { replace = replace, Class = Class, outer = scope.current().rewriter, module = "", paths = paths, count = 0 }
  self.values, self.replaced = setmetatable({}, { __mode = "k" }), {}
  return setmetatable(self, Rewriter)
end

--- Shows the user's function a node with these outputs, and returns those that take their place.
---@private
function Rewriter:visit(node, inputs, outputs)
  self.count = self.count + 1
  node.name, node.module, node.where = node.name or node.op .. "_" .. self.count, self.module, errors.where()
  node.shape, node.dtype = outputs[1]._shape, outputs[1]._dtype
  node.outputs = tables.map(outputs, function(x, i)
    return { name = i == 1 and node.name or node.name .. "#" .. i, node = node, shape = x._shape, dtype = x._dtype }
  end)
  local given = edit.replacements(node, outputs, self.replace(node, tables.slice(inputs, 1), compat.unpack(outputs)))
  return tables.map(given or outputs, function(x, i)
    if x ~= outputs[i] then x = ops.copy(x) end -- The model may write to a result, or close it.
    self.values[x] = node.outputs[i]
    return x
  end)
end

--- A tensor that no op of this call has made is shown once, as a parameter, a constant or an input.
---@private
function Rewriter:source(x)
  if self.values[x] or self.replaced[x] then return self.replaced[x] or x end
  local op = class.is_constant(x) and "constant" or self.paths[x] and "parameter" or "input"
  local node = { op = op, name = self.paths[x], inputs = NONE, attributes = NONE, tensor = op ~= "input" and x or nil }
  self.replaced[x] = self:visit(node, op == "input" and { x } or NONE, { x })[1]
  return self.replaced[x]
end

local function apply_edited(self, op, attributes, inputs)
  if op.private then
    local outputs = apply(op, attributes, inputs)
    return op.shown_as and self:visit({ op = op.shown_as, attributes = attributes, inputs = NONE }, NONE, outputs)
      or outputs
  end
  local operands = tables.map(inputs, function(x)
    return x and self:source(class.expect(op.name, x))
  end)
  if op == ops.update and operands[1] ~= inputs[1] then
    errors.raise("rewrite: the model writes to %s, so it cannot be replaced", self.values[operands[1]].name)
  end
  local node = { op = op.name, attributes = attributes }
  node.inputs = tables.map(operands, function(x)
    return x and self.values[x]
  end)
  return self:visit(node, operands, apply(op, attributes, tables.slice(operands, 1)))
end

--- In place of `apply`.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@return lt.Tensor[]
function Rewriter:apply(op, attributes, inputs)
  return scope.with({ rewriter = self.outer or false }, apply_edited, self, op, attributes, inputs)
end

--- Calls `body(...)` as the call of a module inside the rewritten one.
---@param part lt.Module
---@param body function
---@param ... any
---@return any ...
function Rewriter:inside(part, body, ...)
  local before = self.module
  self.module = self.paths[part] or before
  local function leave()
    self.module = before
  end
  if self.outer then return errors.finally(self.outer.inside, leave, self.outer, part, body, ...) end
  return errors.finally(body, leave, ...)
end

--- `method` with the edit in force. The entry points call each other, and the edit must be made once.
local function editing(method, Class, replace)
  return function(self, ...)
    local active = scope.current().rewriter
    while active do
      if active.Class == Class then return method(self, ...) end
      active = active.outer
    end
    return scope.with({ rewriter = new_rewriter(self, Class, replace) }, method, self, ...)
  end
end

local rewrite = {}

--- A second module that computes as this one does, but for the ops that `replace` changes. The two share all their
--- fields: parameters, mode, adapters and hooks. A rewritten model runs tasks and trains like any other.
---@param original lt.Module
---@param replace fun(node: lt.Node, inputs: (lt.Tensor|false)[], original: lt.Tensor): lt.Tensor? as for `graph:rewrite`
---@return lt.Module
function rewrite.rewrite(original, replace)
  check.argument("rewrite", "what it is called on", original, module.kind)
  check.argument("rewrite", "its argument", replace, check.callable)
  local Parent = getmetatable(original)
  local Class = module.class(Parent.__name, Parent) --[[@as table]]
  Class.is_rewritten = true
  for _, name in ipairs(tables.extend({ "__call", "forward" }, Parent.entry_points or NONE)) do
    Class[name] = Parent[name] and editing(Parent[name], Class, replace)
  end
  return fields.share(original, Class)
end

return rewrite
