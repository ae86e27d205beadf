--- A reply as an iterator over its pieces. It works only while it is called, so it may be dropped at any time.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local replies = require("lunatensor.generation.replies")
local stray_options = require("lunatensor.util.stray_options")

---@class lt.Stream
---@field reply? lt.Reply once the iterator has given nil
---@field private writer lt.ReplyWriter
---@field private task lt.Task active while the stream is being read
---@field private owner? lt.StreamOwner nil once it is over
---@overload fun(): string?
local Stream = { __name = "stream" }
Stream.__index = Stream

---@class lt.StreamOwner
---@field conclude fun(reply: lt.Reply, sequence: lt.Sequence?) called when all of the reply has been given out
---@field around? fun(read: function, ...: any): string? stands around each reading of a piece
---@field task? lt.Task set by the stream: closing it frees what the stream holds

local function next_piece(self, owner)
  local task, piece = self.task, self.writer:take(true)
  task.engine:drive(function()
    task:report()
    piece = piece ~= "" and piece or self.writer:take(true)
    return piece ~= "" or task:is_over()
  end)
  if piece ~= "" then return piece end
  task:result()
  owner.conclude(self.writer.finished, task:detach())
  self.reply = self.writer.finished
end

function Stream:__call()
  local owner = self.owner
  if not owner then return nil end
  if self.task.active then errors.raise("stream: it is already being read") end
  self.task.active = true
  return errors.finally(function()
    if owner.around then return owner.around(next_piece, self, owner) end
    return next_piece(self, owner)
  end, function(succeeded)
    self.task.active = false
    if self.reply or not succeeded then self:close() end
  end)
end

--- Abandons it, if it is not over.
function Stream:close()
  check.self("close", self, Stream --[[@as table]])
  if self.task.active then errors.raise("close: the stream is being read; cancel the job that reads it") end
  self.owner = nil
  self.task:close()
end

Stream.__close = Stream.close

function Stream:__tostring()
  return ("stream (%s, %d tokens)"):format(
    self.reply and "finished" or self.owner and "open" or "closed",
    #self.writer.ids
  )
end

stray_options.guard_all(Stream --[[@as table]])

--- What a `for` loop takes. In Lua 5.4 the last value makes the loop close the stream when it is left early.
---@param engine lt.Engine
---@param writer lt.ReplyWriter
---@param chosen lt.Generation
---@param owner lt.StreamOwner
---@return lt.Stream, nil, nil, lt.Stream
return function(engine, writer, chosen, owner)
  local task = engine:spawn(chosen.pinned, function(own)
    replies.write(own, writer, chosen)
  end)
  task.active, owner.task = false, task
  local self = setmetatable({ writer = writer, task = task, owner = owner }, Stream --[[@as table]])
  return self, nil, nil, self
end
