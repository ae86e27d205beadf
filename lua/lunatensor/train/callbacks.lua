--- Callbacks: tables of functions that the trainer calls, each with itself first.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

local EVENTS = {
  "on_init_end",
  "on_train_begin",
  "on_epoch_begin",
  "on_step_begin",
  "on_substep_end",
  "on_pre_optimizer_step",
  "on_optimizer_step",
  "on_step_end",
  "on_log",
  "on_evaluate",
  "on_epoch_end",
  "on_save",
  "on_train_end",
}

--- Checks the callbacks, and gives a function that tells them of an event.
---@param trainer lt.Trainer
---@param callbacks table[]
---@return fun(event: string, ...: any)
return function(trainer, callbacks)
  for _, callback in ipairs(callbacks) do
    for name, value in tables.sorted_pairs(callback) do
      if tables.find(EVENTS, name) then
        check.argument("trainer", "the callback " .. name, value, check.callable)
      elseif tostring(name):find("^on_") then
        errors.raise("trainer: there is no callback '%s'%s", name, check.suggest(name, EVENTS))
      end
    end
  end
  return function(event, ...)
    for _, callback in ipairs(callbacks) do
      if callback[event] then callback[event](trainer, ...) end
    end
  end
end
