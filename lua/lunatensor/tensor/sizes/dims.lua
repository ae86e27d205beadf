--- Questions about sizes that may be symbolic. Where the form of the sizes doesn't settle one, the answer comes from
--- the traced call's example values, and the trace gets a guard that keeps it true.

local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local scope = require("lunatensor.tensor.scope")

local dims = {}

local function example_of(symbol)
  return symbol.example
end

---@return integer
local function example(size)
  return expression.substitute(size, example_of) --[[@as integer]]
end

local function guard(left, relation, right)
  local trace = scope.current().trace
  if not trace then return errors.raise("a size from a trace is used outside that trace") end
  trace:guard(left, relation, right)
end

local function first_named(size)
  for _, symbol in ipairs(expression.symbols(size)) do
    if expression.as_symbol(symbol).named then return symbol end
  end
end

--- A branch on `a == b`.
---@param a lt.Dim
---@param b lt.Dim
---@return boolean
function dims.equal(a, b)
  if a == b then return true end
  if type(a - b) == "number" then return false end
  local equal = example(a) == example(b)
  guard(a, equal and "==" or "~=", b)
  return equal
end

--- A branch on `a <= b`.
---@param a lt.Dim
---@param b lt.Dim
---@return boolean
function dims.at_most(a, b)
  if type(a) == "number" and type(b) == "number" then return a <= b end
  if expression.never_negative(b - a) then return true end
  if expression.never_negative(a - b - 1) then return false end
  local holds = example(a) <= example(b)
  guard(a, holds and "<=" or ">", b)
  return holds
end

--- Asserts `a == b` for an op, which raises if this returns false. An axis named in `lt.input` has only a made-up
--- example value, so for such an axis the equality is assumed, and becomes a guard.
---@param a lt.Dim
---@param b lt.Dim
---@return boolean
function dims.require_equal(a, b)
  if a == b or type(a - b) == "number" or not first_named(a - b) then return dims.equal(a, b) end
  local left, right = expression.as_symbol(a), expression.as_symbol(b)
  if right and right.named then
    right.example = example(a)
  elseif left and left.named then
    left.example = example(b)
  end
  guard(a, "==", b)
  return true
end

--- For an op that needs `a <= b`, in the same way.
---@param a lt.Dim
---@param b lt.Dim
---@return boolean
function dims.require_at_most(a, b)
  if type(a) == "number" and type(b) == "number" then return a <= b end
  local settled = expression.never_negative(b - a) or expression.never_negative(a - b - 1)
  if settled or not first_named(a - b) then return dims.at_most(a, b) end
  guard(a, "<=", b)
  return true
end

--- The size that broadcasting `a` against `b` gives, or nil.
---@param a lt.Dim
---@param b lt.Dim
---@return lt.Dim?
function dims.broadcast(a, b)
  if a == b or b == 1 then return a end
  if a == 1 then return b end
  if example(a) ~= example(b) then
    if example(b) == 1 and dims.equal(b, 1) then return a end
    if example(a) == 1 and dims.equal(a, 1) then return b end
  end
  return dims.require_equal(a, b) and (type(b) == "number" and b or a) or nil
end

--- Whether an axis of size `part`, which is known to broadcast to `whole`, is stretched by that.
---@param part lt.Dim
---@param whole lt.Dim
---@return boolean
function dims.stretches(part, whole)
  return part ~= whole and (part == 1 or not dims.equal(part, whole))
end

--- Specializes a size to its example value, and guards the trace on that. Raises for an axis declared dynamic.
---@param size lt.Dim
---@return integer
function dims.pin(size)
  if type(size) == "number" then return size end
  local trace = scope.current().trace
  for _, symbol in ipairs(expression.symbols(size)) do
    local atom = expression.as_symbol(symbol) --[[@as lt.Atom]]
    if atom.named and not (trace and trace:has_guard(symbol, "==", atom.example)) then
      errors.raise("the axis '%s' is dynamic, so it has no one size to read: compute with x:axis(d)", atom.name)
    end
    guard(symbol, "==", atom.example)
  end
  return example(size)
end

--- A size for a message: the traced call's number, or the axis's name if there is no such call.
---@param size lt.Dim
---@return string
function dims.text(size)
  return tostring(type(size) ~= "number" and first_named(size) and size or example(size))
end

---@type fun(a: lt.Dim, b: lt.Dim): lt.Dim
function dims.floor_div(a, b)
  return expression.combine("div", a, b)
end

---@type fun(a: lt.Dim, b: lt.Dim): lt.Dim
function dims.mod(a, b)
  return expression.combine("mod", a, b)
end

---@type fun(a: lt.Dim, b: lt.Dim): lt.Dim
function dims.min(a, b)
  return expression.combine("min", a, b)
end

---@type fun(a: lt.Dim, b: lt.Dim): lt.Dim
function dims.max(a, b)
  return expression.combine("max", a, b)
end

return dims
