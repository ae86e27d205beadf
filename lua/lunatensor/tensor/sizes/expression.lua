--- Symbolic sizes. An expression is a sum of terms, each an integer times a product of atoms; an atom is a symbol,
--- or a floor division, modulo, min or max of two sizes. Expressions are interned and a constant is always a plain
--- integer, so `==` tells whether two sizes are provably equal. `+`, `-` and `*` work on any mix of the two.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")

---@class lt.Atom
---@field id integer orders the factors of a term
---@field kind "symbol"|"div"|"mod"|"min"|"max"
---@field left? lt.Dim
---@field right? lt.Dim
---@field name? string
---@field example? integer a symbol's value in the call that is being traced
---@field named? boolean the user named this symbol, and gave no example

---@class lt.Expression
---@field terms { coefficient: integer, atoms: lt.Atom[], key: string }[]
---@field key string
---@field symbol? lt.Atom if it is nothing more than that
---@operator add(lt.Dim): lt.Dim
---@operator sub(lt.Dim): lt.Dim
---@operator mul(lt.Dim): lt.Dim
---@operator unm: lt.Dim
local Expression = { __name = "symbolic size" }

---@alias lt.Dim integer|lt.Expression

local expression = {}

local interned = setmetatable({}, { __mode = "v" })
local atom_count = 0

local function bounded(estimate)
  if math.abs(estimate) >= 2 ^ 62 then errors.raise("a size overflows: sizes must stay below 2^62") end
end

local function times(a, b)
  bounded((a + 0.0) * b)
  return a * b
end

local function plus(a, b)
  bounded((a + 0.0) + b)
  return a + b
end

local function terms_of(size)
  if type(size) ~= "number" then return size.terms end
  return { { coefficient = size, atoms = {}, key = "" } }
end

local function by_key(a, b)
  return #a.key > #b.key or (#a.key == #b.key and a.key < b.key)
end

local function by_id(a, b)
  return a.id < b.id
end

