--- A data file's bytes as UTF-8 text whose lines end in "\n".

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")

local text = {}

local MAX_BYTES = 1024 * 1024 * 1024
local MARK = "\239\187\191"

-- A byte-order mark or, without one, the zero byte of a first letter.
local OPENINGS = {
  { "^\239\187\191", "UTF-8" },
  { "^\255\254%z%z", "UTF-32LE" },
  { "^%z%z\254\255", "UTF-32BE" },
  { "^\255\254", "UTF-16LE" },
  { "^\254\255", "UTF-16BE" },
  { "^[^%z]%z[^%z]%z", "UTF-16LE" },
  { "^%z[^%z]%z[^%z]", "UTF-16BE" },
}

local CONVERSION = "convert it to JSON Lines, as with Python's"
  .. ' pandas.%s(FILE).to_json("rows.jsonl", orient="records", lines=True)'

local OTHER_FORMATS = {
  ["^PK\3\4"] = "a spreadsheet or a zip archive: save it as CSV",
  ["^\208\207\17\224"] = "a spreadsheet: save it as CSV",
  ["^\31\139"] = "compressed: unpack it first",
  ["^PAR1[%z\21]"] = "a Parquet file: " .. CONVERSION:format("read_parquet"),
  ["^ARROW1"] = "an Arrow file: " .. CONVERSION:format("read_feather"),
  ["^version https://git%-lfs"] = "a Git LFS pointer, not the data: run 'git lfs pull' in that folder",
}

--- Raises an error about a line of a data file.
---@param path string
---@param line integer
---@param format string
---@param ... any
function text.fail(path, line, format, ...)
  errors.raise("%s, line %d: %s", path, line, format:format(...))
end

--- Without the spaces, tabs and no-break spaces around it.
---@param cell string
---@return string
function text.trim(cell)
  local blanked = cell:gsub("\194\160", "  ")
  local first = blanked:find("[^ \t\n]")
  return first and cell:sub(first, blanked:match("^.*()[^ \t\n]", first)) or ""
end

--- The number and the text of each line that is not blank.
---@param whole string
---@return fun(): integer?, string?
function text.lines(whole)
  local position, number = 1, 0
  return function()
    while position <= #whole do
      local stop = whole:find("\n", position, true) or #whole + 1
      local line = whole:sub(position, stop - 1)
      position, number = stop + 1, number + 1
      jobs.pause()
      if line:find("[^ \t]") then return number, line end
    end
  end
end

local function last_line(whole)
  return select(2, whole:gsub("\n", "")) + 1
end

--- The text up to the first invalid bytes, and whether that is all of it.
local function convert(bytes, encoding)
  local converter = core.converter(encoding)
  if not converter then errors.raise("dataset: unknown encoding %s", errors.describe(encoding)) end
  ---@cast converter -nil
  local pieces, offset, invalid, after_return = {}, 0, false, false
  while offset < #bytes and not invalid do
    local piece
    piece, offset, invalid = converter:convert(bytes, offset)
    local first = after_return and piece:sub(1, 1) == "\n" and 2 or 1
    pieces[#pieces + 1] = piece:find("\r", 1, true) and piece:sub(first):gsub("\r\n?", "\n") or piece:sub(first)
    after_return = piece:sub(-1) == "\r"
    jobs.pause()
  end
  converter:close()
  return table.concat(pieces), not invalid
end

--- Whether part of a file is surely UTF-8: a whole line beyond ASCII, or a Latin letter or a quote in UTF-8's form.
local function has_utf8(bytes)
  for line in bytes:gmatch("[^\r\n]+") do
    if (compat.utf8.len(line) or #line) < #line or line:find("\195[\128-\191]") or line:find("\226\128") then
      return true
    end
    jobs.pause()
  end
  return false
end

local function decode(path, bytes, encoding)
  for _, opening in ipairs(OPENINGS) do
    encoding = encoding or bytes:find(opening[1]) and opening[2]
  end
  local whole, valid = convert(bytes, encoding or "UTF-8")
  if not valid and not encoding and not has_utf8(bytes) then
    encoding = "WINDOWS-1252"
    whole, valid = convert(bytes, encoding)
  end
  if not valid then
    text.fail(path, last_line(whole), "not valid %s: mend the line, or give the option 'encoding'", encoding or "UTF-8")
  end
  return whole
end

--- Raises if the file begins as one of the binary formats that data often comes in, and says how to convert it.
---@param path string
function text.refuse_other_formats(path)
  local start = files.is_file(path) and files.read(path, 64) or ""
  for opening, format in pairs(OTHER_FORMATS) do
    if start:find(opening) then errors.raise("%s is %s", path, format) end
  end
end

---@param path string names the bytes in messages
---@param bytes string
---@param encoding? string
---@return string
function text.decode(path, bytes, encoding)
  local whole = decode(path, bytes, encoding)
  local zero = whole:find("\0", 1, true)
  if zero then
    text.fail(path, last_line(whole:sub(1, zero)), "a zero byte: this is not text, or needs the option 'encoding'")
  end
  -- Files joined end to end have a mark each, and old Windows tools end a file with Ctrl-Z.
  if whole:find(MARK, 1, true) then whole = whole:gsub("^" .. MARK, ""):gsub("\n" .. MARK, "\n") end
  return whole:sub(-1) == "\26" and whole:sub(1, -2) or whole
end

---@param path string
---@param encoding? string
---@return string
function text.read(path, encoding)
  if (files.size(path) or 0) > MAX_BYTES then errors.raise("%s is larger than a data file may be, 1 GiB", path) end
  return text.decode(path, files.read(path), encoding)
end

return text
