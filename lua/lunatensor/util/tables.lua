--- Small helpers for lists and maps.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")

local tables = {}

--- Bytewise order, which unlike `<` ignores the locale.
tables.bytewise = core.bytewise

--- The number keys in order, then the string keys bytewise: the same in every run and on every rank.
---@param map table
---@return any[]
function tables.sorted_keys(map)
  local numbers, strings = {}, {}
  for key in next, map do
    local list = type(key) == "string" and strings or type(key) == "number" and numbers
    if list then list[#list + 1] = key end
  end
  table.sort(numbers)
  table.sort(strings, tables.bytewise)
  return tables.extend(numbers, strings)
end

local function in_order(map, keys)
  local position = 0
  return function()
    position = position + 1
    local key = keys[position]
    return key, key and map[key]
  end
end

--- Like `pairs`, in the order of `sorted_keys`.
---@generic K, V
---@param map table<K, V>
---@return fun(): K, V
function tables.sorted_pairs(map)
  return in_order(map, tables.sorted_keys(map))
end

local function padded_digits(digits)
  return ("0"):rep(20 - #digits) .. digits
end

--- Like `sorted_pairs`, but numbers inside names count by value, so "layers.2" comes before "layers.10".
---@generic K, V
---@param map table<K, V>
---@return fun(): K, V
function tables.named_pairs(map)
  local keys, padded = tables.sorted_keys(map), {}
  for i, key in ipairs(keys) do
    padded[key] = (type(key) == "string" and key:gsub("%d+", padded_digits) or "") .. "\1" .. padded_digits(tostring(i))
  end
  table.sort(keys, function(a, b)
    return tables.bytewise(padded[a], padded[b])
  end)
  return in_order(map, keys)
end

local Ordered = { __pairs = tables.named_pairs }

--- Makes `pairs` go through a table as `named_pairs` does, on a Lua that honours `__pairs`.
---@generic T: table
---@param map T
---@return T map
function tables.ordered(map)
  return setmetatable(map, Ordered)
end

--- Whether it is a table of data, and no object of a class. One that is `ordered` counts.
---@param value any
---@return boolean
function tables.is_plain(value)
  local class = getmetatable(value)
  return type(value) == "table" and (class == nil or class == Ordered)
end

--- A new table with the fields of each argument in turn; nil arguments are skipped.
---@param ... table?
---@return table
function tables.merge(...)
  local merged, floats = {}, nil
  for i = 1, select("#", ...) do
    local fields = select(i, ...) or {}
    local marked = compat.whole_floats[fields]
    floats = floats or marked and {}
    for key, value in next, fields do
      merged[key] = value
      if floats then floats[key] = marked and marked[key] end
    end
  end
  if floats then compat.whole_floats[merged] = floats end
  return merged
end

---@generic T
---@param list T[]
---@param transform fun(item: T, position: integer): any
---@return any[]
function tables.map(list, transform)
  local mapped = {}
  for i = 1, #list do
    mapped[i] = transform(list[i], i)
  end
  return mapped
end

--- Items `first` to `last` (by default the end), as a new list.
---@generic T
---@param list T[]
---@param first integer
---@param last? integer
---@return T[]
function tables.slice(list, first, last)
  local part = {}
  for i = first, math.min(last or #list, #list) do
    part[i - first + 1] = list[i]
  end
  return part
end

--- Appends `items` to `list`, and returns it.
---@param list any[]
---@param items any[]
---@return any[]
function tables.extend(list, items)
  local length = #list
  for i = 1, #items do
    list[length + i] = items[i]
  end
  return list
end

--- The position of the first item that is `wanted`.
---@param list any[]
---@param wanted any
---@return integer?
function tables.find(list, wanted)
  for i = 1, #list do
    if rawequal(list[i], wanted) then return i end
  end
end

--- Whether it is a table whose keys are 1 to n, for some n that may be 0.
---@param value any
---@return boolean
function tables.is_list(value)
  if type(value) ~= "table" then return false end
  local count = 0
  for _ in next, value do
    count = count + 1
    if rawget(value, count) == nil then return false end
  end
  return true
end

return tables
