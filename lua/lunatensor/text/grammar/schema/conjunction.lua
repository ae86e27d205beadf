--- What several schemas, the parts of a conjunction, say together about one value.

local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local numbers = require("lunatensor.text.grammar.schema.numbers")
local tables = require("lunatensor.util.tables")

local conjunction = {}

--- JSON's values fall into these kinds. The type `number` is the integers and the fractions.
conjunction.KINDS = { "null", "boolean", "integer", "fraction", "string", "array", "object" }

---@param value any
---@return string
function conjunction.kind_of(value)
  if type(value) == "number" then return value % 1 == 0 and "integer" or "fraction" end
  if type(value) ~= "table" then return type(value) end
  return value == json.null and "null" or json.is_array(value) and "array" or "object"
end

local function names_type(given, name)
  return given == name or (type(given) == "table" and tables.find(given, name) ~= nil)
end

--- The set of kinds that `type` allows.
---@param parts table[]
---@return table<string, boolean>
function conjunction.kinds(parts)
  local kinds = {}
  for _, kind in ipairs(conjunction.KINDS) do
    local is_number, allowed = kind == "integer" or kind == "fraction", true
    for _, part in ipairs(parts) do
      local given = part.type
      allowed = allowed and (not given or names_type(given, kind) or (is_number and names_type(given, "number")))
    end
    kinds[kind] = allowed
  end
  return kinds
end

--- A text that equal values share, as 1 and 1.0 do, or objects with their keys in another order.
---@param value any
---@return string
function conjunction.identity(value)
  if type(value) == "number" then return numbers.text(value) end
  if type(value) == "string" then return #value .. '"' .. value end
  if type(value) == "boolean" or value == json.null then return tostring(value) end
  local members = tables.map(tables.sorted_keys(value), function(key)
    return conjunction.identity(key) .. ":" .. conjunction.identity(value[key])
  end)
  return conjunction.kind_of(value) .. "(" .. table.concat(members, ",") .. ")"
end

--- The values that are in both lists, in the first one's order.
---@param values any[]
---@param others any[]
---@return any[]
function conjunction.common(values, others)
  local listed, common = {}, {}
  for _, value in jobs.ipairs(others) do
    listed[conjunction.identity(value)] = true
  end
  for _, value in jobs.ipairs(values) do
    if listed[conjunction.identity(value)] then common[#common + 1] = value end
  end
  return common
end

--- The values that `enum` and `const` allow, or nil if there is neither.
---@param parts table[]
---@return any[]?
function conjunction.values(parts)
  local values
  for _, part in ipairs(parts) do
    if part.enum then values = values and conjunction.common(values, part.enum) or part.enum end
    if part.const ~= nil then values = values and conjunction.common(values, { part.const }) or { part.const } end
  end
  return values
end

--- The tightest of the counts that a pair of keywords gives.
---@param parts table[]
---@param suffix "Length"|"Items"|"Properties"
---@return integer least
---@return number most
function conjunction.counts(parts, suffix)
  local least, most = 0, math.huge
  for _, part in ipairs(parts) do
    least, most = math.max(least, part["min" .. suffix] or 0), math.min(most, part["max" .. suffix] or most)
  end
  return least, most
end

return conjunction
