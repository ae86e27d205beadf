--- The examples of a run, held compactly. Lua tables for the tokens of a million examples would take gigabytes, so
--- the tokens lie end to end in int64 tensors, and each other field in one list.

local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

---@class lt.Example
---@field tokens? lt.NumberizedRow
---@field choices? lt.NumberizedRow[] of which `tokens` is the first
---@field fields table<string, any>

---@class lt.Store
---@field count integer
---@field lengths integer[] each example's tokens, or those of its longest choice
---@field rows integer[] the row that each came from
---@field truncated table<integer, integer> how many tokens were cut off, for the examples that lost some
---@field fields table<string, any[]> by name, and then by example
---@field private blocks lt.Tensor[]
---@field private open integer[] the numbers that are in no block yet
---@field private places integer[] for each example: its block's number, plus BLOCKS times the numbers before it there
---@field private unpacked { block: integer?, numbers: integer[] } the block that was read last
local Store = {}
Store.__index = Store

-- Reading one example unpacks its whole block, while each block costs a tensor's overhead.
local BLOCK_SIZE, BLOCKS = 2048, 2 ^ 32
local NO_LABELS, IDS_AS_LABELS, OWN_LABELS, NO_LANGUAGE = 0, 1, 2, -1

---@return lt.Store
function Store.new()
  local self = { count = 0, lengths = {}, rows = {}, truncated = {}, fields = {} }
  return setmetatable(tables.merge(self, { blocks = {}, open = {}, places = {}, unpacked = {} }), Store)
end

local function has_second_type(types)
  for i = 1, types and #types or 0 do
    if types[i] ~= 0 then return true end
  end
  return false
end

--- Four numbers that describe the sequence, and then its ids, its token types and its labels.
local function pack(numbers, tokens)
  local ids, labels, typed, at = tokens.input_ids, tokens.labels, has_second_type(tokens.token_type_ids), #numbers
  numbers[at + 1], numbers[at + 2], numbers[at + 3] = #ids, tokens.language or NO_LANGUAGE, typed and 1 or 0
  numbers[at + 4] = not labels and NO_LABELS or labels == ids and IDS_AS_LABELS or OWN_LABELS
  table.move(ids, 1, #ids, at + 5, numbers)
  if typed then tables.extend(numbers, tokens.token_type_ids) end
  if labels and labels ~= ids then tables.extend(numbers, labels) end
end

local function unpack_tokens(numbers, before)
  local length, language, typed, labelled =
    numbers[before + 1], numbers[before + 2], numbers[before + 3], numbers[before + 4]
  local at = before + 4
  local function next_list()
    at = at + length
    return tables.slice(numbers, at - length + 1, at)
  end
  local tokens = { input_ids = next_list(), language = language ~= NO_LANGUAGE and language or nil }
  tokens.token_type_ids = typed == 1 and next_list() or nil
  tokens.labels = labelled == OWN_LABELS and next_list() or labelled == IDS_AS_LABELS and tokens.input_ids or nil
  return tokens, at
end

---@param example lt.Example
---@param row integer
function Store:add(example, row)
  if #self.open >= BLOCK_SIZE then
    self.blocks[#self.blocks + 1], self.open = memory.tensor(self.open, "int64"), {}
  end
  local position, open, length = self.count + 1, self.open, 0
  local count = example.choices and #example.choices or example.tokens and 1 or 0
  self.places[position], open[#open + 1] = #self.blocks + 1 + BLOCKS * #open, count
  for i = 1, count do
    local tokens = example.choices and example.choices[i] or example.tokens --[[@as lt.NumberizedRow]]
    pack(open, tokens)
    length = math.max(length, #tokens.input_ids)
  end
  for name, value in pairs(example.fields) do
    self.fields[name] = self.fields[name] or {}
    self.fields[name][position] = value
  end
  local truncated = example.tokens and example.tokens.truncated or 0
  self.truncated[position] = truncated > 0 and truncated or nil
  self.count, self.lengths[position], self.rows[position] = position, length, row
end

--- An example's tokens: one sequence, one for each of its choices, or none.
---@param position integer
---@return lt.NumberizedRow[]
function Store:sequences(position)
  local block, at = self.places[position] % BLOCKS, math.floor(self.places[position] / BLOCKS) + 1
  if self.blocks[block] and self.unpacked.block ~= block then
    self.unpacked = { block = block, numbers = self.blocks[block]:totable() }
  end
  local numbers, sequences = self.blocks[block] and self.unpacked.numbers or self.open, {}
  for i = 1, numbers[at] do
    sequences[i], at = unpack_tokens(numbers, at)
  end
  return sequences
end

return Store
