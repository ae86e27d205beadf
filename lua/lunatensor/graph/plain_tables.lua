--- Nothing tells a module that an item of one of its plain tables, such as a list of layers, has been replaced. So a
--- trace notes the entries that lead to each part, and each call looks at those whose part the trace used.

local class = require("lunatensor.tensor.class")
local protocol = require("lunatensor.tensor.protocol")
local tables = require("lunatensor.util.tables")

local plain_tables = {}

local function entry(state, key, name, path)
  return { state = state, key = key, value = rawget(state, key), name = name, module = path, polled = true }
end

--- Adds to `found`, for each tensor and module in the plain tables of `module`, the entries on the way to it.
---@param module table
---@param path string
---@param found table<table, lt.Dependency[]>
function plain_tables.note(module, path, found)
  local open = {}
  local function visit(state, key, value, way)
    local is_part = class.is(value) or protocol.of(value)
    if not is_part and (type(value) ~= "table" or getmetatable(value) or open[value]) then return end
    local name = way[1] and way[1].name or key
    way = tables.extend(tables.slice(way, 1), { entry(state, key, name, path) })
    if type(key) == "number" then table.insert(way, entry(state, #state + 1, name, path)) end -- The list may grow.
    if is_part then
      found[value] = tables.extend(found[value] or {}, way)
      return
    end
    open[value] = true
    for inner_key, inner in next, value do
      visit(value, inner_key, inner, way)
    end
    open[value] = nil
  end
  for key, value in next, module do
    visit(module, key, value, {})
  end
end

--- An empty table may be a list that has yet to get its first part.
local function add_empty_lists(module, path, entries)
  for key, value in next, module do
    if type(value) == "table" and not getmetatable(value) and next(value) == nil then
      tables.extend(entries, { entry(module, key, key, path), entry(value, 1, key, path) })
    end
  end
end

--- The entries on the way to the parts that were used, to the modules around those, and to their empty lists.
---@param found table<table, lt.Dependency[]>
---@param used table<table, any>
---@param paths table<table, string>
---@return lt.Dependency[]
function plain_tables.of_used(found, used, paths)
  local reached, entries = {}, {}
  for part in next, used do
    local path = paths[part]
    if protocol.of(part) then add_empty_lists(part, path, entries) end
    while path and not reached[path] do
      reached[path], path = true, path:match("^(.*)%.")
    end
  end
  for part, way in next, found do
    if reached[paths[part]] then tables.extend(entries, way) end
  end
  return entries
end

return plain_tables
