--- CSV and TSV to rows.

local columns = require("lunatensor.data.readers.columns")
local dialect = require("lunatensor.data.readers.dialect")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local numbers = require("lunatensor.data.readers.numbers")
local records = require("lunatensor.data.readers.records")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local delimited = {}

local ALWAYS_TEXT = { text = true, pair = true, label = true }
local FIELDS_BY_COUNT = { { "text" }, { "text", "label" }, { "text", "pair", "label" } }
local NUMBER_FAULTS = {
  text = "%s in the column for '%s' is not a number",
  mixed = "%s in the column for '%s' has another decimal mark than the rest",
  ambiguous = '%s in the column for \'%s\' could be read two ways: give decimal = "." or decimal = ","',
}

---@class lt.Sheet
---@field path string
---@field delimiter string
---@field header? lt.Record
---@field body lt.Record[]
---@field bytes table<integer, integer> how much each column holds; nil for an empty one

local function read_records(path, whole, usual, options)
  local declared = whole:match("^sep=([\t,;|])\n")
  if declared then whole = whole:sub(#"sep=," + 1) end
  local delimiter = options.delimiter or declared or dialect.delimiter(path, whole, usual, options)
  local list =
    records.split(whole, { delimiter = delimiter, quoting = options.quotes == false and "none" or "standard" })
  if delimiter == "\t" and options.quotes == nil and list.stray_quotes and not list[1].quoted then
    list = records.split(whole, { delimiter = delimiter, quoting = "needed" })
  end
  if list.fault then text.fail(path, list.fault.line, "%s", list.fault.cause) end
  return list, delimiter
end

local function last_filled(record)
  return (select(2, records.filled(record)))
end

local function check_width(sheet, record, width, most)
  if #record >= width and last_filled(record) <= most then return end
  local hint = #record > width and ": put quotes around a cell that holds the delimiter" or ""
  local count, others =
    #record < width and #record or last_filled(record), sheet.header and "the header has" or "most rows have"
  text.fail(sheet.path, record.line, "%d cell%s, but %s %d%s", count, count == 1 and "" or "s", others, width, hint)
end

--- Fills the sheet's body with the records below its header, each checked to fit it.
local function add_body(sheet, list, chosen)
  local width = sheet.header and last_filled(sheet.header) or records.usual(tables.slice(list, 1, 1000), last_filled)
  -- A header that ends in columns without names allows cells there, if the columns to read were chosen.
  local most = chosen and sheet.header and #sheet.header or width
  for _, record in ipairs(list) do
    if not (sheet.header and records.repeats(record, sheet.header)) then
      check_width(sheet, record, width, most)
      sheet.body[#sheet.body + 1] = record
      for column, cell in ipairs(record) do
        if cell:find("[^ \t]") then sheet.bytes[column] = (sheet.bytes[column] or 0) + #cell end
      end
    end
    jobs.pause()
  end
end

local function find_column(sheet, column)
  if type(column) == "number" then return column end
  local found = columns.matches(sheet.header, column)
  if #found == 1 then return found[1] end
  local cause = #found == 0 and columns.missing(sheet.header, column)
    or "two columns are named " .. errors.describe(column)
  text.fail(sheet.path, sheet.header.line, "%s", cause)
end

--- Each column that is not empty, by its name. A first column without one is the index that pandas writes.
local function fields_from_header(sheet)
  local fields = {}
  for column in tables.sorted_pairs(sheet.bytes) do
    local name = columns.fold(sheet.header[column])
    if fields[name] or (name == "" and column > 1) then
      local fault = name == "" and "no name" or "the name of another"
      text.fail(sheet.path, sheet.header.line, "column %d has %s: give the option 'columns' numbers", column, fault)
    end
    if name ~= "" then fields[name] = column end
  end
  return fields
end

--- The usual order, unless labels far longer than their texts speak against it.
local function fields_from_order(sheet)
  local used, fields = tables.sorted_keys(sheet.bytes), {}
  for i, field in ipairs(FIELDS_BY_COUNT[#used] or {}) do
    fields[field] = used[i]
  end
  if not fields.text or (fields.label and sheet.bytes[fields.label] > 2 * sheet.bytes[fields.text]) then
    local example = "columns = { text = 2, label = 1 }"
    text.fail(sheet.path, sheet.body[1].line, "there is no header, so say what the columns are, as in %s", example)
  end
  return fields
end

--- The column for each field of a row.
local function choose_fields(sheet, wanted)
  if not wanted then return sheet.header and fields_from_header(sheet) or fields_from_order(sheet) end
  local fields = {}
  for field, column in tables.sorted_pairs(wanted) do
    fields[field] = find_column(sheet, column)
    if not sheet.bytes[fields[field]] then
      errors.raise("%s: column %s is empty, or beyond the last", sheet.path, errors.describe(column))
    end
  end
  return fields
end

--- Whether the cells name things, like 007 or a long id, and would lose digits as numbers.
local function are_codes(cells)
  for _, cell in ipairs(cells) do
    if cell:find("^ *0%d") or (#cell > 15 and cell:find("^ *%d+ *$")) then return true end
  end
  return false
end

--- The decimal mark of a column that is to be read as numbers, or nil for text.
local function decimal_mark(sheet, field, cells, options)
  local required = field == "score" or tables.find(options.numbers or {}, field)
  if not required and (ALWAYS_TEXT[field] or are_codes(cells)) then return nil end
  local mark, position, cause = numbers.find_mark(cells, options.decimal, sheet.delimiter ~= ";")
  if mark or (not required and cause ~= "ambiguous") then return mark end
  text.fail(sheet.path, sheet.body[position].line, NUMBER_FAULTS[cause], errors.describe(cells[position]), field)
end

--- Whether the file's writer put spaces around its delimiters, as its first row tells.
local function is_padded(sheet)
  local first = sheet.header or sheet.body[1]
  for column = 2, #first do
    if first[column]:sub(1, 1) == " " or (sheet.header and first[column - 1]:sub(-1) == " ") then return true end
  end
  return false
end

local function fill_field(rows, sheet, field, column, options)
  local cells = tables.map(sheet.body, function(record)
    return record[column]
  end)
  local mark, trims = decimal_mark(sheet, field, cells, options), field == "label" or is_padded(sheet)
  for i, cell in ipairs(cells) do
    if (field == "label" or field == "score") and text.trim(cell) == "" then
      text.fail(sheet.path, sheet.body[i].line, "the %s is empty", field)
    end
    if mark then
      rows[i][field] = numbers.parse(cell, mark)
    else
      rows[i][field] = trims and text.trim(cell) or cell
    end
    jobs.pause()
  end
end

---@param path string
---@param whole string
---@param options lt.DatasetOptions
---@param usual_delimiter string
---@return table[] rows
---@return integer? header_line if a title stands above it
function delimited.read(path, whole, options, usual_delimiter)
  local list, delimiter = read_records(path, whole, usual_delimiter, options)
  if #list == 0 then return {} end
  local header = dialect.header(path, list, options)
  local sheet = { path = path, delimiter = delimiter, header = header and list[header], body = {}, bytes = {} }
  -- A wrong name is reported before the rows that fail to fit a header which is none.
  for _, name in ipairs(columns.names(options.columns)) do
    find_column(sheet, name)
  end
  add_body(sheet, tables.slice(list, (header or 0) + 1), options.columns ~= nil)
  if #sheet.body == 0 then return {} end
  local rows, fields = tables.map(sheet.body, function()
    return {}
  end), choose_fields(sheet, options.columns)
  for _, field in ipairs(options.numbers or {}) do
    if not fields[field] then errors.raise("dataset: option 'numbers' names '%s', which the rows lack", field) end
  end
  for field, column in tables.sorted_pairs(fields) do
    fill_field(rows, sheet, field, column, options)
  end
  return rows, header and header > 1 and sheet.header.line or nil
end

return delimited
