--- JSON, as Python reads and writes it. Integers and floats stay apart, and so do `[]` and `{}`.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local json = {}

local MAX_DEPTH = 200

--- JSON's null.
json.null = setmetatable({}, {
  __name = "null",
  __tostring = function()
    return "null"
  end,
})

local Array = { __name = "list" }

---@type table<table, string[]>
local key_orders = setmetatable({}, { __mode = "k" })

-- LuaJIT cannot tell 3.0 from 3. There, such a float is either boxed, or noted beside the table that holds it.
local Float, whole_floats = { __name = "number" }, compat.whole_floats

--- A number that is written as a float even if it is whole. Only `encode` and chat templates understand the result.
---@param number number
---@return any
function json.float(number)
  if compat.number_kind(number * 1.0) == "float" then return number * 1.0 end
  return setmetatable({ value = number }, Float)
end

--- The number in a box that `float` made, or nil for any other value.
---@param value any
---@return number?
function json.boxed_float(value)
  return getmetatable(value) == Float and value.value or nil
end

--- `container[key]`, as from `json.float` if it was a float in the text that the container was decoded from.
---@param container table
---@param key any
---@return any
function json.field(container, key)
  local value, floats = container[key], whole_floats[container]
  return floats and floats[key] and type(value) == "number" and json.float(value) or value
end

--- Makes a field's number count as a float, for `field` and `encode`, while it stays a plain number.
---@param container table
---@param key any
function json.mark_float(container, key)
  if compat.has_integers then return end
  whole_floats[container] = whole_floats[container] or {}
  whole_floats[container][key] = true
end

--- Makes `copy` write as floats the fields that `original` does, and returns it. `tables.merge` does so unasked.
---@param copy table
---@param original table
---@return table copy
function json.keep_floats(copy, original)
  for key in pairs(whole_floats[original] or {}) do
    json.mark_float(copy, key)
  end
  return copy
end

--- Marks a list so that it is written as `[]` when empty. An unmarked empty table is `{}`.
---@param list? any[]
---@return any[]
function json.array(list)
  return setmetatable(list or {}, Array)
end

---@param value any
---@return boolean
function json.is_array(value)
  return tables.is_list(value) and (value[1] ~= nil or getmetatable(value) == Array)
end

---@param value any
---@return boolean
function json.is_object(value)
  return type(value) == "table" and value ~= json.null and not json.boxed_float(value) and not json.is_array(value)
end

--- Fixes the order in which an object's keys are listed and written. Keys left out follow, sorted.
---@param object table
---@param keys any[]
---@return table object
function json.ordered(object, keys)
  key_orders[object] = keys
  return object
end

--- Whether the order of its keys is fixed.
---@param object table
---@return boolean
function json.has_order(object)
  return key_orders[object] ~= nil
end

