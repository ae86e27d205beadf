--- Reading a request's JSON, and failing in OpenAI's form.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local requests = {}

---@class lt.Failure
---@field status integer
---@field message string
---@field param? string the field at fault
---@field code? string
---@field headers? table<string, string>

--- Ends the request with the status 400.
---@param param string? the field at fault
---@param format string
---@param ... any
---@return any never
function requests.refuse(param, format, ...)
  error({ status = 400, param = param, message = format:format(...) }, 0)
end

--- What a caught error means to the client. The library's own errors are about what it was asked for, and those that
--- Lua raises inside it have a file and a line.
---@param problem any
---@return lt.Failure
function requests.failure_of(problem)
  if type(problem) == "table" and problem.status then return problem end
  local message = errors.cause(problem):gsub("^start: ", "")
  if message:find("^out of memory") or message:find("^[%w_]+: out of memory") or message == "not enough memory" then
    return { status = 503, message = message, code = "out_of_memory" }
  end
  if tostring(problem):find("^[^\n:]*lunatensor/[^\n:]*%.lua:%d+: ") then return { status = 500, message = message } end
  return {
    status = 400,
    message = message,
    code = message:find("^the prompt has %d+") and "context_length_exceeded" or nil,
  }
end

-- A message may quote a path, or a text that was cut inside a character.
local function valid_text(text)
  return compat.utf8.len(text) and text or text:gsub("[\128-\255]", "?")
end

---@param failure lt.Failure
---@return string json
function requests.error_body(failure)
  local kind = failure.status >= 500 and "server_error" or "invalid_request_error"
  local described = { message = valid_text(failure.message), type = kind, code = failure.code or json.null }
  described.param = failure.param and valid_text(failure.param) or json.null
  return json.encode({ error = described })
end

requests.OBJECT = check.kind("an object", json.is_object)
requests.ARRAY = check.kind("an array", json.is_array)

--- A kind of number.
---@param least number
---@param most number
---@param kind? lt.Kind by default any number
---@return lt.Kind
function requests.between(least, most, kind)
  kind = kind or check.number
  return {
    expected = ("%s from %s to %s"):format(kind.expected, least, most),
    accept = function(value)
      value = kind.accept(value)
      return value and value >= least and value <= most and value or nil
    end,
  }
end

--- The checked fields of an object. A null counts as left out, and an unknown field is refused.
---@param object any
---@param kinds table<string, lt.Kind>
---@param path? string the object's place in the request
---@return table
function requests.fields(object, kinds, path)
  if not json.is_object(object) then requests.refuse(path, "%s must be an object", path or "the body") end
  local fields, prefix = {}, path and path .. "." or ""
  for name, value in next, object do
    local kind = kinds[name]
    if value ~= json.null and not kind then
      local suggestion = check.suggest(name, tables.sorted_keys(kinds))
      requests.refuse(
        prefix .. name:sub(1, 60),
        "the field %s is not supported%s",
        errors.describe(prefix .. name),
        suggestion
      )
    elseif value ~= json.null then
      fields[name] = kind.accept(value)
      if fields[name] == nil then
        requests.refuse(
          prefix .. name,
          "'%s%s' must be %s, not %s",
          prefix,
          name,
          kind.expected,
          errors.describe(value)
        )
      end
    end
  end
  for name, kind in tables.sorted_pairs(kinds) do
    if kind.required and fields[name] == nil then requests.refuse(prefix .. name, "'%s%s' is missing", prefix, name) end
  end
  return fields
end

-- Tokenizing cannot pause, and megabytes of it would hold up all other requests. Real text has about four bytes a
-- token.
local MOST_BYTES_A_TOKEN = 64

--- Refuses, without tokenizing it, a row that is far too long for that many tokens.
---@param row lt.Row
---@param tokens number
function requests.refuse_huge(row, tokens)
  local bytes = type(row) == "string" and #row or #(row.tools or "")
  for _, message in ipairs(type(row) == "table" and row.messages or {}) do
    bytes = bytes + #message.content
  end
  if bytes <= MOST_BYTES_A_TOKEN * tokens then return end
  local message = ("the prompt has %d bytes, and the model reads %d tokens"):format(bytes, tokens)
  error({ status = 400, code = "context_length_exceeded", message = message }, 0)
end

--- The rows for the library in a field that holds a text, token ids, or a list of either.
---@param name string
---@param given any
---@param model lt.Model
---@param most integer
---@return lt.Row[]
function requests.rows(name, given, model, most)
  local list = json.is_array(given) and type(given[1]) ~= "number" and given or { given }
  if #list == 0 or #list > most then
    requests.refuse(name, "'%s' must have from 1 to %d items, not %d", name, most, #list)
  end
  local last_id = model.config.vocab_size - 1
  local IDS = check.list_of(requests.between(0, last_id, check.integer))
  return tables.map(list, function(item)
    local ids = json.is_array(item) and item[1] and IDS.accept(item)
    if ids or type(item) == "string" then return ids and { input_ids = ids } or item end
    return requests.refuse(name, "'%s' must be a text, token ids from 0 to %d, or a list of either", name, last_id)
  end)
end

return requests
