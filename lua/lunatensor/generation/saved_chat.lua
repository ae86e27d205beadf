--- A chat as a string, for a save game. In version 1 it is:
---
---     "lunatensor chat\n"
---     the version, and the length of the header    32 bits each, little-endian
---     the header                                   JSON: an `lt.SavedChat`
---     the keys and values, if it has any           as nn/state/transfer.lua writes them
---     the CRC-32C of all that                      32 bits
---
--- The text is what counts. The keys and values only save time, and are dropped if they don't fit the model.

local History = require("lunatensor.generation.history")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local conversation = require("lunatensor.text.tokenizer.conversation")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local sequences = require("lunatensor.nn.state.sequence")
local tables = require("lunatensor.util.tables")
local transfer = require("lunatensor.nn.state.transfer")

---@class lt.SavedChat
---@field messages lt.Message[]
---@field additions integer[] as a history has them
---@field options table those of `model:chat`
---@field cache? lt.SavedCache

---@class lt.SavedCache
---@field model string a fingerprint of what computed it
---@field ids integer[] all that were read
---@field skipped integer how many of them another chat must have read
---@field starts integer[] by group

local saved_chat = {}

local MAGIC, VERSION, COUNT_BYTES = "lunatensor chat\n", 1, 4
local HEADER_START = #MAGIC + 2 * COUNT_BYTES

-- The bytes between two pauses.
local CHUNK = 2 ^ 20

local COUNTS = check.required(check.list_of(check.count))
local HEADER = {
  messages = check.required(conversation.MESSAGES),
  additions = COUNTS,
  options = check.required(check.table),
  cache = check.table,
}
local CACHE =
  { model = check.required(check.string), ids = COUNTS, skipped = check.required(check.count), starts = COUNTS }

--- Of the first `length` bytes of a string, or of a native tensor.
local function checksum(source, length, sum)
  for offset = 0, length - 1, CHUNK do
    sum = core.crc32c(source, sum, offset, math.min(CHUNK, length - offset))
    jobs.pause()
  end
  return sum
end

local function checksum_of_tensors(tensors, sum)
  for _, x in ipairs(tensors) do
    for _, part in ipairs(class.parts(x)) do
      local dense = part._strides and part:clone() or part
      local first, past = class.native(dense):span()
      sum = checksum(class.native(dense), past - first, sum)
    end
  end
  return sum
end

--- Tells apart all that could give other keys and values: the weights, and by the logits of a short text, the config,
--- the modules' fields and the processor's arithmetic.
local function voice_checksums(engine, voice)
  local voices, ranks = engine.voices, engine:layout().ranks
  local logits = engine:run(voice.adapter, function(task)
    local probe = task:read({ task:open({ 0, 0, engine.model.config.vocab_size - 1 }) }, 3)[1]
    task.sequence:close()
    return probe
  end)
  local sum = checksum_of_tensors(tables.extend({ logits }, voice.weights.tensors), 0)
  local version = voices.weights:check()
  if voices.checksum_version ~= version then
    voices.checksum, voices.checksum_version = checksum_of_tensors(voices.weights.tensors, 0), version
  end
  local own = ("%08x%08x"):format(voices.checksum, sum)
  return table.concat(ranks and groups.exchange("save", ranks, own) or { own }, " ")
end

--- Names what computes keys and values, and how they are stored. Nil if the model changes while it is looked at.
local function fingerprint(engine, voice, layout)
  local checksums = voice.checksums or voice_checksums(engine, voice)
  if engine.voices:current(voice.adapter) ~= voice then return nil end
  voice.checksums = checksums
  local parts = tables.map(layout.groups, function(group)
    return table.concat({ group.format.precision, group.layers, group.heads, group.width, group.window }, "/")
  end)
  return checksums .. " " .. table.concat(parts, " ")
end

--- How many of a sequence's tokens another has read too, and can be gone on from.
local function shared_length(sequence, other)
  if not (other and other.prefixes == sequence.prefixes) then return 0 end
  local length = sequence:common_length(other, math.min(sequence.length, other.length))
  return other:can_resume(length) and length or 0
end

