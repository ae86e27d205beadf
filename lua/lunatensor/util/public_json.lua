--- `lt.json`: JSON for programs, such as a tool's result or a schema. What is decoded and encoded again is the same
--- value.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")

local public = {}

--- JSON's null, which unlike nil can stand in a list or an object.
public.null = json.null

--- The value of a JSON text. Objects keep the order of their keys, null is `lt.json.null`, and `[]` stays apart from
--- `{}`.
---@param text string the JSON
---@return any
function public.decode(text)
  return json.decode(
    check.argument("decode", "the text", text, check.string),
    nil,
    { ordered = true, keep_null = true }
  )
end

---@class lt.EncodeJsonOptions
---@field indent? integer spaces for each level; without it, one line

--- A value as JSON. Keys are in their decoded order, or else sorted, and an empty table is `{}`.
---@param value any booleans, numbers, strings, `lt.json.null`, and tables of them
---@param options? lt.EncodeJsonOptions
---@return string
function public.encode(value, options)
  local text = json.encode(value, check.options("encode", options, { indent = check.count }))
  local word = (text:find("NaN", 1, true) or text:find("Infinity", 1, true))
    and text:gsub("\\.", ""):gsub('"[^"]*"', ""):match("[NI]%a+")
  if word then errors.raise("encode: JSON has no %s", word) end
  return text
end

--- Marks a list, so that it is written as `[]` when it is empty.
---@param list? any[] by default a new one
---@return any[]
function public.array(list)
  return json.array(check.argument("array", "the list", list or {}, check.list))
end

--- Marks a whole number, so that it is written as `2.0` on LuaJIT too. Only `encode` and chat templates take the
--- result.
---@param number number the value
---@return any
function public.float(number)
  return json.float(check.argument("float", "the number", number, check.number))
end

return public
