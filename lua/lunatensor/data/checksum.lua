--- A running checksum of examples, which tells whether a run is resumed on the same data. Checkpoints store it, so
--- what it gives for numbers and lists can never change.

local class = require("lunatensor.tensor.class")
local tables = require("lunatensor.util.tables")

local checksum = { START = 1 }

local MODULUS, MULTIPLIER, FRACTION = 2147483647, 48271, 1048576
local floor, huge = math.floor, math.huge

local function add_number(hash, number)
  if not (number < huge and number > -huge) then number = 1 end
  return (hash * MULTIPLIER + floor(number * FRACTION % MODULUS)) % MODULUS
end

--- Adds a number, a boolean, nil, a tensor, or nested lists of them.
---@param hash integer
---@param value any
---@return integer
function checksum.add(hash, value)
  if type(value) ~= "table" then return add_number(hash, type(value) == "number" and value or value and 1 or 0) end
  if class.is(value) then return checksum.add(hash, value:totable()) end
  for i = 1, #value do
    local item = value[i]
    hash = type(item) == "number" and add_number(hash, item) or checksum.add(hash, item)
  end
  return add_number(hash, #value)
end

local DEEPEST = 8

--- Adds a row as the user gave it, with its strings and the names of its fields.
---@param hash integer
---@param value any
---@param depth? integer what lies deeper in a row, such as a reference back to it, is left out
---@return integer
function checksum.add_row(hash, value, depth)
  if type(value) == "string" then
    for i = 1, #value do
      hash = (hash * MULTIPLIER + value:byte(i)) % MODULUS
    end
    return hash
  end
  if type(value) ~= "table" or class.is(value) then return checksum.add(hash, value) end
  for key, item in tables.sorted_pairs((depth or 0) < DEEPEST and value or {}) do
    hash = checksum.add_row(checksum.add_row(hash, key), item, (depth or 0) + 1)
  end
  return hash
end

return checksum
