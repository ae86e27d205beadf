--- What the next step holds: the new tokens of all who are speaking, and a bounded piece of the prompts that wait.

local paged = require("lunatensor.tensor.ops.paged")

-- The tokens of prompts in one step. More are read faster, but take more memory, and hold up those who are speaking.
local PROMPT_TOKENS, PROMPT_TOKENS_BESIDE_SPEAKERS = 256, 64

-- A read of up to this many tokens after the prompt counts as speaking: a token, and those forced or guessed after it.
local SPOKEN_AT_ONCE = 16

local function unread(read)
  return #read.sequence.ids - read.sequence.length
end

local function is_speaking(read)
  return read.task.begun and unread(read) <= SPOKEN_AT_ONCE
end

--- Whether it is a prompt that may still find more of itself read by others.
local function can_share(read)
  return not read.task.begun and read.sequence == read.task.sequence and not read.sequence.source
end

--- It reads the tokens whose logits it wants, and the last in any case, since a step cannot be empty.
local function most_shared(read)
  return #read.sequence.ids - math.max(read.keep, 1)
end

local function take_prefix(read)
  local sequence = read.sequence
  local other, length = read.task.voice.prefixes:longest(sequence, most_shared(read))
  if length <= sequence.length then return end
  sequence:share(other, length)
  read.task.cached = length
end

--- Whether a prompt ahead of it is about to read a block or more that it needs too.
local function should_wait(read, ahead)
  for _, other in ipairs(can_share(read) and ahead or {}) do
    local common = other.task.voice == read.task.voice
      and read.sequence:common_length(other.sequence, most_shared(read))
    if common and common > other.sequence.length and common >= read.sequence.length + paged.BLOCK then return true end
  end
  return false
end

local function must_be_alone(read)
  return read.alone or (read.sequence.source and read.sequence.length == 0)
end

--- The reads that can share a program with the one that has waited longest.
local function sharing_with_oldest(reads, program_of)
  local oldest, found = reads[1], {}
  for _, read in ipairs(reads) do
    if read.since < oldest.since then oldest = read end
  end
  if must_be_alone(oldest) then return { oldest } end
  local program = program_of(oldest)
  for _, read in ipairs(reads) do
    if not must_be_alone(read) and program_of(read) == program then found[#found + 1] = read end
  end
  return found
end

--- Prompts that fit in half of the room come first, so that a short one doesn't wait for a long one to end.
local function share_out(prompts, room)
  local for_short = room / 2
  for _, read in ipairs(prompts) do
    read.count = unread(read) <= for_short and unread(read) or nil
    for_short, room = for_short - (read.count or 0), room - (read.count or 0)
  end
  for _, read in ipairs(prompts) do
    if not read.count and room > 0 then
      read.count = unread(read) - room < read.keep and unread(read) or room -- The logits come from one step.
      room = room - read.count
    end
  end
end

--- Chooses among the reads that wait, which are in the order of their tasks, and gives each its `count`.
---@param reads lt.Read[]
---@param program_of fun(read: lt.Read): any
---@return lt.Read[]
return function(reads, program_of)
  local ready, ahead, room = {}, {}, PROMPT_TOKENS
  for _, read in ipairs(reads) do
    if can_share(read) then take_prefix(read) end
    read.count = is_speaking(read) and unread(read) or nil
    if read.count then
      ready[#ready + 1], room = read, PROMPT_TOKENS_BESIDE_SPEAKERS
    elseif not should_wait(read, ahead) then
      ready[#ready + 1], ahead[#ahead + 1] = read, read
    end
  end
  local candidates, prompts, chosen = sharing_with_oldest(ready, program_of), {}, {}
  for _, read in ipairs(candidates) do
    if not read.count then prompts[#prompts + 1] = read end
  end
  share_out(prompts, room)
  for _, read in ipairs(candidates) do
    if read.count then chosen[#chosen + 1] = read end
  end
  return chosen
end