--- An object's keys: sorted, unless it was decoded with `ordered` or given to `json.ordered`.
---@param object table
---@return any[]
function json.keys(object)
  local keys, listed, others = {}, {}, {}
  for _, key in ipairs(key_orders[object] or {}) do
    if object[key] ~= nil and not listed[key] then
      keys[#keys + 1], listed[key] = key, true
    end
  end
  for key in next, object do
    others[key] = not listed[key] or nil
  end
  return tables.extend(keys, tables.sorted_keys(others))
end

---@class lt.JsonDecodeOptions
---@field keep_null? boolean null is `json.null` in objects too, where it is otherwise left out
---@field ordered? boolean remember the order of each object's keys
---@field unique_keys? boolean refuse a repeated key, whose last value otherwise wins
---@field packed? table<string, true> keys, two levels down, whose contents come as a string (src/text/packed.h)
---@field first_line? integer the number, in messages, of the text's first line

---@param text string
---@param name? string the file's name, for messages
---@param options? lt.JsonDecodeOptions
---@return any
function json.decode(text, name, options)
  local state = tables.merge(options)
  state.text, state.null, state.empty_array, state.key_orders, state.blocks = text, json.null, Array, key_orders, {}
  state.whole_floats = whole_floats
  local outcome, result, line = core.json_step(nil, state)
  while outcome == "more" do
    jobs.pause()
    outcome, result, line = core.json_step(result, state)
  end
  if outcome == "done" then return result end
  errors.raise("%s, line %d: not valid JSON: %s", name or "the text", line + (state.first_line or 1) - 1, result)
end

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\b"] = "\\b", ["\f"] = "\\f" }
ESCAPES["\n"], ESCAPES["\r"], ESCAPES["\t"] = "\\n", "\\r", "\\t"

local function escape(character)
  return ESCAPES[character] or ("\\u%04x"):format(character:byte())
end

local function encode_string(text)
  if not compat.utf8.len(text) then
    errors.raise("cannot write %s as JSON: it is not valid UTF-8", errors.describe(text))
  end
  return '"' .. text:gsub('[%z\1-\31"\\]', escape) .. '"'
end

local function encode_float(number)
  if number ~= number then return "NaN" end
  if math.abs(number) == math.huge then return number > 0 and "Infinity" or "-Infinity" end
  if number % 1 == 0 and math.abs(number) < 1e16 then return ("%.0f.0"):format(number) end
  local text
  for digits = 1, 17 do
    text = ("%." .. digits .. "g"):format(number):gsub("[^-+e0-9]+", ".")
    if tonumber(text) == number then break end
  end
  return text:find("[.e]") and text or text .. ".0"
end

local function encode_number(number)
  return compat.number_kind(number) == "integer" and ("%d"):format(number) or encode_float(number)
end

local encode

local function encode_members(object, options, depth)
  local colon, members, count = (options.indent or options.spaces) and ": " or ":", {}, 0
  for i, key in ipairs(json.keys(object)) do
    local name = type(key) == "number" and encode_number(key) or key
    members[i] = encode_string(name) .. colon .. encode(json.field(object, key), options, depth)
  end
  for _ in next, object do
    count = count + 1
  end
  if count > #members then errors.raise("cannot write a table as JSON unless its keys are strings or numbers") end
  return members
end

local function enclose(open, parts, close, options, depth)
  if not options.indent or #parts == 0 then
    return open .. table.concat(parts, options.spaces and ", " or ",") .. close
  end
  local outer, inner = "\n" .. (" "):rep(options.indent * depth), "\n" .. (" "):rep(options.indent * (depth + 1))
  return open .. inner .. table.concat(parts, "," .. inner) .. outer .. close
end

function encode(value, options, depth)
  local kind = type(value)
  if kind == "string" then return encode_string(value) end
  if kind == "number" then return encode_number(value) end
  if kind == "boolean" then return tostring(value) end
  if kind == "nil" or rawequal(value, json.null) then return "null" end
  if kind ~= "table" then errors.raise("cannot write %s as JSON", errors.describe(value)) end
  if json.boxed_float(value) then return encode_float(value.value) end
  if depth == MAX_DEPTH then
    errors.raise("cannot write a table as JSON if it holds itself or is nested more than %d deep", MAX_DEPTH)
  end
  jobs.pause()
  if not json.is_array(value) then
    return enclose("{", encode_members(value, options, depth + 1), "}", options, depth)
  end
  local items = tables.map(value, function(_, i)
    return encode(json.field(value, i), options, depth + 1)
  end)
  return enclose("[", items, "]", options, depth)
end

---@class lt.JsonEncodeOptions
---@field indent? integer spaces a level; without it, one line
---@field spaces? boolean a space after each comma and colon of that one line

--- Keys come in the order of `json.keys`, and floats in the fewest digits that give them back.
---@param value any
---@param options? lt.JsonEncodeOptions
---@return string
function json.encode(value, options)
  return encode(value, options or {}, 0)
end

---@param path string
---@param options? lt.JsonDecodeOptions
---@return any
function json.read(path, options)
  return json.decode(require("lunatensor.util.files").read(path), path, options)
end

--- The contents of a JSON file: indented, with a final newline.
---@param value any
---@return string
function json.document(value)
  return json.encode(value, { indent = 2 }) .. "\n"
end

---@param path string
---@param value any
function json.write(path, value)
  require("lunatensor.util.files").write(path, json.document(value))
end

return json
