--- Jobs: coroutines that advance within a time budget. Every long loop in the library calls `pause`.

local check = require("lunatensor.util.check")
local collector = require("lunatensor.util.collector")
local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local coroutines = require("lunatensor.util.coroutines")
local errors = require("lunatensor.util.errors")
local stray_options = require("lunatensor.util.stray_options")

local jobs = {}

-- Ctrl-C acts only between the main thread's Lua instructions, so no work stays away from them for longer.
local LONGEST_SLICE = 0.05

-- Work stops only at a pause or between tiles, and some stretches between those are long. So a job whose steps have
-- run over by more than is tolerated ends the next ones earlier. The first two are shares of a step.
local TOLERATED, MOST_MARGIN, MARGIN_KEPT = 0.05, 0.5, 0.9

--- The kind of a time budget, for `check`.
jobs.SECONDS = check.kind("a number, 0 or more", function(value)
  return type(value) == "number" and value >= 0
end)

---@class lt.Job
---@field package thread thread
---@field scope? table what its coroutine is in the middle of, for tensor/scope.lua
---@field package status "unfinished"|"finished"|"failed"|"cancelled"
---@field package deadline number
---@field package margin number seconds
---@field package background boolean
---@field package pace_collector boolean
---@field package stage? string what it last reported
---@field package fraction number of that stage
---@field package last_slice boolean the step ends at the deadline
---@field package shields integer how many `uncancellable` calls it is inside
---@field package outcome table what `pcall` gave for its work
local Job = { __name = "job" }
Job.__index = Job

-- Whoever steps a job holds it meanwhile, so the values can be weak too.
---@type table<thread, lt.Job>
local job_of = setmetatable({}, { __mode = "kv" })

local function current()
  return core.can_yield() and job_of[coroutine.running()] or nil
end

--- The job that this code runs in, if any.
---@type fun(): lt.Job?
jobs.running = current

--- Whether a job has neither ended nor been cancelled.
---@param job lt.Job
---@return boolean
function jobs.is_unfinished(job)
  return job.status == "unfinished"
end

--- Whether a job is waiting for its next step.
---@param job lt.Job
---@return boolean
function jobs.is_paused(job)
  return job.status == "unfinished" and coroutines.status(job.thread) == "suspended"
end

local function is_due(job)
  core.merge_freed()
  return core.clock() >= job.deadline
end

local function interrupt(job)
  if job.status ~= "cancelled" then coroutines.yield() end
  if job.status == "cancelled" and job.shields == 0 then errors.raise("the job was cancelled") end
end

--- Inside a job's own coroutine, yields if the step's time is up and raises if the job was cancelled.
--- Elsewhere it does nothing.
function jobs.pause()
  local job = current()
  if job and (job.status == "cancelled" or is_due(job)) then interrupt(job) end
end

--- A pause that never raises, for work that also runs while a cancelled job cleans up.
function jobs.soft_pause()
  local job = current()
  if job and job.status ~= "cancelled" and is_due(job) then coroutines.yield() end
end

local function next_after_pause(list, position)
  if position % 16 == 15 then jobs.pause() end
  if list[position + 1] ~= nil then return position + 1, list[position + 1] end
end

--- Like `ipairs`, with a pause now and then: for a long loop whose turns are short.
---@generic T
---@param list T[]
---@return fun(list: T[], position: integer): integer, T
---@return T[], integer
function jobs.ipairs(list)
  return next_after_pause, list, 0
end

--- Like `tables.map`, with a pause now and then.
---@generic T
---@param list T[]
---@param transform fun(item: T): any
---@return any[]
function jobs.map(list, transform)
  local mapped = {}
  for i, item in jobs.ipairs(list) do
    mapped[i] = transform(item)
  end
  return mapped
end

--- Tells the running job, if there is one, how far its present stage has come.
---@param stage "download"|"load"|"read"|"generate"|"train"
---@param done number
---@param total? number
function jobs.report(stage, done, total)
  local job = current()
  if not job then return end
  job.stage, job.fraction = stage, total and total > 0 and math.min(done / total, 1) or 0
end

--- When native work should come back to Lua, on `core.clock`, and whether it may go on in the background.
---@return number deadline
---@return boolean background
function jobs.deadline()
  local job = current()
  if job and job.status ~= "cancelled" then return job.deadline, job.background and job.last_slice end
  return core.clock() + LONGEST_SLICE, false
end

--- Calls `body(...)`, which may be spread over steps but runs to its end even if the job is cancelled.
---@param body function
---@param ... any
---@return any ...
function jobs.uncancellable(body, ...)
  local job = current()
  if not job then return body(...) end
  job.shields = job.shields + 1
  return errors.finally(body, function()
    job.shields = job.shields - 1
  end, ...)
