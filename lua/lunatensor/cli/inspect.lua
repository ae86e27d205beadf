--- Values as the REPL shows them: tables in Lua's syntax, and objects as they print.

local compat = require("lunatensor.util.compat")
local tables = require("lunatensor.util.tables")

local WIDTH, MOST_FIELDS, MOST_LEVELS = 100, 100, 4

local function quoted(text)
  local escaped = ("%q"):format(text):gsub("\\\n", "\\n")
  if compat.utf8.len(text) then return escaped end
  return (escaped:gsub("[\128-\255]", function(byte)
    return "\\" .. byte:byte()
  end))
end

local function has_own_text(value)
  local class = getmetatable(value)
  return type(class) == "table" and rawget(class, "__tostring") ~= nil
end

local function keys_of(map)
  local keys = tables.sorted_keys(map)
  for key in next, map do
    if type(key) ~= "string" and type(key) ~= "number" then keys[#keys + 1] = key end
  end
  return keys
end

local function enclose(parts)
  local line = table.concat(parts, ", ")
  if #line <= WIDTH and not line:find("\n") then return #parts == 0 and "{}" or "{ " .. line .. " }" end
  local lines = { "" }
  for _, part in ipairs(parts) do -- Numbers share lines, and anything else has its own.
    local last = lines[#lines]
    local shares = tonumber(part) and tonumber(last:match("(%S+),$") or "") and #last + #part < WIDTH
    lines[#lines + (shares and 0 or 1)] = (shares and last .. " " or "") .. part .. ","
  end
  return "{" .. table.concat(lines, "\n"):gsub("\n", "\n  ") .. "\n}"
end

local function show(value, outer)
  if type(value) == "string" then return quoted(value) end
  if type(value) ~= "table" or has_own_text(value) then return tostring(value) end
  if tables.find(outer, value) then return "<cycle>" end
  if #outer == MOST_LEVELS then return next(value) == nil and "{}" or "{ ... }" end
  local inner, keys, is_list = tables.extend({ value }, outer), keys_of(value), tables.is_list(value)
  local parts = tables.map(tables.slice(keys, 1, MOST_FIELDS), function(key)
    local is_name = type(key) == "string" and key:find("^[A-Za-z_][A-Za-z0-9_]*$")
    local label = is_list and "" or is_name and key .. " = " or "[" .. show(key, inner) .. "] = "
    return label .. show(rawget(value, key), inner)
  end)
  if #keys > MOST_FIELDS then parts[#parts + 1] = ("... (%d more)"):format(#keys - MOST_FIELDS) end
  return enclose(parts)
end

---@param value any
---@return string
return function(value)
  return show(value, {})
end
