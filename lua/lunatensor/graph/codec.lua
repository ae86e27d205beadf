--- Attributes, sizes and skeletons as JSON values, for graph.json. Decoding raises on anything that it doesn't know.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local codec = {}

local COMBINATIONS = { div = true, mod = true, min = true, max = true }
local NON_FINITE = { inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0 }

--- Raises unless `value` is of that Lua type, or is an "integer" or a "list".
---@generic T
---@param value T
---@param kind string
---@param what string
---@return T
function codec.expect(value, kind, what)
  local fits = type(value) == kind or (kind == "integer" and compat.number_kind(value) == kind)
  if value ~= json.null and (fits or (kind == "list" and json.is_array(value))) then return value end
  error(("%s must be %s %s, not %s"):format(what, kind == "integer" and "an" or "a", kind, errors.describe(value)), 0)
end

--- A JSON array of `transform`'s results.
---@param list any[]
---@param transform function
---@return any[]
function codec.array(list, transform)
  return json.array(tables.map(list, transform))
end

--- Returns the function that encodes a value. Symbols are numbered as they are met, and appended to `symbols`.
---@param symbols lt.Atom[]
---@return fun(data: any): any
function codec.encoder(symbols)
  local encode
  local function encode_atom(atom)
    if atom.kind ~= "symbol" then return json.array({ atom.kind, encode(atom.left), encode(atom.right) }) end
    symbols[tables.find(symbols, atom) or #symbols + 1] = atom
    return tables.find(symbols, atom)
  end
  local function encode_term(term)
    return json.array(tables.extend({ term.coefficient }, tables.map(term.atoms, encode_atom)))
  end
  function encode(data)
    if data ~= data or data == math.huge or data == -math.huge then
      return { float = data ~= data and "nan" or data > 0 and "inf" or "-inf" }
    end
    if type(data) == "number" or type(data) == "string" or type(data) == "boolean" then return data end
    if expression.is(data) then return { size = codec.array(data.terms, encode_term) } end
    if type(data) ~= "table" or getmetatable(data) then
      errors.raise("save: the graph takes or returns %s, which cannot be saved", errors.describe(data))
    end
    if tables.is_list(data) then return codec.array(data, encode) end
    local fields = {}
    for name, field in pairs(data) do
      fields[name] = encode(field)
    end
    return { fields = fields }
  end
  return encode
end

--- Returns the function that undoes the encoder's work.
---@param symbols lt.Expression[]
---@return fun(data: any): any
function codec.decoder(symbols)
  local decode
  local function decode_size(data)
    local size = decode(data)
    return expression.is(size) and size or codec.expect(size, "integer", "a size")
  end
  local function decode_atom(atom)
    if type(atom) ~= "table" then return codec.expect(symbols[atom], "table", "symbol " .. errors.describe(atom)) end
    if not COMBINATIONS[atom[1]] then error("sizes cannot be combined by " .. errors.describe(atom[1]), 0) end
    return expression.combine(atom[1], decode_size(atom[2]), decode_size(atom[3]))
  end
  local function decode_sum(terms)
    local sum = 0
    for _, term in ipairs(codec.expect(terms, "list", "a size")) do
      local product = codec.expect(codec.expect(term, "list", "a term")[1], "integer", "a coefficient")
      for i = 2, #term do
        product = product * decode_atom(term[i])
        if expression.is(product) and #product.terms > 1 then error("a size is not in its normal form", 0) end
      end
      sum = sum + product
    end
    return sum
  end
  function decode(data)
    if type(data) ~= "table" then return data end
    if json.is_array(data) then return tables.map(data, decode) end
    if data.size then return decode_sum(data.size) end
    if data.float then return codec.expect(NON_FINITE[data.float], "number", "a float") end
    local fields = {}
    for name, field in pairs(codec.expect(data.fields, "table", "'fields'")) do
      fields[name] = decode(field)
    end
    return fields
  end
  return decode
end

return codec
