--- JSON, JSON Lines and Lua lists to rows.

local columns = require("lunatensor.data.readers.columns")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local numbers = require("lunatensor.data.readers.numbers")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local objects = {}

-- The fields that the library reads. Once one is asked for, every row must have it.
local KNOWN_FIELDS = { text = true, label = true, messages = true, input_ids = true, pair = true }

-- The fields that may hold messages or tools.
local TEMPLATE_FIELDS = {
  messages = true,
  conversations = true,
  tools = true,
  prompt = true,
  completion = true,
  chosen = true,
  rejected = true,
}

local function string_keys(object)
  local names = {}
  for _, key in ipairs(tables.sorted_keys(object)) do
    if type(key) == "string" then names[#names + 1] = key end
  end
  return names
end

local function member(object, column, fail)
  if type(column) == "number" or object[column] ~= nil then return object[column] end
  local names = string_keys(object)
  local found = columns.matches(names, column)
  if #found > 1 then fail("two columns are named " .. errors.describe(column)) end
  return found[1] and object[names[found[1]]]
end

local function no_column(object, column)
  if type(column) == "number" then return ("no column %d"):format(column) end
  return next(object) == nil and "the row is empty" or columns.missing(string_keys(object), column)
end

local function select_fields(object, wanted, found, fail)
  local row = {}
  for field, column in tables.sorted_pairs(wanted) do
    local value = member(object, column, fail)
    if value ~= nil and value ~= json.null then
      row[field], found[field] = value, true
    elseif KNOWN_FIELDS[field] and field ~= "pair" then
      fail(no_column(object, column))
    end
  end
  return row
end

--- The object itself, or a copy in which "Text" and the like are "text".
local function respell(object)
  local row = object
  for key, value in next, object do
    local field = type(key) == "string" and not KNOWN_FIELDS[key] and columns.fold(key)
    if KNOWN_FIELDS[field] and row[field] == nil then
      row = tables.merge(row, { [field] = value })
      row[key] = nil
    end
  end
  return row
end

--- A row for each item. `place(i)` says where the item stands, for messages.
---@param items any[]
---@param wanted? table<string, string|integer>
---@param place fun(position: integer): string
---@return table[]
function objects.to_rows(items, wanted, place)
  local found = {}
  local rows = tables.map(items, function(item, position)
    local function fail(cause)
      errors.raise("%s: %s", place(position), cause)
    end
    jobs.pause()
    local object = type(item) == "string" and { text = item } or item
    if type(object) ~= "table" or object == json.null then
      fail("a row must have fields, or be a string, not " .. errors.describe(item))
    end
    if wanted then return select_fields(object, wanted, found, fail) end
    if object[1] ~= nil then
      fail("the row is a list, so say what its items are, as in columns = { text = 1, label = 2 }")
    end
    return respell(object)
  end)
  for field, column in tables.sorted_pairs(#rows > 0 and wanted or {}) do
    local first = type(items[1]) == "table" and items[1] or { text = items[1] }
    if not found[field] then errors.raise("%s: %s", place(1), no_column(first, column)) end
  end
  return rows
end

local function drop_nulls(value)
  local is_object = json.is_object(value)
  for key, item in next, value do
    if is_object and item == json.null then
      value[key] = nil
    elseif type(item) == "table" then
      drop_nulls(item)
    end
  end
end

--- A null leaves a field out, except inside what a chat template will be given, which can tell the two apart.
local function leave_out_nulls(row)
  for field, value in next, row do
    if value == json.null then
      row[field] = nil
    elseif type(value) == "table" and not TEMPLATE_FIELDS[field] then
      drop_nulls(value)
    end
  end
end

--- A file's rows, with labels and scores as a CSV file would give them.
local function file_rows(items, wanted, place)
  local rows = objects.to_rows(items, wanted, place)
  for position, row in ipairs(rows) do
    leave_out_nulls(row)
    local score = row.score
    if type(score) == "string" then
      local mark = numbers.find_mark({ score }, nil, true)
      row.score = mark and numbers.parse(score, mark)
      if not row.score then
        errors.raise("%s: the score %s is not a number", place(position), errors.describe(score))
      end
    end
    if type(row.label) == "string" then row.label = text.trim(row.label) end
    if row.label == "" then errors.raise("%s: the label is empty", place(position)) end
    jobs.pause()
  end
  return rows
end

--- A chat template writes tools and their arguments out again, so their nulls and the order of their keys matter.
--- Other rows are spared the memory that this takes.
local function decode(source, path, line)
  local has_chat = source:find('"role"', 1, true) ~= nil or source:find('"tools"', 1, true) ~= nil
  return json.decode(source, path, { unique_keys = true, first_line = line, ordered = has_chat, keep_null = has_chat })
end

--- Whether the first line is a whole value, and more lines follow.
local function has_value_a_line(whole, path)
  local next_line = text.lines(whole)
  local _, first = next_line()
  if not next_line() or not (first or ""):find('[]}"][ \t]*$') then return false end
  local ok = pcall(decode, first, path)
  jobs.pause() -- a cancelled job raises again
  return ok
end

local function read_lines(path, whole, options)
  local items, lines = {}, {}
  for number, line in text.lines(whole) do
    lines[#lines + 1] = number
    items[#lines] = decode(line, path, number)
  end
  return file_rows(items, options.columns, function(i)
    return ("%s, line %d"):format(path, lines[i])
  end)
end

--- The rows of a document: itself, or the one list of objects in it, as in {"data": [...]}.
local function find_items(path, document)
  if json.is_array(document) then return document end
  if not json.is_object(document) or document.text or document.messages or document.input_ids then
    return { document }
  end
  local lists = {}
  for _, name in ipairs(string_keys(document)) do
    if json.is_array(document[name]) and json.is_object(document[name][1]) then lists[#lists + 1] = name end
  end
  if #lists == 1 then return document[lists[1]] end
  local held = #lists == 0 and "none" or "several: " .. table.concat(tables.slice(lists, 1, 20), ", ")
  errors.raise("%s must hold one list of rows, or one row a line, but holds %s", path, held)
end

--- Reads JSON and JSON Lines alike, since each is often saved under the other's name.
---@param path string
---@param whole string
---@param options lt.DatasetOptions
---@param named_lines boolean whether the file's name says JSON Lines
---@return table[]
function objects.read(path, whole, options, named_lines)
  if not whole:find("[^ \t\n]") then return {} end
  local opens_list = whole:find("^[ \t\n]*%[")
  if (named_lines and not opens_list) or has_value_a_line(whole, path) then return read_lines(path, whole, options) end
  local items = find_items(path, decode(whole, path))
  return file_rows(items, options.columns, function(i)
    return ("%s, row %d"):format(path, i)
  end)
end

return objects
