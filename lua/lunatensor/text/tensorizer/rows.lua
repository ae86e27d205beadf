--- Numberizing: cutting a row's sequences to its budget, and laying them out among the special tokens.

local IGNORED = require("lunatensor.tensor.ignored_label")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local post_processors = require("lunatensor.text.tokenizer.post_processor")
local sequences = require("lunatensor.text.tensorizer.sequences")
local settings = require("lunatensor.text.tensorizer.settings")
local tables = require("lunatensor.util.tables")

local rows = {}

--- The last four lists come with the option `offsets`, and hold 0 for special tokens.
---@class lt.NumberizedRow
---@field input_ids integer[]
---@field token_type_ids integer[]
---@field labels? integer[]
---@field language? integer
---@field truncated integer how many tokens were cut off
---@field sequences? integer[] 1 for the text, 2 for its pair
---@field words? integer[]
---@field starts? integer[]
---@field ends? integer[]

local BARE = { { sequence = 1, type_id = 0 } }

-- A row before it is cut: its sequences, their slots, and how many of their tokens fit.
local function draft(tokenizer, row, options)
  local parts, complete = sequences.of_row(tokenizer, row, options)
  local slots = complete and BARE
    or post_processors.slots(tokenizer.parts.wrapping, #parts == 2, options.add_special_tokens)
  local budget = options.max_length or math.huge
  for _, slot in ipairs(slots) do
    if slot.id then budget = budget - 1 end
  end
  local language = settings.language_id(options, row.language or options.language)
  return { parts = parts, slots = slots, budget = budget, language = language }
end

local function length_of(part)
  return part and #part.input_ids or 0
end

-- Only the longer is cut while the shorter fits in half. Otherwise the odd token goes to the longer, or the second.
local function longest_first(first, second, budget)
  local shorter = math.min(first, second, math.floor(budget / 2))
  if first > second then return budget - shorter, shorter end
  return shorter, budget - shorter
end

local function kept_lengths(row, options)
  local first, second, budget = length_of(row.parts[1]), length_of(row.parts[2]), row.budget
  if first + second <= budget or not options.truncation then return first, second end
  if budget < 1 then
    errors.raise("tensorizer: max_length %d leaves no room beside the special tokens", options.max_length)
  end
  if options.truncation == "longest_first" or not row.parts[2] then return longest_first(first, second, budget) end
  local whole = options.truncation == "only_first" and second or first
  if whole >= budget then
    local message =
      "tensorizer: the text that %s keeps whole has %d tokens, and max_length %d leaves none for the other"
    errors.raise(message, options.truncation, whole, options.max_length)
  end
  if options.truncation == "only_first" then return budget - second, second end
  return first, budget - first
end

local function slice(part, first, count)
  if count == length_of(part) then return part end
  local sliced = {}
  for name, list in pairs(part) do
    sliced[name] = tables.slice(list, first, first + count - 1)
  end
  return sliced
end

local function cut(part, count, options)
  return part and slice(part, options.truncation_side == "left" and length_of(part) - count + 1 or 1, count)
end

local function list_of(part, name, filler)
  return part and (part[name] or core.repeated(filler, length_of(part)))
end

local function column(slots, parts, name, filler)
  return post_processors.fill(slots, { list_of(parts[1], name, filler), list_of(parts[2], name, filler) }, filler)
end

-- A field of each slot, once for each of its tokens.
local function spread(slots, parts, name, length)
  local list, count = core.repeated(0, length), 0
  for _, slot in ipairs(slots) do
    local value, width = slot[name] or 0, slot.id and 1 or length_of(parts[slot.sequence])
    for i = count + 1, value ~= 0 and count + width or 0 do
      list[i] = value
    end
    count = count + width
  end
  return list
end

local function lay_out(row, parts, options)
  local slots = row.slots
  local ids = column(slots, parts, "input_ids")
  local result = {
    input_ids = ids,
    language = row.language,
    token_type_ids = options.token_types and spread(slots, parts, "type_id", #ids) or core.repeated(0, #ids),
    truncated = length_of(row.parts[1]) + length_of(row.parts[2]) - length_of(parts[1]) - length_of(parts[2]),
  }
  if parts[1].labels then result.labels = column(slots, parts, "labels", IGNORED) end
  if options.offsets then
    result.sequences = spread(slots, parts, "sequence", #ids)
    for _, name in ipairs({ "words", "starts", "ends" }) do
      result[name] = column(slots, parts, name, 0)
    end
  end
  return result
end

---@param tokenizer lt.Tokenizer?
---@param given table
---@param options table the settings, and `offsets`
---@return lt.NumberizedRow
function rows.numberize(tokenizer, given, options)
  local row = draft(tokenizer, given, options)
  local first, second = kept_lengths(row, options)
  local whole = first == length_of(row.parts[1]) and second == length_of(row.parts[2])
  return lay_out(
    row,
    whole and row.parts or { cut(row.parts[1], first, options), cut(row.parts[2], second, options) },
    options
  )
end

--- Rows that between them hold all of the last text, and each all of any first one.
---@param tokenizer lt.Tokenizer?
---@param given table
---@param options table the settings, `offsets` and `stride`
---@return lt.NumberizedRow[]
function rows.windows(tokenizer, given, options)
  local row = draft(tokenizer, given, options)
  local long, fixed = row.parts[#row.parts], #row.parts == 2 and row.parts[1] or nil
  local width = math.min(row.budget - length_of(fixed), length_of(long))
  if width < length_of(long) and width <= options.stride then
    local message = "windows: max_length %d leaves %d tokens for each window, which must be more than the stride of %d"
    errors.raise(message, options.max_length, math.max(width, 0), options.stride)
  end
  local windows, first = {}, 1
  repeat
    local part = slice(long, first, math.min(width, length_of(long) - first + 1))
    windows[#windows + 1] = lay_out(row, fixed and { fixed, part } or { part }, options)
    local finished = first + width > length_of(long)
    first = first + width - options.stride
    jobs.pause()
  until finished
  return windows
end

return rows
