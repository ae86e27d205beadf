--- Values as text: Python's `str`, `repr` and `json.dumps`.

local compat = require("lunatensor.util.compat")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local printing = {}

local NUMBER_STEPS = 20 -- finding the shortest digits takes several tries
local WORDS = { [true] = "True", [false] = "False", [values.none] = "None" }
local NOT_FINITE = { NaN = "nan", Infinity = "inf", ["-Infinity"] = "-inf" }
local ESCAPES = { ["\\"] = "\\\\", ["'"] = "\\'", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

local function escape(character)
  return ESCAPES[character] or ("\\x%02x"):format(character:byte(-1))
end

local function quote(budget, text)
  budget:spend(#text / 4)
  local mark = text:find("'", 1, true) and not text:find('"', 1, true) and '"' or "'"
  return mark .. text:gsub("[%z\1-\31\127\\" .. mark .. "]", escape):gsub("\194[\128-\160\173]", escape) .. mark
end

local function repr(budget, value)
  local kind = values.kind(value)
  if kind == "string" then return quote(budget, value) end
  if kind == "undefined" then return "Undefined" end
  return budget:descend(printing.text, value)
end

local function list_text(budget, list)
  if list.lazy then budget:fail("cannot print a filter's items: add '| list' or '| join'") end
  local items = budget:join(
    tables.map(list, function(item)
      return repr(budget, item)
    end),
    ", "
  )
  if not list.tuple then return "[" .. items .. "]" end
  return "(" .. items .. (#list == 1 and ",)" or ")")
end

local function dict_text(budget, dict)
  local function entry(key)
    return budget:join({ repr(budget, key), repr(budget, dict.fields[key]) }, ": ")
  end
  return "{" .. budget:join(tables.map(dict.keys, entry), ", ") .. "}"
end

--- What `{{ value }}` writes.
---@param budget lt.TemplateBudget
---@return string
function printing.text(budget, value)
  local kind = values.kind(value)
  if kind == "string" then return value end
  if kind == "undefined" then return "" end
  if kind == "list" then return list_text(budget, value) end
  if kind == "dict" then return dict_text(budget, value) end
  if kind ~= "number" then return WORDS[value] or budget:fail("cannot print %s", values.describe(value)) end
  budget:spend(NUMBER_STEPS)
  local numeral = json.encode(value)
  return NOT_FINITE[numeral] or numeral
end

local export

local function export_dict(budget, dict, style, depth)
  local object, names = {}, {}
  for i, key in ipairs(dict.keys) do
    names[i] = type(key) == "string" and export(budget, key, style, depth) or json.encode(key)
    object[names[i]] = budget:descend(export, dict.fields[key], style, depth + 1)
  end
  return style.sort_keys and object or json.ordered(object, names)
end

--- The value as `json.encode` takes it. Pays for the encoding, which copies each piece once at every level above it.
function export(budget, value, style, depth)
  local kind = values.kind(value)
  local bytes = (kind == "string" and #value or 0) + 2 * (style.indent or 0) * depth
  budget:spend((kind == "number" and NUMBER_STEPS or 8) + bytes / 2)
  budget:scan(bytes * depth)
  if kind == "dict" then return export_dict(budget, value, style, depth) end
  if kind == "list" and not value.lazy then
    return json.array(tables.map(value, function(item)
      return budget:descend(export, item, style, depth + 1)
    end))
  end
  if kind == "string" and not compat.utf8.len(value) then
    budget:fail("cannot write text as JSON unless it is UTF-8")
  end
  if kind == "string" or kind == "number" or kind == "boolean" then return value end
  return kind == "none" and json.null or budget:fail("cannot write %s as JSON", values.describe(value))
end

local function ascii_escape(character)
  local code = compat.utf8.codepoint(character)
  if code < 0x10000 then return ("\\u%04x"):format(code) end
  return ("\\u%04x\\u%04x"):format(0xD7C0 + math.floor(code / 1024), 0xDC00 + code % 1024)
end

---@param budget lt.TemplateBudget
---@param style { indent: integer?, spaces: boolean, sort_keys: boolean, ascii: boolean }
---@return string
function printing.json(budget, value, style)
  local text = json.encode(export(budget, value, style, 0), style)
  if style.ascii then
    budget:spend(#text / 2)
    text = text:gsub("[\127\194-\244][\128-\191]*", ascii_escape)
  end
  budget:check_length(#text)
  return text
end

return printing
