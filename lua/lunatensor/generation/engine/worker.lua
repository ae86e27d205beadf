--- A job of the engine, which runs in the time of whoever drives it.

local jobs = require("lunatensor.util.jobs")
local scope = require("lunatensor.tensor.scope")

---@class lt.Worker
---@field job lt.Job
---@field package driver? lt.Scope while it runs
---@field package scope? lt.Scope its own, once it has begun
local Worker = {}
Worker.__index = Worker

local function inherit(self)
  if self.scope then
    self.scope.profile, self.scope.alone = self.driver.profile, self.driver.alone
  end
end

---@param work function
---@return lt.Worker
function Worker.new(work)
  local self = setmetatable({}, Worker)
  self.job = jobs.new(function()
    self.scope = scope.current()
    inherit(self)
    return work()
  end)
  return self
end

--- Runs it as a part of the caller's profile. Generating takes no gradients, so the caller's tapes, which would refuse
--- another coroutine the use of their parameters, are set aside.
---@param run fun(job: lt.Job, ...: any): any
---@param ... any
---@return any
function Worker:resume(run, ...)
  local driver, threads = scope.current(), {}
  for i, tape in ipairs(driver.tapes) do
    threads[i], scope.open_tapes[tape] = scope.open_tapes[tape], nil
  end
  self.driver = driver
  inherit(self)
  local result = run(self.job, ...)
  self.driver = nil
  for i, tape in ipairs(driver.tapes) do
    scope.open_tapes[tape] = threads[i]
  end
  return result
end

return Worker
