--- Finding columns by name, whatever their case and the spaces around them.

local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local columns = {}

local MOST_LISTED = 20

--- The form in which names are compared.
---@param name string
---@return string
function columns.fold(name)
  return core.lowercase(text.trim(name))
end

--- The positions in `names` of those that are `wanted`. An exact match stands alone.
---@param names string[]
---@param wanted string
---@return integer[]
function columns.matches(names, wanted)
  local exact, folded, key = {}, {}, columns.fold(wanted)
  for position, name in ipairs(names) do
    if name == wanted then exact[#exact + 1] = position end
    if columns.fold(name) == key then folded[#folded + 1] = position end
  end
  return #exact > 0 and exact or folded
end

--- What to say when `wanted` is not among `names`.
---@param names string[]
---@param wanted string
---@return string
function columns.missing(names, wanted)
  local shown = tables.map(tables.slice(names, 1, MOST_LISTED), function(name)
    return name:sub(1, 100)
  end)
  local listed = table.concat(tables.map(shown, errors.describe), ", ") .. (#names > MOST_LISTED and ", ..." or "")
  return ("no column %s among %s%s"):format(errors.describe(wanted), listed, check.suggest(wanted, shown))
end

--- The columns that the option `columns` asks for by name.
---@param wanted? table<string, string|integer>
---@return string[]
function columns.names(wanted)
  local names = {}
  for _, column in tables.sorted_pairs(wanted or {}) do
    if type(column) == "string" then names[#names + 1] = column end
  end
  return names
end

return columns
