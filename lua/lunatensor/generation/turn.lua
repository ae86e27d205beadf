--- A reply that is written while `model:advance` is called, beside the model's other turns.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local replies = require("lunatensor.generation.replies")
local stray_options = require("lunatensor.util.stray_options")

--- What a turn belongs to.
---@class lt.TurnOwner
---@field prepare fun(): lt.ReplyWriter renders and tokenizes the prompt
---@field conclude fun(reply: lt.Reply, sequence: lt.Sequence?) takes the reply, and what was read for it

---@class lt.Turn
---@field package owner lt.TurnOwner
---@field package task lt.Task
---@field package writer? lt.ReplyWriter
---@field package reply? lt.Reply
---@field package cancelled? boolean
local Turn = { __name = "turn" }
Turn.__index = Turn

local function conclude(self, sequence)
  self.owner.conclude(self.writer.finished, sequence)
  self.reply = self.writer.finished
end

--- Whether it is over: finished, stopped, cancelled or failed.
---@return boolean
function Turn:done()
  check.self("done", self, Turn)
  return self.task:is_over()
end

--- The text that has come since the last read, in whole characters; or "".
---@return string
function Turn:read()
  check.self("read", self, Turn)
  return self.writer and not self.cancelled and self.writer:take() or ""
end

--- The same for the thinking of a model that thinks before it answers.
---@return string
function Turn:read_thinking()
  check.self("read_thinking", self, Turn)
  return self.writer and not self.cancelled and self.writer:take_thinking() or ""
end

--- The reply. Raises the turn's error, or if it is unfinished or was cancelled.
---@return lt.Reply
function Turn:result()
  check.self("result", self, Turn)
  if self.reply then return self.reply end
  if self.cancelled then errors.raise("result: the turn was cancelled") end
  if not self:done() then errors.raise("result: the turn is unfinished; call model:advance until turn:done()") end
  return self.task:result()
end

--- Ends it now, with the finish reason "stop". What was said is its reply, and enters a chat's history.
function Turn:stop()
  check.self("stop", self, Turn)
  if self:done() then return end
  local writer = self.writer or self.owner.prepare()
  if self:done() then return end -- Preparing may have paused.
  self.writer = writer
  if not writer.finished then writer:stop() end
  replies.count_usage(writer, self.task)
  conclude(self, self.task:detach())
end

--- Ends it without a reply, unless it is over. A chat stays as it was.
function Turn:cancel()
  check.self("cancel", self, Turn)
  if self:done() then return end
  self.cancelled = true
  self.task:close()
end

Turn.__close = Turn.cancel

function Turn:__tostring()
  local state = self.reply and "finished" or self.cancelled and "cancelled" or self:done() and "failed" or "unfinished"
  return ("turn (%s, %d tokens)"):format(state, self.writer and #self.writer.ids or 0)
end

stray_options.guard_all(Turn)

---@param engine lt.Engine
---@param chosen lt.Generation
---@param owner lt.TurnOwner
---@return lt.Turn
return function(engine, chosen, owner)
  local self = setmetatable({ owner = owner }, Turn)
  self.task = engine:start(chosen.pinned, function(task)
    self.writer = owner.prepare()
    replies.write(task, self.writer, chosen)
    if task:is_over() then return end -- One of its own hooks has ended it.
    conclude(self, task.sequence)
    task.sequence = nil
  end)
  return self
end
