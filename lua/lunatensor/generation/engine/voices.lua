--- The model under each adapter that the engine has met: what has been read with it, and the program that reads more.

local Prefixes = require("lunatensor.generation.engine.prefixes")
local Watch = require("lunatensor.generation.engine.weights")
local by_row = require("lunatensor.nn.adapters.by_row")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local programs = require("lunatensor.models.programs")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

--- One adapter, or none, with the weights as they were at some time. A task keeps its voice to its end.
---@class lt.Voice
---@field adapter lt.Adapter|false
---@field prefixes lt.Prefixes
---@field weights lt.WeightsWatch of the adapter
---@field is_plain boolean its adapter can be an operand
---@field factors? lt.AdapterFactors once a step has taken them as operands
---@field program? lt.Compiled its own, if its adapter cannot be an operand
---@field checksums? string of all that it computes with, once a saved chat has needed them

---@class lt.Voices
---@field weights lt.WeightsWatch
---@field checksum? integer of the weights, once a saved chat has needed it
---@field checksum_version? integer
---@field private model lt.Model
---@field private known table<any, table> by adapter or false: its latest voice, and what that depends on
---@field private shared table<string, lt.Compiled> by the layers that they adapt
---@field private operand? lt.AdapterOperand the last step's
local Voices = {}
Voices.__index = Voices

---@param model lt.Model
---@return lt.Voices
function Voices.new(model)
  return setmetatable({ model = model, weights = Watch.new(model), known = {}, shared = {} }, Voices)
end

local function forget_removed(self)
  for adapter in pairs(self.known) do
    if adapter and adapter.removed then
      self.known[adapter], self.operand = nil, nil
    end
  end
end

--- The voice of an adapter, with the model as it is now.
---@param adapter lt.Adapter|false
---@return lt.Voice
function Voices:current(adapter)
  ---@cast adapter table
  forget_removed(self)
  local known = self.known[adapter] or { weights = Watch.new(adapter and adapter.parts or {}) }
  self.known[adapter] = known
  if known.changes ~= scope.changes then
    known.changes, known.signature = scope.changes, adapter and by_row.signature(adapter) or ""
  end
  local version =
    table.concat({ self.weights:check(), known.weights:check(), programs.revision(self.model), known.signature }, " ")
  if known.version ~= version then
    known.version = version
    known.voice =
      { adapter = adapter, prefixes = Prefixes.new(), weights = known.weights, is_plain = known.signature ~= "" }
  end
  return known.voice
end

local function forward(model, ids, cache, kept, source)
  local given = tables.merge(source, { cache = cache, logits_to_keep = kept })
  given[models.is_encoder_decoder(model) and "decoder_input_ids" or "input_ids"] = ids
  return model(given).logits
end

local function adapter_of(voice)
  return voice.adapter and not voice.adapter.merged and voice.adapter
end

--- Whether the voice can share a step with others. That of an encoder-decoder has rows that are not the step's tokens.
---@param voice lt.Voice
---@param layout lt.StateLayout
---@return boolean
function Voices.mixes(voice, layout)
  if not adapter_of(voice) then return true end
  return voice.is_plain and not layout.ranks and not layout:find("source")
end

--- The adapters of a step's reads as one operand, and for each token the number of its own there, or 0.
local function operands_for(self, reads)
  local factors, numbers = {}, {}
  for _, read in ipairs(reads) do
    local voice, number = read.task.voice, 0
    if adapter_of(voice) then
      voice.factors = voice.factors or by_row.factors(voice.adapter)
      number = tables.find(factors, voice.factors) or #factors + 1
      factors[number] = voice.factors
    end
    for _ = 1, read.count do
      numbers[#numbers + 1] = number
    end
  end
  if #factors == 0 then return nil end
  self.operand = by_row.operand(factors, self.operand)
  return self.operand, { adapters = self.operand.list, rows = memory.tensor(numbers, "int32") }
end

--- The program for a step's reads, and its last argument.
---@param reads lt.Read[]
---@param layout lt.StateLayout
---@return lt.Compiled, table?
function Voices:program(reads, layout)
  local voice = reads[1].task.voice
  if not Voices.mixes(voice, layout) then
    voice.program = voice.program or programs.of(self.model, forward, voice.adapter)
    return voice.program
  end
  local operand, operands = operands_for(self, reads)
  local key, slots = operand and operand.key or "", operand and operand.slots or {}
  self.shared[key] = self.shared[key]
    or programs.new(self.model, forward, function(_, _, _, _, given)
      return by_row.adapting(slots, given)
    end)
  return self.shared[key], operands
end

return Voices
