--- A model's engine, which runs its tasks and batches their reading into steps (continuous batching).
---
--- It has no thread of its own. Whoever waits for a task drives it, and so works for all the tasks that are active.
--- Tasks and steps are jobs, which the driver lends its time, so a driver may pause, fail or vanish at any moment.

local Store = require("lunatensor.generation.engine.store")
local Task = require("lunatensor.generation.engine.task")
local Voices = require("lunatensor.generation.engine.voices")
local Worker = require("lunatensor.generation.engine.worker")
local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local coroutines = require("lunatensor.util.coroutines")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local models = require("lunatensor.models.model")
local new_step = require("lunatensor.generation.engine.step")
local programs = require("lunatensor.models.programs")

---@class lt.Engine
---@field model lt.Model
---@field steps integer how many it has taken
---@field voices lt.Voices
---@field store lt.PrefixStore
---@field private tasks table<lt.Task, true> weak, so that a task ends when its stream or its caller's job is dropped
---@field private started table<lt.Task, true> those that nobody waits for, and `advance` works on
---@field private spawned integer
---@field poll_round? table a new one for each task: see tensor/scope.lua
---@field private step? lt.Step
---@field private step_is_due? boolean
---@field private pump? lt.Worker `advance` steps it
---@field private state_layout? lt.StateLayout
---@field private placement_changes? integer when that was last checked, which takes a walk over the weights
local Engine = { __name = "engine" }
Engine.__index = Engine

--- A step waits for the tasks that are about to ask for a read, so that it can hold them all. It doesn't wait for one
--- that has run for this many seconds, as in tokenizing a book.
Engine.SLOW_TASK = 0.02

---@param model lt.Model
---@return lt.Engine
function Engine.of(model)
  local private = programs.private(model)
  if not private.engine then
    local self = { model = model, steps = 0, spawned = 0, started = {}, voices = Voices.new(model) }
    self.tasks, self.store = setmetatable({}, { __mode = "k" }), Store.new(model)
    private.engine = setmetatable(self, Engine)
  end
  return private.engine
end

--- The layout of new sequences' blocks.
---@return lt.StateLayout
function Engine:layout()
  local known, changes = self.state_layout, class.placement_changes
  local is_placed_alike = known and (self.placement_changes == changes or known.ranks == models.group(self.model))
  if not (known and is_placed_alike and known.precision == self.model.cache_precision) then
    self.state_layout = models.state_layout("generate", self.model)
  end
  self.placement_changes = changes
  return self.state_layout
end

--- A new task, which runs only while the engine is driven.
---@param adapter lt.Adapter|false
---@param work fun(task: lt.Task): any
---@return lt.Task
function Engine:spawn(adapter, work)
  local task = Task.new(self, adapter, work)
  self.spawned, self.poll_round = self.spawned + 1, {}
  self.tasks[task], task.number = true, self.spawned
  return task
end

--- Likewise, for a task that is kept until it is over, and that `advance` works on.
---@param adapter lt.Adapter|false
---@param work fun(task: lt.Task): any
---@return lt.Task
function Engine:start(adapter, work)
  local task = self:spawn(adapter, work)
  self.started[task] = true
  return task
end

--- Forgets a task. A step that has not yet started the model, or that has no other task, is given up.
---@param task lt.Task
function Engine:remove(task)
  self.tasks[task], self.started[task] = nil, nil
  local step, involved, needed = self.step, false, false
  for _, read in ipairs(step and step.reads or {}) do
    involved, needed = involved or read.task == task, needed or self.tasks[read.task] ~= nil
  end
  if step and involved and not (needed and step.running) then
    self.step = nil
    step.worker.job:cancel()
  end
end

--- The ranks, if they are processes. They must then all do the same things in the same order, whatever their clocks say.
local function processes(self)
  local ranks = self.state_layout and self.state_layout.ranks
  return ranks and ranks.transport and ranks
end

local function by_number(a, b)
  return a.number < b.number
end