end

---@class lt.JobOptions
---@field background? boolean keep native work going on the pool between steps
---@field pace_collector? boolean steps under 50 ms make Lua's collector incremental, and do its work; true by default

local OPTIONS =
  { background = check.default(check.boolean, false), pace_collector = check.default(check.boolean, true) }

--- Makes a job of any work with the library. Nothing runs before the first `step`.
---@param work function
---@param options? lt.JobOptions
---@return lt.Job
function jobs.new(work, options)
  check.argument("job", "the work", work, check.callable)
  options = check.options("job", options, OPTIONS)
  local job = setmetatable({ status = "unfinished", shields = 0, margin = 0, fraction = 0 }, Job)
  job.background, job.pace_collector = options.background, options.pace_collector
  -- A coroutine that died of an error would keep its stack, and all that is on it.
  job.thread = coroutines.create(function()
    job.outcome = compat.pack(pcall(work))
  end)
  job_of[job.thread] = job
  return job
end

local function resume(job)
  local ok, message = coroutines.resume(job.thread)
  if job.status == "cancelled" or coroutines.status(job.thread) ~= "dead" then return end
  job.outcome = job.outcome or { ok, message }
  job.status = job.outcome[1] and "finished" or "failed"
end

local function run_slice(job, finish, paced)
  job.deadline = math.min(finish, core.clock() + LONGEST_SLICE)
  job.last_slice = job.deadline == finish
  local due = core.collect_ahead(job.deadline + LONGEST_SLICE, paced) -- At the start of a step there is time for it.
  if not paced then return resume(job) end
  collector.pace(job.deadline, due, resume, job)
end

--- Runs a paused job in the caller's own time: until it yields or ends, or the caller's next pause is due. Tells
--- whether time is left.
---@param job lt.Job
---@return boolean
function jobs.lend(job)
  job.deadline, job.background = jobs.deadline()
  job.last_slice = true
  resume(job)
  return core.clock() < job.deadline
end

--- No margin would make up for more than a whole step, as when the system has run something else.
local function adjust_margin(job, seconds, overrun)
  local needed = overrun < (1 + TOLERATED) * seconds and overrun - TOLERATED * seconds or 0
  job.margin = math.min(math.max(MARGIN_KEPT * job.margin, needed), MOST_MARGIN * seconds, LONGEST_SLICE)
end

--- Works for about that many seconds, and tells whether the job is over. Raises the job's error.
---@param seconds number
---@return boolean
function Job:step(seconds)
  check.self("step", self, Job)
  check.argument("step", "the time in seconds", seconds, jobs.SECONDS)
  if self.status == "failed" then error(self.outcome[2], 0) end
  if self.status ~= "unfinished" then return true end
  if coroutines.status(self.thread) ~= "suspended" then errors.raise("step: a job cannot step itself") end
  local finish = core.clock() + seconds - math.min(self.margin, MOST_MARGIN * seconds)
  repeat
    run_slice(self, finish, self.pace_collector and seconds < LONGEST_SLICE)
  -- Before the deadline, it was the user's own `coroutine.yield`, which ends the step.
  until self.status ~= "unfinished" or self.last_slice or core.clock() < self.deadline
  adjust_margin(self, seconds, core.clock() - finish)
  if self.status == "failed" then error(self.outcome[2], 0) end
  return self.status ~= "unfinished"
end

--- How far it has come with its present stage, from 0 to 1, and that stage's name: "download", "load", "read",
--- "generate" or "train". Before the first stage there is no name, and a finished job gives 1.
---@return number fraction
---@return string? stage
function Job:progress()
  check.self("progress", self, Job)
  return self.status == "finished" and 1 or self.fraction, self.stage
end

--- All that the job's function returned. Raises if the job is unfinished, was cancelled or has failed.
---@return any ...
function Job:result()
  check.self("result", self, Job)
  if self.status == "failed" then error(self.outcome[2], 0) end
  if self.status == "unfinished" then errors.raise("result: the job is unfinished; call step until it returns true") end
  if self.status == "cancelled" then errors.raise("result: the job was cancelled") end
  return compat.unpack(self.outcome, 2, self.outcome.n)
end

--- Ends an unfinished job: its work raises where it was paused, and so lets go of what it holds.
function Job:cancel()
  check.self("cancel", self, Job)
  if self.status ~= "unfinished" then return end
  self.status = "cancelled"
  if not self.deadline or coroutines.status(self.thread) ~= "suspended" then return end
  coroutines.resume(self.thread)
  core.trim()
end

Job.close, Job.__close = Job.cancel, Job.cancel

function Job:__tostring()
  return "job (" .. self.status .. ")"
end

stray_options.guard_all(Job)

return jobs
