--- What a model has read so far. One program reads prompts, single tokens and texts to score alike.

local create = require("lunatensor.tensor.ops.create")
local expect = require("lunatensor.models.expect")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local programs = require("lunatensor.models.programs")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

-- The most tokens in one call, which bounds its memory: when only the last logits are wanted, and when all are.
local READ_AT_ONCE, SCORED_AT_ONCE = 512, 128

-- A cache starts with room for at most this many new tokens, and grows when it must.
local MOST_SPARE = 128

---@class lt.DecodingContext
---@field model lt.Model
---@field private program lt.Compiled
---@field private cache? lt.Cache
---@field private ids integer[] those in the cache's first row
---@field private padding? lt.Tensor how many positions each row leaves empty at its start
---@field private source? { input_ids: lt.Tensor?, attention_mask: lt.Tensor } an encoder's input
local Context = {}
Context.__index = Context

local readers = {}

--- A row that is finished rides along with the others, and so may pass the last position.
local function place_after_padding(model, given, padding)
  local past, limit = given.cache.past, expect.positions(model)
  local places = create.arange(past + given.input_ids:axis(2)) - padding:unsqueeze(2)
  local positions = places:slice(2, past + 1):clamp(0, limit < math.huge and limit - 1 or nil)
  given.attention_mask, given.position_ids = places:ge(0), positions + model.tensorizer.settings.position_offset
end

local function forward(model, ids, cache, kept, padding, source)
  local given = tables.merge(source, { cache = cache, logits_to_keep = kept })
  given[source and "decoder_input_ids" or "input_ids"] = ids
  if padding then place_after_padding(model, given, padding) end
  local logits = model(given).logits
  return logits:view({ logits:axis(1) * logits:axis(2), logits:axis(3) })
end

---@param model lt.Model
---@param adapter string|false
---@return lt.DecodingContext
function readers.new(model, adapter)
  return setmetatable({ model = model, program = programs.of(model, forward, adapter), ids = {} }, Context)
end

--- Reads rows of one length, and gives the logits of each one's last `kept` tokens: [rows * kept, vocabulary].
---@param rows integer[][]
---@param kept integer
---@return lt.Tensor
function Context:read(rows, kept)
  local cache, count = assert(self.cache), #rows[1]
  cache:reserve(cache:length() + count)
  local logits = self.program(memory.tensor(rows, "int64"), cache, size.new(kept), self.padding, self.source)
  cache:advance(count)
  tables.extend(self.ids, rows[1])
  if self.source then self.source.input_ids = nil end
  return logits
end

local function read_rest(self, rows)
  local width, logits = math.ceil(READ_AT_ONCE / #rows), nil
  for first = #self.ids + 1, #rows[1], width do
    if logits then logits:close() end
    logits = self:read(
      tables.map(rows, function(row)
        return tables.slice(row, first, first + width - 1)
      end),
      1
    )
  end
  return logits
end

local function pad_left(self, prompts)
  local longest, counts = 0, {}
  for _, ids in ipairs(prompts) do
    longest = math.max(longest, #ids)
  end
  local rows = tables.map(prompts, function(ids, i)
    local row = {}
    for position = 1, longest - #ids do
      row[position] = self.model.tensorizer.settings.pad_token_id % self.model.config.vocab_size
    end
    counts[i] = #row
    return tables.extend(row, ids)
  end)
  self.padding = #prompts > 1 and memory.tensor(counts, "int64") or nil
  return rows
end

local function set_source(self, sources)
  local rows = tables.map(sources, function(ids)
    return { input_ids = ids }
  end)
  local batch = self.model.tensorizer:tensorize(rows, { padding_side = "right", buckets = {} })
  self.source = { input_ids = batch.input_ids, attention_mask = batch.attention_mask }
  return batch.input_ids:size(2)
end

--- The last token is read in any case, for its logits.
local function reusable_length(self, prompts)
  if #prompts > 1 or prompts[1].source or not self.cache or self.padding or self.cache:rows() > 1 then return 0 end
  local ids, length = prompts[1].ids, 0
  while length < #ids - 1 and self.ids[length + 1] == ids[length + 1] do
    length = length + 1
  end
  return length
end

--- Starts again with these prompts, and gives the logits for what follows each. A single prompt's beginning is not
--- read again if the context already holds it.
---@param prompts lt.Prompt[]
---@return lt.Tensor
function Context:begin(prompts)
  local rows, reused = tables.map(prompts, function(prompt)
    return prompt.ids
  end), reusable_length(self, prompts)
  local spare = math.min(prompts[1].budget, MOST_SPARE)
  if reused > 0 then
    self:rewind(reused)
    self.cache:reserve(#rows[1] + spare)
    return read_rest(self, rows)
  end
  self:close()
  local source_length = prompts[1].source
    and set_source(
      self,
      tables.map(prompts, function(p)
        return p.source
      end)
    )
  rows = source_length and rows or pad_left(self, rows)
  self.cache = self.model:new_cache(#rows, #rows[1] + spare, source_length)
  return read_rest(self, rows)
end

--- Starts again with one row of a decoder's ids, which may be none, and room for `capacity`.
---@param ids integer[]
---@param capacity integer
function Context:open(ids, capacity)
  self:close()
  self.cache = self.model:new_cache(1, capacity)
  read_rest(self, { ids })
end

--- Forgets all but the first `length` tokens.
---@param length integer
function Context:rewind(length)
  self.cache:truncate(length)
  self.ids = tables.slice(self.ids, 1, length)
end

--- Reads `ids` after its one row, and gives the log-probability of each but the first.
---@param ids integer[]
---@return number[]
function Context:score(ids)
  local logprobs = {}
  for first = 1, #ids - 1, SCORED_AT_ONCE do
    local targets = tables.slice(ids, first + 1, first + SCORED_AT_ONCE)
    local logits = self:read({ tables.slice(ids, first, first + #targets - 1) }, #targets)
    tables.extend(logprobs, ops.cross_entropy(logits, memory.tensor(targets, "int64")):neg():totable())
    logits:close()
  end
  return logprobs
end

--- Makes row i go on from row `parents[i]`. All rows must come from one prompt.
---@param parents integer[]
function Context:branch(parents)
  local old = assert(self.cache)
  self.cache = old:select_rows(parents)
  old:close()
  if self.source then
    local mask = self.source.attention_mask
    self.source.attention_mask = mask:slice(1, 1, 1):expand({ #parents, mask:size(2) }):clone()
  end
end

--- Forgets everything, and lets go of its memory. It can begin again.
function Context:close()
  if self.cache then self.cache:close() end
  self.cache, self.padding, self.source, self.ids = nil, nil, nil, {}
end

return readers
