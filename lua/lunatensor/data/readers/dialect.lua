--- Working out how a delimited file is laid out: its delimiter, and where its header is. Where the evidence does not
--- settle it, the error names the option that would.

local columns = require("lunatensor.data.readers.columns")
local jobs = require("lunatensor.util.jobs")
local numbers = require("lunatensor.data.readers.numbers")
local records = require("lunatensor.data.readers.records")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local dialect = {}

local DELIMITERS = { "\t", ";", ",", "|" }
local SAMPLE_RECORDS = 200
local SAMPLE_COLUMNS = 50
local MOST_TITLE_RECORDS = 30

local USUAL_NAMES = {}
for name in
  ([[
  answer category class completion content hypothesis id idx index input intent label labels language message output
  pair premise prompt query question response review score sentence sentence1 sentence2 sentiment target text title
  topic utterance
]]):gmatch("[a-z0-9]+")
do
  USUAL_NAMES[name] = true
end

local function width(record)
  return #record
end

local function count_names(record, names)
  local count = 0
  for _, name in ipairs(names) do
    if #columns.matches(record, name) > 0 then count = count + 1 end
  end
  return count
end

--- The position of the first record that holds all of `names`.
local function find_names(list, names)
  for position = 1, #names > 0 and math.min(#list, MOST_TITLE_RECORDS) or 0 do
    if count_names(list[position], names) == #names then return position end
  end
end

local function has_only_decimal_commas(sample)
  for _, record in ipairs(sample) do
    for _, cell in ipairs(record) do
      if cell:find(",", 1, true) and not numbers.is_numeral(cell) then return false end
    end
  end
  return true
end

--- The delimiter that shows the wanted column names, or else the one that gives the most rows of one width.
---@param path string
---@param whole string
---@param usual string the one that the file's name suggests
---@param options lt.DatasetOptions
---@return string
function dialect.delimiter(path, whole, usual, options)
  local samples, shares, best = {}, {}, usual
  for _, delimiter in ipairs(tables.extend({ usual }, DELIMITERS)) do
    local how = { delimiter = delimiter, quoting = options.quotes == false and "none" or "standard" }
    samples[delimiter] = samples[delimiter] or records.split(whole, how, SAMPLE_RECORDS)
    if find_names(samples[delimiter], columns.names(options.columns)) then return delimiter end
    local cells, share = records.usual(samples[delimiter], width)
    shares[delimiter] = cells > 1 and share / (samples[delimiter].fault and 2 or 1) or 0
    -- Text seldom holds tabs, so they win a tie.
    if shares[delimiter] > shares[best] or (delimiter == "\t" and shares[delimiter] == 1) then best = delimiter end
  end
  if best == "\t" or shares[","] < 1 or shares[";"] < 1 then return best end
  if has_only_decimal_commas(samples[";"]) then return ";" end
  text.fail(path, samples[";"][1].line, "both ',' and ';' could be the delimiter: give the option 'delimiter'")
  return best
end

--- How one cell of the record at `position` compares with those below it: whether it `recurs`, and whether they are
--- all `numeric`, or `classes` that mostly repeat each other.
local function survey(list, position, column)
  local seen, total, distinct, numeric = {}, 0, 0, true
  for below = position + 1, math.min(#list, position + SAMPLE_RECORDS) do
    local cell = text.trim(list[below][column] or "")
    if cell ~= "" and not records.repeats(list[below], list[position]) then
      total, distinct, numeric = total + 1, distinct + (seen[cell] and 0 or 1), numeric and numbers.is_numeral(cell)
      seen[cell] = true
    end
    jobs.pause()
  end
  local recurs = seen[text.trim(list[position][column])]
  return { recurs = recurs, numeric = total > 0 and numeric, classes = total > 0 and 2 * distinct <= total }
end

--- Counts the evidence in a record's cells, for it being a header and against.
local function weigh(list, position)
  local counts = { filled = 0, usual = 0, above_numbers = 0, above_classes = 0, data = 0, prose = 0 }
  for column, cell in ipairs(tables.slice(list[position], 1, SAMPLE_COLUMNS)) do
    local name, below = columns.fold(cell), survey(list, position, column)
    local found = {
      filled = true,
      usual = USUAL_NAMES[name],
      above_numbers = below.numeric,
      above_classes = below.classes,
      data = below.recurs or numbers.is_numeral(name),
      prose = name:find("[.!?]$") or select(2, name:gsub(" +", "")) >= 3,
    }
    for kind, count in pairs(name ~= "" and counts or {}) do
      counts[kind] = count + (found[kind] and 1 or 0)
    end
  end
  return counts
end

--- The position of the first record that is wide enough not to be a title, unless usual names follow it at once.
local function first_full_record(list)
  local sample = tables.slice(list, 1, SAMPLE_RECORDS)
  local cells, least = records.usual(sample, width), math.min((records.usual(sample, records.filled)), 2)
  local first
  for position = 1, math.min(#list, MOST_TITLE_RECORDS) do
    local counts = weigh(list, position)
    if counts.usual == counts.filled and counts.usual >= 2 then return position end
    if counts.filled >= least and #list[position] >= cells then
      if first or counts.usual > 0 or counts.data > 0 then return first or position end
      first = position
    end
  end
  return first or 1
end

--- `names_show` means that the header's cells become the rows' fields, so a wrong guess would not go unseen.
local function guess_header(path, list, names_show)
  local position = first_full_record(list)
  local counts = weigh(list, position)
  if counts.usual == counts.filled then return position end
  if counts.data > 0 then return nil end
  if counts.above_numbers > 0 then return position end
  if counts.prose > 0 and counts.usual == 0 then return nil end
  if counts.prose == 0 and (counts.usual > 0 or (names_show and counts.above_classes > 0)) then return position end
  text.fail(path, list[position].line, "cannot tell whether this is a header: give header = true or header = false")
end

--- The position of the header among the records, or nil if there is none. What stands above it is a title.
---@param path string
---@param list lt.Record[]
---@param options lt.DatasetOptions
---@return integer?
function dialect.header(path, list, options)
  if options.header == false then return nil end
  local names = columns.names(options.columns)
  local header = find_names(list, names)
  if not header and (options.header or #names > 0) then return first_full_record(list) end
  header = header or guess_header(path, list, not options.columns)
  for title = 1, (header or 1) - 1 do
    local filled, last = records.filled(list[title])
    local below = tables.extend({ list[title] }, tables.slice(list, header + 1, header + SAMPLE_RECORDS))
    if filled >= 2 and survey(below, 1, last).recurs then
      text.fail(path, list[title].line, "this looks like a row, but the header is on line %d", list[header].line)
    end
  end
  return header
end

return dialect