--- Adds up like terms, and interns the result.
local function sum_of(terms)
  local like, merged, keys = {}, {}, {}
  for _, term in ipairs(terms) do
    local before = like[term.key] and like[term.key].coefficient or 0
    like[term.key] = { coefficient = plus(before, term.coefficient), atoms = term.atoms, key = term.key }
  end
  for _, term in pairs(like) do
    if term.coefficient ~= 0 then merged[#merged + 1] = term end
  end
  if #merged == 0 then return 0 end
  if #merged == 1 and merged[1].key == "" then return merged[1].coefficient end
  table.sort(merged, by_key)
  for i, term in ipairs(merged) do
    keys[i] = term.coefficient .. ":" .. term.key
  end
  local key = table.concat(keys, "+")
  local sum = interned[key]
  if not sum then
    local atom = #merged == 1 and merged[1].coefficient == 1 and #merged[1].atoms == 1 and merged[1].atoms[1]
    local symbol = atom and atom.kind == "symbol" and atom or nil
    sum = setmetatable({ terms = merged, key = key, symbol = symbol, sums = {}, products = {} }, Expression)
    interned[key] = sum
  end
  return sum
end

local function new_term(coefficient, atoms)
  table.sort(atoms, by_id)
  local ids = {}
  for i, atom in ipairs(atoms) do
    ids[i] = atom.id
  end
  return { coefficient = coefficient, atoms = atoms, key = table.concat(ids, "*") }
end

local function joined(first, second)
  local all = { compat.unpack(first) }
  for i = 1, #second do
    all[#first + i] = second[i]
  end
  return all
end

local function add(a, b)
  return sum_of(joined(terms_of(a), terms_of(b)))
end

local function multiply(a, b)
  local products = {}
  for _, left in ipairs(terms_of(a)) do
    for _, right in ipairs(terms_of(b)) do
      products[#products + 1] = new_term(times(left.coefficient, right.coefficient), joined(left.atoms, right.atoms))
    end
  end
  return sum_of(products)
end

--- Sums and products are memoized on the expression, since every layer of a model repeats the same few.
local function remembered(field, compute)
  return function(a, b)
    if type(a) == "number" then
      a, b = b, a
    end
    local known = a[field]
    known[b] = known[b] or compute(a, b)
    return known[b]
  end
end

Expression.__add = remembered("sums", add)
Expression.__mul = remembered("products", multiply)

function Expression.__unm(a)
  return a * -1
end

function Expression.__sub(a, b)
  return a + b * -1
end

local function of_atom(atom)
  return sum_of({ new_term(1, { atom }) })
end

local function new_atom(atom)
  atom_count = atom_count + 1
  atom.id = atom_count
  return atom
end

--- A new symbol, which stands for an integer that is 0 or more.
---@param name string
---@param example integer
---@param named? boolean
---@return lt.Expression
function expression.symbol(name, example, named)
  return of_atom(new_atom({ kind = "symbol", name = name, example = example, named = named })) --[[@as lt.Expression]]
end

--- The symbol that a size is, if it is nothing more.
---@param size lt.Dim
---@return lt.Atom?
function expression.as_symbol(size)
  return type(size) ~= "number" and size.symbol or nil
end

--- Whether it is 0 or more for all values of its symbols, as far as its form shows.
---@param size lt.Dim
---@return boolean
function expression.never_negative(size)
  local sure = expression.never_negative
  for _, term in ipairs(terms_of(size)) do
    if term.coefficient < 0 then return false end
    for _, atom in ipairs(term.atoms) do
      local left, right = atom.left, atom.right
      if left and right then
        local either = atom.kind == "max" and (sure(left) or sure(right))
        if not (either or (sure(right) and (atom.kind == "mod" or sure(left)))) then return false end
      end
    end
  end
  return true
end

--- `a / b`, if the division provably leaves nothing over.
---@param a lt.Dim
---@param b lt.Dim
---@return lt.Dim?
function expression.quotient(a, b)
  if b == 0 then return nil end
  if a == b then return 1 end
  local divisor, quotients = terms_of(b), {}
  if #divisor > 1 then return nil end
  for i, term in ipairs(terms_of(a)) do
    local atoms, cancelled = {}, 0
    for _, atom in ipairs(term.atoms) do
      if atom == divisor[1].atoms[cancelled + 1] then
        cancelled = cancelled + 1
      else
        atoms[#atoms + 1] = atom
      end
    end
    if cancelled < #divisor[1].atoms or term.coefficient % divisor[1].coefficient ~= 0 then return nil end
    quotients[i] = new_term(math.floor(term.coefficient / divisor[1].coefficient), atoms)
  end
  return sum_of(quotients)
end

local function divisor_of(b)
  return b ~= 0 and b or errors.raise("a size is divided by zero")
end

local ON_INTEGERS = {
  div = function(a, b)
    return math.floor((a - a % divisor_of(b)) / b)
  end,
  mod = function(a, b)
    return a % divisor_of(b)
  end,
  min = math.min,
  max = math.max,
}

local function ordered(a, b)
  if expression.never_negative(b - a) then return a, b end
  if expression.never_negative(a - b) then return b, a end
end

-- A symbolic divisor may be 0, and then the division must still raise: only constants cancel.
local SIMPLIFIED = {
  div = function(a, b)
    return type(divisor_of(b)) == "number" and expression.quotient(a, b) or nil
  end,
  mod = function(a, b)
    return type(divisor_of(b)) == "number" and expression.quotient(a, b) and 0 or nil
  end,
  min = function(a, b)
    return (ordered(a, b))
  end,
  max = function(a, b)
    return (select(2, ordered(a, b)))
  end,
}

local function key_of(size)
  return type(size) == "number" and size or size.key
end

--- Floor division, modulo, min or max, with Lua's semantics.
---@param kind "div"|"mod"|"min"|"max"
---@param a lt.Dim
---@param b lt.Dim
---@return lt.Dim
function expression.combine(kind, a, b)
  if type(a) == "number" and type(b) == "number" then return ON_INTEGERS[kind](a, b) end
  local simple = SIMPLIFIED[kind](a, b)
  if simple then return simple end
  local key = kind .. "(" .. key_of(a) .. "," .. key_of(b) .. ")"
  local atom = interned[key] or new_atom({ kind = kind, left = a, right = b })
  interned[key] = atom
  return of_atom(atom)
end

--- Puts `value_of(symbol)`, an integer or another size, in place of each symbol; nil leaves one as it is.
---@param size lt.Dim
---@param value_of fun(symbol: lt.Atom): lt.Dim?
---@return lt.Dim
function expression.substitute(size, value_of)
  if type(size) == "number" then return size end
  if size.symbol then return value_of(size.symbol) or size end
  local terms, sum = size.terms, 0 ---@type table[], lt.Dim
  for i = 1, #terms do
    local product, atoms = terms[i].coefficient, terms[i].atoms ---@type lt.Dim, lt.Atom[]
    for j = 1, #atoms do
      local atom = atoms[j]
      local factor
      if atom.kind == "symbol" then
        factor = value_of(atom) or of_atom(atom)
      else
        local left, right = expression.substitute(atom.left, value_of), expression.substitute(atom.right, value_of)
        factor = expression.combine(atom.kind --[[@as "div"]], left, right)
      end
      product = (type(product) == "number" and type(factor) == "number") and times(product, factor) or product * factor
    end
    sum = sum + product
  end
  return sum
end

--- The same for each size of a list.
---@param sizes lt.Dim[]
---@param value_of fun(symbol: lt.Atom): lt.Dim?
---@return lt.Dim[]
function expression.substitute_all(sizes, value_of)
  local values = {}
  for i = 1, #sizes do
    values[i] = expression.substitute(sizes[i], value_of)
  end
  return values
end

--- The symbols in a size, each once, as expressions.
---@param size lt.Dim
---@return lt.Expression[]
function expression.symbols(size)
  local found, seen = {}, {}
  expression.substitute(size, function(symbol)
    found[#found + 1], seen[symbol] = not seen[symbol] and of_atom(symbol) or nil, true
  end)
  return found
end

---@param value any
---@return boolean
function expression.is(value)
  return getmetatable(value) == Expression
end

local FORMS = { div = "(%s // %s)", mod = "(%s %% %s)", min = "min(%s, %s)", max = "max(%s, %s)" }

local function operand_text(atom, size)
  local grouped = (atom.kind == "div" or atom.kind == "mod") and tostring(size):find("[ *]")
  return grouped and "(" .. tostring(size) .. ")" or tostring(size)
end

local function term_text(term)
  local magnitude = math.abs(term.coefficient)
  local factors = (magnitude ~= 1 or #term.atoms == 0) and { magnitude } or {}
  for _, atom in ipairs(term.atoms) do
    factors[#factors + 1] = atom.name
      or FORMS[atom.kind]:format(operand_text(atom, atom.left), operand_text(atom, atom.right))
  end
  return (term.coefficient < 0 and " - " or " + ") .. table.concat(factors, "*")
end

function Expression:__tostring()
  local parts = {}
  for i, term in ipairs(self.terms) do
    parts[i] = term_text(term)
  end
  return (table.concat(parts):gsub("^ %+ ", ""):gsub("^ %- ", "-"))
end

return expression
