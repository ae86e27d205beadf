--- The command's standard input and output.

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

--- Writes a line: the value as JSON if `--json` was given, and otherwise as text.
---@param given table
---@param value any
---@param text? string by default, as the value prints
function streams.report(given, value, text)
  streams.write((given.json and json.encode(value) or text or tostring(value)) .. "\n")
end

--- Writes a reply as it comes; or, as JSON, once it is whole.
---@param given table
---@param pieces lt.Stream
function streams.report_reply(given, pieces)
  for piece in pieces do
    if not given.json then streams.write(piece) end
  end
  streams.report(given, tables.merge(pieces.reply, { ids = json.array(pieces.reply.ids) }), "")
end

local function read(format)
  local text, reason = io.stdin:read(format)
  if reason then errors.raise("cannot read standard input: %s", reason) end
  return text
end

--- The next line of standard input, or nil at its end.
---@return string?
function streams.read_line()
  local line = read("l")
  return line and (line:gsub("\r$", ""))
end

--- All of standard input, without its last line break.
---@return string
function streams.read_all()
  return (read("a"):gsub("\r?\n$", ""))
end

--- Calls `consume` with the texts of the command line; or, if there are none, with standard input's lines in batches.
---@param texts string[]
---@param consume fun(texts: string[])
function streams.each_batch(texts, consume)
  if texts[1] then return consume(texts) end
  local batch, size = {}, terminal.is_interactive() and 1 or LINES_AT_ONCE
  for line in streams.read_line do
    batch[#batch + 1] = line
    if #batch == size then
      consume(batch)
      batch = {}
    end
  end
  if batch[1] then consume(batch) end
end

return streams
