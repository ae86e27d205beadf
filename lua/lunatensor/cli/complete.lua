--- What Tab offers in the REPL: globals, and the fields and methods along a path such as `model.tokenizer:en`.

local compat = require("lunatensor.util.compat")
local tables = require("lunatensor.util.tables")

local function add_keys(names, map)
  for key in compat.pairs(type(map) == "table" and map or {}) do
    if type(key) == "string" and key:find("^[A-Za-z][A-Za-z0-9_]*$") then names[key] = true end
  end
end

--- A class keeps its methods in its `__index`; a module's class, in itself and its parents.
local function names_in(value)
  local names, seen = {}, {}
  while value ~= nil and not seen[value] do
    seen[value] = true
    add_keys(names, value)
    local class = getmetatable(value)
    local index = type(class) == "table" and rawget(class, "__index") or nil
    value = type(index) == "function" and class or index
  end
  if seen[require("lunatensor.nn.module").Module] then add_keys(names, require("lunatensor.nn.module").LAZY) end
  return tables.sorted_keys(names)
end

local function matches(environment, word)
  local path, start = word:match("^(.-)([A-Za-z0-9_]*)$")
  local holder, found = environment, {}
  for name in path:gmatch("[^.:]+") do
    holder = holder[name]
  end
  for _, name in ipairs(names_in(holder)) do
    local fits = name:sub(1, #start) == start and holder[name] ~= nil
    if fits and (path:sub(-1) ~= ":" or type(holder[name]) == "function") then found[#found + 1] = path .. name end
  end
  return found
end

--- The texts that could take the place of `text`, which ends in a path.
---@param environment table
---@param text string
---@return string[]
return function(environment, text)
  local before, word = text:match("^(.-)([A-Za-z0-9_.:]*)$")
  local ok, found = pcall(matches, environment, word)
  return tables.map(ok and found or {}, function(match)
    return before .. match
  end)
end
