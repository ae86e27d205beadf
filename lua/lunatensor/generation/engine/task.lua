--- One piece of work for the engine, such as a reply. It is straight code in a job of its own, which waits whenever it
--- asks the model to read. So its errors, its hooks and its cancelling touch no other task.

local Worker = require("lunatensor.generation.engine.worker")
local coroutines = require("lunatensor.util.coroutines")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local sequences = require("lunatensor.nn.state.sequence")
local tables = require("lunatensor.util.tables")

--- A task's request that the model read the rest of a sequence.
---@class lt.Read
---@field task lt.Task
---@field sequence lt.Sequence
---@field keep integer it wants the logits of that many tokens at the end
---@field since integer the number of the last step that it was in, or that had ended when it was made
---@field count? integer how many tokens the step in progress reads
---@field alone? boolean a step failed with it, so its next is its own
---@field logits? lt.Tensor [keep, vocabulary]
---@field done? boolean

---@class lt.Task
---@field engine lt.Engine
---@field adapter lt.Adapter|false
---@field number integer tasks are served in this order
---@field active boolean it gets no work while this is false
---@field reads? lt.Read[] what it waits for
---@field problem? any why they failed
---@field voice lt.Voice from the time of its first sequence
---@field sequence? lt.Sequence its first, which outlasts its work: the prompt, and what it appends
---@field begun boolean the model has begun to read that sequence
---@field cached integer how many of that sequence's tokens it found read
---@field busy number the seconds for which it has run since its last read
---@field worker lt.Worker
---@field private forks table<lt.Sequence, true>
local Task = { __name = "task" }
Task.__index = Task

local function close_forks(self)
  for sequence in pairs(self.forks) do
    sequence:close()
  end
  self.forks = {}
end

---@param engine lt.Engine
---@param adapter lt.Adapter|false
---@param work fun(task: lt.Task): any
---@return lt.Task
function Task.new(engine, adapter, work)
  local self = setmetatable({ engine = engine, adapter = adapter, active = true, forks = {}, busy = 0 }, Task)
  self.begun, self.cached = false, 0
  self.worker = Worker.new(function()
    return errors.finally(work, function(succeeded)
      close_forks(self)
      if self.sequence and not succeeded then self.sequence:close() end
    end, self)
  end)
  return self
end

--- Makes its sequence, in place of any earlier one. What others have read of its start will not be read again.
---@param ids integer[]
---@param source? lt.EncoderInput
---@return lt.Sequence
function Task:open(ids, source)
  if self.sequence then self.sequence:close() end
  self.voice = self.voice or self.engine.voices:current(self.adapter)
  self.sequence, self.begun, self.cached = sequences.new(self.engine:layout(), ids, source), false, 0
  if not source then self.voice.prefixes:add(self.sequence) end
  return self.sequence
end

--- A copy of a sequence, which is closed when the work ends if not before.
---@param sequence lt.Sequence
---@return lt.Sequence
function Task:fork(sequence)
  local twin = sequence:fork()
  self.forks[twin] = true
  return twin
end

--- Closes a fork.
---@param sequence lt.Sequence
function Task:drop(sequence)
  if self.forks[sequence] then sequence:close() end
  self.forks[sequence] = nil
end

--- Has the model read the rest of each sequence, and gives the logits after each one's last `keep` tokens.
---@param list lt.Sequence[]
---@param keep integer
---@return lt.Tensor[]
function Task:read(list, keep)
  local reads = tables.map(list, function(sequence)
    return { task = self, sequence = sequence, keep = keep, since = self.engine.steps }
  end)
  jobs.pause()
  self.reads, self.busy = reads, 0
  coroutines.yield()
  jobs.pause()
  if self.problem ~= nil then error(self.problem, 0) end
  return tables.map(reads, function(read)
    return read.logits
  end)
end

--- For a step: one of its reads is over, or has failed with that error.
---@param read lt.Read
---@param problem? any
function Task:complete(read, problem)
  read.done, self.problem = true, problem
  for _, other in ipairs(self.reads) do
    if not other.done and problem == nil then return end
  end
  self.reads = nil
end

--- Tells the caller's job how much of the prompt has been read, or that the reply, of unknown length, has begun.
function Task:report()
  local sequence = self.reads and self.reads[1] and self.reads[1].sequence
  if not sequence then return end
  if #sequence.ids - sequence.length == 1 then return jobs.report("generate", 0) end
  jobs.report("read", sequence.length, #sequence.ids)
end

--- Whether its work has ended, in whatever way.
---@return boolean
function Task:is_over()
  return not jobs.is_unfinished(self.worker.job)
end

--- What its work returned. An error that arose in the library gets the caller's line, which its job could not see.
---@return any
function Task:result()
  local succeeded, result = pcall(self.worker.job.result, self.worker.job)
  if succeeded then return result end
  if type(result) == "string" and errors.cause(result) == result then errors.raise("%s", result) end
  error(result, 0)
end

--- Ends its work, and gives up its sequence to the caller.
---@return lt.Sequence?
function Task:detach()
  local sequence = self.sequence
  self.sequence = nil
  self.engine:remove(self)
  self.worker.job:cancel()
  return sequence
end

--- Ends its work, and leaves what it has read to the prefix cache.
function Task:close()
  self.engine.store:keep(self:detach())
end

return Task
