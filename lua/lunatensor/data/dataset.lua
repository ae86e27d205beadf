--- Data sets: lists of rows, from a file or from Lua.

local check = require("lunatensor.util.check")
local conll = require("lunatensor.data.readers.conll")
local core = require("lunatensor.util.core")
local delimited = require("lunatensor.data.readers.delimited")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local objects = require("lunatensor.data.readers.objects")
local shuffle = require("lunatensor.util.shuffle")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local dataset = {}

--- A plain list of rows, with methods.
---@class lt.Dataset
---@field [integer] table
local Dataset = { __name = "dataset" }
Dataset.__index = Dataset

--- Where each came from, for printing. A field would keep it from being a list.
---@type table<lt.Dataset, string>
local origins = setmetatable({}, { __mode = "k" })

local function wrap(rows, origin)
  origins[rows] = origin
  return setmetatable(rows, Dataset)
end

local function read_plain(_, whole)
  local rows = {}
  for _, line in text.lines(whole) do
    rows[#rows + 1] = { text = line }
  end
  return rows
end

local READERS = {
  csv = function(path, whole, options)
    return delimited.read(path, whole, options, ",")
  end,
  tsv = function(path, whole, options)
    return delimited.read(path, whole, options, "\t")
  end,
  json = function(path, whole, options)
    return objects.read(path, whole, options, false)
  end,
  jsonl = function(path, whole, options)
    return objects.read(path, whole, options, true)
  end,
  conll = conll.read,
  text = read_plain,
}
local FORMATS =
  { csv = "csv", tsv = "tsv", tab = "tsv", json = "json", jsonl = "jsonl", ndjson = "jsonl", txt = "text" }
FORMATS.conll, FORMATS.iob, FORMATS.bio = "conll", "conll", "conll"

local function accept_columns(wanted)
  if type(wanted) ~= "table" or next(wanted) == nil then return nil end
  local accepted = {}
  for field, column in pairs(wanted) do
    accepted[field] = check.either(check.string, check.positive_integer).accept(column)
    if type(field) ~= "string" or not accepted[field] then return nil end
  end
  return accepted
end

---@class lt.DatasetOptions
---@field columns? table<string, string|integer> for each field of a row, its column's name or number
---@field format? "csv"|"tsv"|"json"|"jsonl"|"conll"|"text" by default from the file's name
---@field encoding? string any name that iconv knows
---@field header? boolean whether there is a row of column names; detected by default
---@field delimiter? string a tab or a punctuation mark; detected by default
---@field quotes? boolean false if a quote is a character like any other
---@field numbers? string[] fields that must be numbers
---@field decimal? "."|"," the decimal mark; detected by default

local LIST_OPTIONS = {
  columns = { expected = 'names or numbers by field, like { text = "utterance", label = 2 }', accept = accept_columns },
}
local DELIMITED_OPTIONS = {
  header = check.boolean,
  delimiter = check.kind("a tab or a punctuation mark other than a quote", function(value)
    return type(value) == "string" and value:find("^[\t!#-/:-@[-`{-~]$")
  end),
  quotes = check.boolean,
  numbers = check.list_of(check.string),
  decimal = check.one_of({ ".", "," }),
}
local FILE_OPTIONS = tables.merge(LIST_OPTIONS, DELIMITED_OPTIONS, {
  format = check.one_of(tables.sorted_keys(READERS)),
  encoding = check.kind("an encoding's name", function(name)
    return type(name) == "string" and name:find("^[-A-Za-z0-9_.:]+$")
  end),
})

--- The first option given that only a file with columns can use.
local function delimited_option(options)
  for name in tables.sorted_pairs(DELIMITED_OPTIONS) do
    if options[name] ~= nil then return name end
  end
end

local function choose_format(path, options)
  local format, option =
    options.format or FORMATS[core.lowercase(path:match("%.([^./]*)$") or "")], delimited_option(options)
  -- Spreadsheets save tab-separated files as .txt.
  if not options.format and (format or "text") == "text" and (option or (format and options.columns)) then
    return "tsv"
  end
  if not format then
    errors.raise("dataset: cannot tell the format of %s from its name: give the option 'format'", errors.describe(path))
  end
  option = option or (format == "text" and options.columns and "columns")
  if option and format ~= "csv" and format ~= "tsv" then
    errors.raise("dataset: option '%s' does not apply to the format %s", option, format)
  end
  return format
end

local function read(path, options)
  if options.header == false then
    for field, column in tables.sorted_pairs(options.columns or {}) do
      check.argument("dataset", ("without a header, the column for '%s'"):format(field), column, check.positive_integer)
    end
  end
  text.refuse_other_formats(path)
  local reader = READERS[choose_format(path, options)]
  local rows, header_line = reader(path, text.read(path, options.encoding), options)
  if #rows == 0 then errors.raise("%s has no rows", path) end
  return wrap(rows, header_line and ("%s, below its title and the header on line %d"):format(path, header_line) or path)
end

--- Reads a file's rows, or makes a data set of a list of rows, which it shares with the list.
---@param source string|table[]
---@param options? lt.DatasetOptions
---@return lt.Dataset
function dataset.new(source, options)
  check.argument("dataset", "the source", source, check.either(check.path, check.list))
  if type(source) == "string" then return read(source, check.options("dataset", options, FILE_OPTIONS)) end
  options = check.options("dataset", options, LIST_OPTIONS)
  return wrap(objects.to_rows(source, options.columns, function(i)
    return "dataset: row " .. i
  end))
end

local function field_names(rows)
  local seen = {}
  for _, row in ipairs(tables.slice(rows, 1, 100)) do
    seen = tables.merge(seen, type(row) == "table" and row or nil)
  end
  return table.concat(tables.sorted_keys(seen), ", ")
end

--- A row's label, or its words' labels, as a list.
local function labels_of(rows, position)
  local row = rows[position]
  local label = row.label
  if label == nil and row.words then label = row.labels end
  if label ~= nil then return tables.is_list(label) and label or { label } end
  local fields = field_names({ row })
  errors.raise("labels: row %d has no label, only %s: name its column with the option 'columns'", position, fields)
end

--- The distinct labels, sorted: names bytewise, or ids by size. Booleans are the names "false" and "true".
---@return (string|integer)[]
function Dataset:labels()
  check.self("labels", self, Dataset)
  local seen, first = {}, nil
  for position = 1, #self do
    for _, label in ipairs(labels_of(self, position)) do
      local key = type(label) == "boolean" and tostring(label) or check.to_integer(label) or label
      if type(key) ~= "string" and not check.to_integer(key) then
        errors.raise("labels: row %d's label must be a name or an integer, not %s", position, errors.describe(label))
      end
      first = first or key
      if type(key) ~= type(first) then
        local mixed = errors.describe(first) .. " and " .. errors.describe(key)
        errors.raise("labels: row %d mixes names with ids, as in %s", position, mixed)
      end
      seen[key] = true
    end
    jobs.pause()
  end
  return tables.sorted_keys(seen)
end

---@type fun(rows: lt.Dataset): (fun(): integer, table)
local each_row = jobs.ipairs --[[@as function]]

--- A data set of what `transform` makes of each row. It is given a copy, which it may change and need not return.
---@param transform fun(row: table, position: integer): table?
---@return lt.Dataset
function Dataset:map(transform)
  check.self("map", self, Dataset)
  check.argument("map", "its argument", transform, check.callable)
  local rows = {}
  for position, row in each_row(self) do
    local copy = tables.merge(row)
    local result = transform(copy, position)
    rows[position] = result == nil and copy
      or type(result) == "string" and { text = result }
      or check.argument("map", "the result for row " .. position, result, check.table)
  end
  return wrap(rows, origins[self])
end

--- A data set of the rows for which `test` gives a true value.
---@param test fun(row: table, position: integer): any
---@return lt.Dataset
function Dataset:filter(test)
  check.self("filter", self, Dataset)
  check.argument("filter", "its argument", test, check.callable)
  local rows = {}
  for position, row in each_row(self) do
    if test(row, position) then rows[#rows + 1] = row end
  end
  return wrap(rows, origins[self])
end

---@class lt.ShuffleOptions
---@field seed? integer decides the order; 0 by default

local function shuffled(caller, self, options)
  local seed = check.options(caller, options, { seed = check.default(check.integer, 0) }).seed
  return jobs.map(shuffle.permutation(#self, seed), function(position)
    return self[position]
  end)
end

--- A data set of the same rows in a random order.
---@param options? lt.ShuffleOptions
---@return lt.Dataset
function Dataset:shuffle(options)
  check.self("shuffle", self, Dataset)
  return wrap(shuffled("shuffle", self, options), origins[self])
end

---@class lt.BatchesOptions
---@field drop_last? boolean leave out a last batch that is short

--- An iterator over lists of that many rows, in their order.
---@param size integer
---@param options? lt.BatchesOptions
---@return fun(): table[]?
function Dataset:batches(size, options)
  check.self("batches", self, Dataset)
  size = check.argument("batches", "the size", size, check.positive_integer)
  local least, done = check.options("batches", options, { drop_last = check.boolean }).drop_last and size or 1, 0
  return function()
    local batch = tables.slice(self, done + 1, done + math.min(size, #self))
    done = done + #batch
    return #batch >= least and batch or nil
  end
end

--- Shuffles the rows into two data sets, the first with `fraction` of them. Only 0 and 1 leave one empty.
---@param fraction number
---@param options? lt.ShuffleOptions
---@return lt.Dataset
---@return lt.Dataset
function Dataset:split(fraction, options)
  check.self("split", self, Dataset)
  check.argument("split", "the fraction", fraction, check.fraction)
  local count = math.floor(#self * fraction + 0.5)
  if fraction > 0 and fraction < 1 then
    if #self < 2 then errors.raise("split: it takes 2 rows or more, not %d", #self) end
    count = math.max(1, math.min(count, #self - 1))
  end
  local rows = shuffled("split", self, options)
  return wrap(tables.slice(rows, 1, count), origins[self]), wrap(tables.slice(rows, count + 1), origins[self])
end

function Dataset:__tostring()
  local fields = #self > 0 and " (" .. field_names(self) .. ")" or ""
  local origin = origins[self] and " from " .. origins[self] or ""
  return ("dataset of %d row%s%s%s"):format(#self, #self == 1 and "" or "s", fields, origin)
end

stray_options.guard_all(Dataset)

return dataset