--- The description and the bytes of what a sequence has read. It takes over the sequence.
---@param engine lt.Engine
---@param voice lt.Voice
---@param sequence lt.Sequence
---@param without? lt.Sequence its tokens are left out
---@return lt.SavedCache?, string[]?
function saved_chat.export(engine, voice, sequence, without)
  return errors.finally(function()
    local skipped = shared_length(sequence, without)
    local model = fingerprint(engine, voice, sequence.layout)
    if not model then return nil end
    local pieces, starts = transfer.export(sequence, skipped)
    local ids = tables.slice(sequence.ids, 1, sequence.length)
    return { model = model, ids = ids, skipped = skipped, starts = starts }, pieces
  end, function()
    sequence:close()
  end)
end

--- JSON has no place for a text that is not UTF-8, which a player may have typed. It is written in hex, after a NUL.
local function escape(text)
  if compat.utf8.len(text) and text:byte() ~= 0 then return text end
  return "\0" .. text:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)
end

local function unescape(text)
  if text:byte() ~= 0 then return text end
  return (text:sub(2):gsub("%x%x", function(digits)
    return string.char(tonumber(digits, 16))
  end))
end

---@param header lt.SavedChat
---@param cache_pieces? string[]
---@return string
function saved_chat.encode(header, cache_pieces)
  local succeeded, text = pcall(json.encode, History.copy(header, escape))
  jobs.pause()
  if not succeeded then errors.raise("save: %s", errors.cause(text)) end
  local pieces, sum =
    tables.extend({ MAGIC .. compat.pack_bytes("<I4I4", VERSION, #text), text }, cache_pieces or {}), 0
  for _, piece in ipairs(pieces) do
    sum = checksum(piece, #piece, sum)
  end
  pieces[#pieces + 1] = compat.pack_bytes("<I4", sum)
  return table.concat(pieces)
end

local function refuse_damaged()
  errors.raise("chat: the saved chat is damaged: it has been cut short or changed")
end

local function check_header(header)
  header = check.options("chat: the saved chat", header, HEADER)
  header.cache = header.cache and check.options("chat: the saved chat's cache", header.cache, CACHE)
  local added = 0
  for _, count in ipairs(header.additions) do
    added = added + count
  end
  if added > #header.messages then refuse_damaged() end
  return header
end

--- Checks a saved chat, and gives its header and the offset of its keys and values.
---@param bytes string
---@return lt.SavedChat, integer
function saved_chat.decode(bytes)
  if bytes:sub(1, #MAGIC) ~= MAGIC then errors.raise("chat: option 'state' is not a string that chat:save gave") end
  local last = #bytes - COUNT_BYTES
  if last < HEADER_START then refuse_damaged() end
  local version, length = compat.unpack_bytes("<I4I4", bytes, #MAGIC + 1)
  if version > VERSION then
    errors.raise("chat: the saved chat has version %d, and this lunatensor reads up to %d", version, VERSION)
  end
  if HEADER_START + length > last or checksum(bytes, last, 0) ~= compat.unpack_bytes("<I4", bytes, last + 1) then
    refuse_damaged()
  end
  local text = bytes:sub(HEADER_START + 1, HEADER_START + length)
  local header = json.decode(text, "the saved chat", { ordered = true, keep_null = true })
  return check_header(History.copy(header, unescape)), HEADER_START + length
end

--- The sequence that was saved; nil if the model is another now, or nobody holds the tokens that were left out.
---@param engine lt.Engine
---@param voice lt.Voice
---@param cache lt.SavedCache
---@param bytes string
---@param offset integer
---@return lt.Sequence?
function saved_chat.import(engine, voice, cache, bytes, offset)
  if cache.model ~= fingerprint(engine, voice, engine:layout()) then return nil end
  local sequence = sequences.new(engine:layout(), cache.ids)
  if transfer.bytes(sequence.layout, cache.skipped, cache.starts, #cache.ids) ~= #bytes - COUNT_BYTES - offset then
    refuse_damaged()
  end
  local other, length = voice.prefixes:longest(sequence, cache.skipped)
  if length < cache.skipped then return nil end
  if other then sequence:share(other, length) end
  errors.finally(transfer.import, function(succeeded)
    if not succeeded then sequence:close() end
  end, sequence, cache.starts, bytes, offset)
  return voice.prefixes:add(sequence)
end

return saved_chat
