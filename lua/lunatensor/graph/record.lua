--- Tracing a function: its arguments become inputs with symbolic sizes, and its results become outputs.

local Trace = require("lunatensor.graph.trace")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local protocol = require("lunatensor.tensor.protocol")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")

local record = {}

--- Describes an argument without giving one.
---@class lt.Input
---@field shape? (integer|string)[]
---@field dtype? lt.Dtype
---@field size? string
local Input = { __name = "input" }

function Input:__tostring()
  if self.size then return "input size " .. self.size end
  return "input " .. self.dtype .. " [" .. table.concat(self.shape, ", ") .. "]"
end

local NAME = check.kind("a name", function(value)
  return type(value) == "string" and value:find("^[A-Za-z_]")
end)
local SHAPE = check.list_of(check.either(check.count, NAME))

--- An argument for `lt.trace`: a tensor of that shape, in which a name is a dynamic axis; or, given just a name, a size.
---@param shape (integer|string)[]|string
---@param dtype? lt.Dtype float32 by default
---@return lt.Input
function record.input(shape, dtype)
  if NAME.accept(shape) and dtype == nil then return setmetatable({ size = shape }, Input) end
  shape = check.argument("input", "the shape", shape, SHAPE)
  if #shape > shapes.MAX_RANK then errors.raise("input: a tensor has at most 8 axes, not %d", #shape) end
  dtype = check.argument("input", "the dtype", dtype, check.default(dtypes.kind, "float32"))
  return setmetatable({ shape = shape, dtype = dtype }, Input)
end

--- Makes the symbol for each named axis. No real call gives those an example size, so they get 3, 5, 7 and so on: the
--- trace then never mistakes two axes for equal, or one for a broadcast.
local function named_symbols()
  local symbols, count = {}, 0
  return function(name)
    if type(name) == "number" then return name end
    if not symbols[name] then
      count = count + 1
      symbols[name] = expression.symbol(name, 2 * count + 1, true)
    end
    return symbols[name]
  end
end

--- "[1].input_ids" is "input_ids" if it is the only argument, and otherwise "argument1.input_ids".
local function argument_name(path, count)
  return count == 1 and path:match("^%[1%]%.(.*)") or (path:gsub("^%[(%d+)%]", "argument%1"))
end

local function stand_in(trace, leaf, name, named)
  if size.is(leaf) then return size.wrap(expression.symbol(name, leaf:value())) end
  if not class.is(leaf) then
    if leaf.size then return size.wrap(named(leaf.size)) end
    return trace:input(name, { _shape = tables.map(leaf.shape, named), _dtype = leaf.dtype })
  end
  local shape = tables.map(leaf._shape, function(dim, axis)
    return expression.symbol(name .. ":axis(" .. axis .. ")", type(dim) == "number" and dim or 2)
  end)
  return trace:input(name, { _shape = shape, _dtype = leaf._dtype })
end

--- The signature for a list of arguments, with its length in `n`, that holds the trace's inputs in their order.
---@param trace lt.Trace
---@param arguments table
---@return lt.Signature
function record.arguments(trace, arguments)
  local function is_leaf(value)
    return size.is(value) or (class.is(value) and value._trace == trace)
  end
  local leaves, skeleton, paths = tree.flatten(arguments, is_leaf)
  local position = 0
  leaves = tables.map(leaves, function(leaf, i)
    if size.is(leaf) then return { path = argument_name(paths[i], arguments.n), dim = leaf._dim } end
    position = position + 1
    return { path = leaf._value.name, position = position }
  end)
  return { skeleton = skeleton, leaves = leaves }
end

--- The outputs and the signature for a list of results, with its length in `n`. Call it while recording.
---@param trace lt.Trace
---@param results table
---@return lt.Value[], lt.Signature
function record.results(trace, results)
  local leaves, skeleton, paths = tree.flatten(results)
  local outputs = {}
  local signature = { skeleton = skeleton, leaves = {} }
  for i, leaf in ipairs(leaves) do
    if class.is(leaf) then outputs[#outputs + 1] = trace:value_of(leaf) end
    local path = argument_name(paths[i], results.n):gsub("^argument", "result")
    signature.leaves[i] = { path = path, dim = size.to_dim(leaf), position = class.is(leaf) and #outputs or nil }
  end
  return outputs, signature
end

local function check_unchanged(skeleton, arguments, stand_ins)
  local after = {}
  local changed = tree.match(skeleton, arguments, after) ~= nil
  for i, leaf in ipairs(stand_ins) do
    changed = changed or not rawequal(after[i], leaf)
  end
  if changed then errors.raise("trace: the function changed a table that it was given, which a graph cannot repeat") end
end

---@class lt.RecordOptions
---@field held? table<lt.Tensor, true> tensors among the arguments that are to be held by reference
---@field loose? boolean
---@field trace? lt.Trace a new one to record in

--- Traces `f` on a list of arguments, with its length in `n`. Tensors and sizes in it are examples, whose every size
--- is dynamic until it is read.
---@param f function|table
---@param arguments table
---@param options lt.RecordOptions
---@return lt.Graph
function record.call(f, arguments, options)
  local leaves, skeleton, paths = tree.flatten(arguments, function(value)
    return getmetatable(value) == Input or (tree.is_leaf(value) and not (options.held and options.held[value]))
  end)
  local trace, named = options.trace or Trace.new(), named_symbols()
  return trace:recording(function()
    local stand_ins = tables.map(leaves, function(leaf, i)
      return stand_in(trace, leaf, argument_name(paths[i], arguments.n), named)
    end)
    local given = tree.build(skeleton, stand_ins)
    local signature = tables.merge(record.arguments(trace, given), { loose = options.loose })
    for i = 1, given.n do
      if protocol.of(given[i]) then trace:name_parts(given[i]) end
    end
    local outputs, results = record.results(trace, compat.pack(f(compat.unpack(given, 1, given.n))))
    check_unchanged(skeleton, given, stand_ins)
    return trace:finish({ outputs = outputs, _arguments = signature, _results = results })
  end)
end

record.argument_name = argument_name

return record
