--- The command's standard input and output.

local compat = require("lunatensor.util.compat")
local data_text = require("lunatensor.data.readers.text")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")
local terminal = require("lunatensor.terminal")

local streams = {}

local LINES_AT_ONCE = 256

--- Writes at once, and raises if that fails, so that a full disk is no success.
---@param text string
function streams.write(text)
  local ok, reason = io.stdout:write(text)
  if ok then
    ok, reason = io.stdout:flush()
  end
  if not ok then errors.raise("cannot write to standard output: %s", reason) end
end

local ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

local function escape(character)
  return ESCAPES[character] or ("\\u%04x"):format(compat.utf8.codepoint(character))
end

--- The text with the control characters that a terminal would obey written as in JSON, but for tabs and line feeds.
local function harmless(text)
  return (text:gsub("[%z\1-\8\11-\31\127]", escape):gsub("\194[\128-\159]", escape))
end

--- A text from a user's files, such as a label, as one field of one line.
---@param text string
---@return string
function streams.field(text)
  return (harmless(text):gsub("[\t\n]", escape):gsub("\226\128[\168\169]", escape))
end

local function check_finite(value, name)
  if type(value) == "number" and value - value ~= 0 then
    errors.raise("cannot write %s as JSON: it is not a finite number", name)
  end
  for key, item in next, type(value) == "table" and value or {} do
    check_finite(item, type(key) == "string" and "'" .. key .. "'" or name)
  end
end

--- Writes a line: the value as JSON if `--json` was given, and otherwise as text.
---@param given table
---@param value any
---@param text? string by default, as the value prints
function streams.report(given, value, text)
  if given.json then check_finite(value, "the result") end
  streams.write(harmless(given.json and json.encode(value) or text or tostring(value)) .. "\n")
end

--- Writes a reply as it comes; or, as JSON, once it is whole. A file or a pipe gets its very text.
---@param given table
---@param pieces lt.Stream
function streams.report_reply(given, pieces)
  for piece in pieces do
    if not given.json then streams.write(terminal.is_interactive() and harmless(piece) or piece) end
  end
  streams.report(given, tables.merge(pieces.reply, { ids = json.array(pieces.reply.ids) }), "")
end

local function read(format)
  local text, reason = io.stdin:read(format)
  if reason then errors.raise("cannot read standard input: %s", reason) end
  return text
end

--- The next line with its end. LuaJIT's own reader would drop what follows a zero byte.
local function read_whole_line()
  if _VERSION ~= "Lua 5.1" then return read("L") end
  local bytes = {}
  repeat
    local byte = read(1)
    bytes[#bytes + 1] = byte
  until not byte or byte == "\n"
  return bytes[1] and table.concat(bytes)
end

local lines_read, encoding = 0, nil

--- Up to that many more lines, decoded as a data file is; "" at the end. UTF-16 and UTF-32 cannot be cut at a byte 10,
--- so the rest of such a text comes at once.
local function read_text(most_lines)
  local parts = {}
  while most_lines and #parts < most_lines do
    local line = read_whole_line()
    if not line then break end
    parts[#parts + 1] = line
  end
  local bytes = table.concat(parts)
  if not most_lines or bytes:find("%z") or bytes:find("^\255\254") or bytes:find("^\254\255") then
    bytes = bytes .. read("a")
  end
  local label = lines_read == 0 and "standard input" or ("standard input after its line %d"):format(lines_read)
  local decoded = data_text.decode(label, bytes, encoding)
  if bytes:find("[\128-\255]") and compat.utf8.len(bytes) then encoding = "UTF-8" end
  lines_read = lines_read + #parts
  return decoded
end

local function read_lines(most)
  local lines = {}
  for line in read_text(most):gsub("[^\n]$", "%0\n"):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

local waiting, taken = {}, 0

--- The next line of standard input, or nil at its end.
---@return string?
function streams.read_line()
  if taken >= #waiting then
    waiting, taken = read_lines(1), 0
  end
  taken = taken + 1
  return waiting[taken]
end

--- All of standard input, without its last line break.
---@return string
function streams.read_all()
  return (read_text():gsub("\n$", ""))
end

--- Calls `report(text, result)` for each text of the command line; or, if there are none, for each line of standard
--- input. A blank line in which the model finds no token gets a line without a result, so that the others keep their places.
---@param given table
---@param model lt.Model
---@param compute fun(texts: string[]): any[]
---@param report fun(text: string, result: any)
function streams.answer_each(given, model, compute, report)
  local function answer(texts, is_piped)
    local asked, places = {}, {}
    for i, text in ipairs(texts) do
      if not is_piped or text:find("[^ \t]") or model.tensorizer:numberize(text).input_ids[1] then
        asked[#asked + 1], places[i] = text, #asked + 1
      end
    end
    local results = compute(asked)
    for i, text in ipairs(texts) do
      if places[i] then
        report(text, results[places[i]])
      else
        streams.report(given, { text = text }, "")
      end
    end
  end
  if given.text[1] then return answer(given.text) end
  repeat
    local lines = read_lines(terminal.is_interactive() and 1 or LINES_AT_ONCE)
    answer(lines, true)
  until not lines[1]
end

return streams
