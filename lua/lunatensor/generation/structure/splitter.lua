--- Splits a reply, as it arrives, into thinking, text and tool calls. What may be the start of a marker is held back.

local json = require("lunatensor.util.json")
local markers = require("lunatensor.generation.markers")
local structure = require("lunatensor.generation.structure")

local THINK, END_THINK = structure.THINK, structure.END_THINK
local THINKING_ENDS = { "\n" .. END_THINK, END_THINK }

---@class lt.Splitter
---@field private plan lt.Structure
---@field private phase string
---@field private held string
---@field private shown string[] the text since the last `push`
---@field private thoughts? string[]
---@field private thoughts_taken integer
---@field private position? lt.Language in the grammar of calls
---@field private called string the calls so far
---@field private whole integer how many of those bytes are whole calls
local Splitter = {}
Splitter.__index = Splitter

---@param plan lt.Structure
---@return lt.Splitter
function Splitter.new(plan)
  local phase = plan.thinking == "open" and "thinking" or plan.thinking and "start" or "body"
  local self = { plan = plan, phase = phase, held = "", thoughts_taken = 0, called = "", whole = 0 }
  self.thoughts = phase == "thinking" and {} or nil
  return setmetatable(self, Splitter)
end

local function take(self, count)
  local taken = self.held:sub(1, count)
  self.held = self.held:sub(count + 1)
  return taken
end

-- Each phase uses what it can of the held text. It gives the next phase, or nil to wait for more.
local phases = {}

-- Drops `prefix` if the text starts with it, and tells whether it does; nil if that is not yet clear.
local function skip(self, prefix)
  if self.held:sub(1, #prefix) == prefix then return take(self, #prefix) ~= nil end
  if prefix:sub(1, #self.held) ~= self.held then return false end
end

function phases.start(self)
  local thinks = skip(self, THINK)
  if thinks then self.thoughts = {} end
  return thinks and "first_line" or thinks == false and "body" or nil
end

function phases.first_line(self)
  return skip(self, "\n") ~= nil and "thinking" or nil
end

function phases.thinking(self)
  local stop = markers.first(self.held, THINKING_ENDS)
  table.insert(self.thoughts, take(self, (stop or markers.first_possible(self.held, THINKING_ENDS)) - 1))
  if not stop then return nil end
  take(self, select(2, self.held:find(END_THINK, 1, true)))
  return "gap"
end

function phases.gap(self)
  local skipped = skip(self, "\n\n")
  if skipped == false then skip(self, "\n") end
  return skipped ~= nil and "body" or nil
end

function phases.body(self)
  local plan = self.plan
  self.position = plan.grammar and plan.grammar.parts.calls
  if not self.position then return "text" end
  return plan.format.marker and not plan.content and "before_calls" or "calls"
end

function phases.before_calls(self)
  local marker = self.plan.format.marker
  local openings = { "\n\n" .. marker, "\n" .. marker, marker }
  local start = markers.first(self.held, openings)
  table.insert(self.shown, take(self, (start or markers.first_possible(self.held, openings)) - 1))
  if not start then return nil end
  self.held = self.held:gsub("^\n+", "")
  return "calls"
end

-- What stops matching the grammar of calls was text after all. A call ends with "}" or ">".
function phases.calls(self)
  while self.held ~= "" do
    local piece = take(self, self.held:find("[}>]") or #self.held)
    local position, complete = self.plan.grammar.matcher:read(self.position, piece)
    self.position, self.called = position, self.called .. piece
    if complete then self.whole = #self.called end
    if not position then
      self.held = self.called:sub(self.whole + 1) .. self.held
      return "text"
    end
  end
end

function phases.text(self)
  table.insert(self.shown, take(self, #self.held))
end

--- Takes the next piece of the reply, and gives the part of the text that is now certain.
---@param piece string
---@return string
function Splitter:push(piece)
  self.held, self.shown = self.held .. piece, {}
  repeat
    local next_phase = phases[self.phase](self)
    self.phase = next_phase or self.phase
  until not next_phase
  return table.concat(self.shown)
end

--- Gives the text that was held back. An unfinished call is dropped.
---@return string
function Splitter:flush()
  local rest = take(self, #self.held)
  if self.phase == "thinking" then table.insert(self.thoughts, rest) end
  if self.phase == "calls" and self.whole == 0 then
    local plan = self.plan
    local is_text = plan.content and select(2, plan.grammar.matcher:read(plan.grammar.parts.content, self.called))
    return is_text and self.called or ""
  end
  return (self.phase == "start" or self.phase == "before_calls") and rest or ""
end

--- The thinking since the last call.
---@return string
function Splitter:take_thinking()
  local first = self.thoughts_taken + 1
  self.thoughts_taken = #(self.thoughts or {})
  return table.concat(self.thoughts or {}, "", first)
end

--- Adds `thinking`, `tool_calls` and `value` to the finished reply.
---@param reply lt.Reply
---@param id_prefix string for the calls
function Splitter:complete(reply, id_prefix)
  local plan = self.plan
  reply.thinking = self.thoughts and table.concat(self.thoughts)
  if self.whole > 0 then
    reply.tool_calls =
      require("lunatensor.text.tools").read_calls(plan.format, self.called:sub(1, self.whole), id_prefix)
    if plan.apart then reply.finish_reason = "tool_calls" end
  elseif plan.content then
    local matcher = plan.grammar.matcher
    local position, matches = matcher:read(plan.grammar.parts.content, reply.text)
    if not (position and matches) then return end
    if reply.finish_reason == "length" and not matcher:can_continue(position) then reply.finish_reason = "stop" end
    if plan.content == "schema" then
      reply.value = json.decode(reply.text, "the reply", { ordered = true, keep_null = true })
    end
  end
end

return Splitter
