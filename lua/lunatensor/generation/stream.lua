--- A reply as an iterator over its pieces. It works only while it is called, so it may be dropped at any time.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")

---@class lt.Stream
---@field reply? lt.Reply once the iterator has given nil
---@field private draft lt.ReplyWriter
---@field private owner? lt.StreamOwner nil once it is over
---@field private running boolean
---@overload fun(): string?
local Stream = { __name = "stream" }
Stream.__index = Stream

---@class lt.StreamOwner
---@field step fun() works on the draft
---@field commit? fun(reply: lt.Reply) called when all of the reply has been given out
---@field release? fun() called when the stream is over, however that came about

local function next_piece(self, owner)
  local piece = self.draft:take()
  while piece == "" and not self.draft.finished do
    owner.step()
    piece = self.draft:take()
  end
  if piece ~= "" then return piece end
  if owner.commit then owner.commit(self.draft.finished) end
  self.reply = self.draft.finished
end

function Stream:__call()
  if not self.owner then return nil end
  if self.running then errors.raise("stream: it is already being read") end
  self.running = true
  return errors.finally(next_piece, function(succeeded)
    self.running = false
    if self.reply or not succeeded then self:close() end
  end, self, self.owner)
end

--- Abandons it, if it is not over.
function Stream:close()
  check.self("close", self, Stream --[[@as table]])
  if self.running then errors.raise("close: the stream is being read; cancel the job that reads it") end
  local owner = self.owner
  self.owner = nil
  if owner and owner.release then owner.release() end
end

Stream.__close = Stream.close

function Stream:__tostring()
  return ("stream (%s, %d tokens)"):format(
    self.reply and "finished" or self.owner and "open" or "closed",
    #self.draft.ids
  )
end

--- What a `for` loop takes. In Lua 5.4 the last value makes the loop close the stream when it is left early.
---@param draft lt.ReplyWriter
---@param owner lt.StreamOwner
---@return lt.Stream, nil, nil, lt.Stream
return function(draft, owner)
  local self = setmetatable({ draft = draft, owner = owner, running = false }, Stream --[[@as table]])
  return self, nil, nil, self
end
