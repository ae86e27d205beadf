--- Delimited text to records: lists of cells, each with the `line` on which it starts. Blank rows make none.

local jobs = require("lunatensor.util.jobs")

local records = {}

local MAX_CELLS = 16384

---@class lt.Record
---@field [integer] string
---@field line integer
---@field quoted? boolean whether its first cell is in quotes

---@class lt.Dialect
---@field delimiter string
---@field quoting "standard"|"needed"|"none" "needed" leaves the quotes on a cell that would not have needed them

local function closing_quote(whole, opening)
  local quote = whole:find('"', opening + 1, true)
  while quote and whole:sub(quote + 1, quote + 1) == '"' do
    quote = whole:find('"', quote + 2, true)
  end
  return quote
end

--- Many programs write TSV without quoting. There, two stray quotes must not join the rows between them.
local function is_quoting(inside, dialect)
  if dialect.delimiter ~= "\t" then return true end
  local breaks = inside:find("\n", 1, true)
  if breaks and inside:find("\t", 1, true) then return false end
  return dialect.quoting == "standard" or breaks or inside:find('""', 1, true)
end

--- The quoted cell that opens at `opening` and the position after it. Or nil, if the quote is only a character of the
--- cell; or nil and a cause, if there is no telling.
local function quoted_cell(whole, opening, dialect)
  local closing = closing_quote(whole, opening)
  local inside = closing and whole:sub(opening + 1, closing - 1)
  local after = closing and whole:match("^ *()", closing + 1)
  local following = after and whole:sub(after, after)
  if following == dialect.delimiter or following == "\n" or following == "" then
    if is_quoting(inside, dialect) then return inside:gsub('""', '"'), after end
  elseif dialect.delimiter ~= "\t" then
    if not inside then return nil, "a quote is never closed" end
    if inside:find("\n", 1, true) or inside:find(dialect.delimiter, 1, true) then
      return nil, "a quoted cell is not closed, or holds a quote that is not doubled"
    end
  end
end

--- Reads a record from `reader.position` on. Returns it, or nil and a cause.
local function read_record(reader)
  local whole, start = reader.whole, reader.whole:match("^\n*()", reader.position)
  reader.line, reader.position = reader.line + start - reader.position, start
  local record = { line = reader.line }
  repeat
    local opening = reader.dialect.quoting ~= "none" and whole:match('^ *()"', reader.position)
    local cell, after
    if opening then
      cell, after = quoted_cell(whole, opening, reader.dialect)
      if after and not cell then return nil, after .. " (if quotes are plain characters here, give quotes = false)" end
    end
    if cell then
      reader.line = reader.line + select(2, cell:gsub("\n", ""))
      record.quoted = record.quoted or #record == 0
    else
      cell, after = whole:match(reader.bare_cell, reader.position)
      reader.stray_quotes = reader.stray_quotes or cell:find('"', 1, true) ~= nil
    end
    if #record == MAX_CELLS then return nil, ("more than %d cells"):format(MAX_CELLS) end
    record[#record + 1], reader.position = cell, after + 1
  until whole:sub(after, after) ~= reader.dialect.delimiter
  reader.line = reader.line + 1
  return record
end

--- How many of a record's cells are not blank, and the position of the last of them.
---@param record lt.Record
---@return integer count
---@return integer last
function records.filled(record)
  local count, last = 0, 0
  for position, cell in ipairs(record) do
    if cell:find("[^ \t]") then
      count, last = count + 1, position
    end
  end
  return count, last
end

--- Whether a record repeats a header, as in files joined end to end. One cell alone proves nothing.
---@param record lt.Record
---@param header lt.Record
---@return boolean
function records.repeats(record, header)
  for column, name in ipairs(header) do
    if record[column] ~= name then return false end
  end
  return #header > 1
end

--- The most frequent result of `measure` over some records, the larger in a tie, and its share of them.
---@param list lt.Record[]
---@param measure fun(record: lt.Record): integer
---@return integer
---@return number share
function records.usual(list, measure)
  local counts, usual = { [0] = 0 }, 0
  for _, record in ipairs(list) do
    local size = measure(record)
    counts[size] = (counts[size] or 0) + 1
    if counts[size] > counts[usual] or (counts[size] == counts[usual] and size > usual) then usual = size end
  end
  return usual, counts[usual] / math.max(#list, 1)
end

---@class lt.Records
---@field [integer] lt.Record
---@field stray_quotes? boolean whether a cell without quotes around it holds one
---@field fault? { line: integer, cause: string } why reading stopped early

---@param whole string
---@param dialect lt.Dialect
---@param limit? integer the most records to read
---@return lt.Records
function records.split(whole, dialect, limit)
  local reader = { whole = whole, dialect = dialect, position = 1, line = 1 }
  reader.bare_cell = "^([^\n%" .. dialect.delimiter .. "]*)()"
  local list = {}
  while reader.position <= #whole and #list ~= limit and not list.fault do
    local record, cause = read_record(reader)
    if not record then
      list.fault = { line = reader.line, cause = cause }
    elseif records.filled(record) > 0 then
      list[#list + 1] = record
    end
    jobs.pause()
  end
  list.stray_quotes = reader.stray_quotes
  return list
end

return records