--- The active task that should run next, if any can; and the reads that wait.
local function survey(self)
  local waiting, next_task = {}, nil
  for task in pairs(self.tasks) do
    if task.active and task.reads then
      waiting[#waiting + 1] = task
    elseif task.active and jobs.is_paused(task.worker.job) then
      local order = next_task and not processes(self) and task.busy - next_task.busy or 0
      if not next_task or order < 0 or (order == 0 and by_number(task, next_task)) then next_task = task end
    end
  end
  return next_task, waiting
end

local function pending_reads(tasks)
  local reads = {}
  table.sort(tasks, by_number)
  for _, task in ipairs(tasks) do
    for _, read in ipairs(task.reads) do
      if not read.done then reads[#reads + 1] = read end
    end
  end
  return reads
end

local function run_task(self, task)
  local before = core.clock()
  local early = task.worker:resume(jobs.lend)
  task.busy, self.step_is_due = task.reads and 0 or task.busy + core.clock() - before, true
  if task:is_over() then
    self.tasks[task], self.started[task] = nil, nil
  elseif early and not task.reads and core.can_yield() then
    coroutines.yield() -- A hook has yielded, and meant the caller's coroutine.
  end
end

local function run_step(self, waiting)
  local step = self.step or new_step(self, pending_reads(waiting))
  if not jobs.is_paused(step.worker.job) then errors.raise("a model cannot generate from inside its own modules") end
  self.step, self.step_is_due = step, false
  step.worker:resume(jobs.lend)
  if self.step == step and not jobs.is_unfinished(step.worker.job) then self.step = nil end
end

--- Works on one task or on a step, until it waits or the driver's time is up. False if nothing could be done.
---@private
---@return boolean
function Engine:work()
  local task, waiting = survey(self)
  local can_step = self.step or #waiting > 0
  if task and not (can_step and self.step_is_due and task.busy > Engine.SLOW_TASK and not processes(self)) then
    run_task(self, task)
  elseif can_step then
    run_step(self, waiting)
  end
  return task ~= nil or can_step and true
end

--- Drives it until `is_done()`.
---@param is_done fun(): any
function Engine:drive(is_done)
  while not is_done() do
    if not self:work() then errors.raise("a reply cannot be waited for from inside one of its own hooks") end
    jobs.pause()
  end
end

--- Runs one task to its end, and gives its result and its sequence, which is the caller's.
---@param adapter lt.Adapter|false
---@param work fun(task: lt.Task): any
---@return any, lt.Sequence?
function Engine:run(adapter, work)
  local task = self:spawn(adapter, work)
  return errors.finally(function()
    self:drive(function()
      task:report()
      return task:is_over()
    end)
    return task:result(), task:detach()
  end, function()
    task:close()
  end)
end

local function is_finished(self)
  return next(self.started) == nil
end

--- Clocks differ between processes, so they stop only between steps, and when the first of them says.
local function advance_together(self, ranks, seconds)
  local finish = core.clock() + seconds
  while not is_finished(self) do
    local steps = self.steps
    self:drive(function()
      return is_finished(self) or (self.steps > steps and not survey(self))
    end)
    if groups.exchange("advance", ranks, core.clock() >= finish)[1] then return end
  end
end

local function new_pump(self)
  return Worker.new(function()
    while true do
      self:drive(function()
        return is_finished(self)
      end)
      coroutines.yield()
    end
  end)
end

--- Works for about that long on the tasks that were started, and tells whether all are over.
---@param seconds number
---@return boolean
function Engine:advance(seconds)
  if is_finished(self) then return true end
  self:layout()
  local ranks = processes(self)
  if ranks then
    advance_together(self, ranks, seconds)
  else
    self.pump = self.pump and jobs.is_unfinished(self.pump.job) and self.pump or new_pump(self)
    if not jobs.is_paused(self.pump.job) then errors.raise("advance: the model is being advanced already") end
    self.pump:resume(self.pump.job.step, seconds)
  end
  return is_finished(self)
end

return Engine
