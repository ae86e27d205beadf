--- Drives a native run to its end, pausing where a job's time is up.

local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local scope = require("lunatensor.tensor.scope")

--- The op, module and source line behind an instruction, for error messages and profiles.
---@alias lt.Label { op: string, module: string?, where: string? }

local function advance(run, labels)
  local finished, message, step = run:advance(jobs.deadline())
  if finished == nil then
    local where = labels[step].where
    run:close()
    errors.raise("%s%s", message, where and where ~= errors.where() and " (traced at " .. where .. ")" or "")
  end
  return finished
end

local function advance_to_the_end(run, labels)
  repeat
    jobs.pause()
  until advance(run, labels)
end

---@param run lt.Run closed afterwards, whatever happens
---@param labels lt.Label[] one for each step
return function(run, labels)
  if not advance(run, labels) then
    errors.finally(advance_to_the_end, function(finished)
      if not finished then run:close() end
    end, run, labels)
  end
  local profile = scope.current().profile
  if profile then profile:add(run, labels) end
  run:close()
  jobs.pause()
end
