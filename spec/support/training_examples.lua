--- Runs an example that trains, without shuffling or dropout, so that PyTorch can take the same steps.

local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local training = require("spec.support.training")

--- Gives the first ten losses, and what the example printed.
---@param name string
---@param inspect? fun(options: table) is given the trainer's options before it trains
---@return number[], string
return function(name, inspect)
  local trainer, printed = nil, {}
  local library = setmetatable({}, { __index = lt })
  function library.trainer(options)
    if inspect then inspect(options) end
    trainer = lt.trainer(tables.merge(options, { shuffle = false, dropout = false }))
    return trainer
  end
  local globals = setmetatable({ arg = {} }, { __index = _G })
  function globals.require()
    return library
  end
  function globals.print(...)
    printed[#printed + 1] = table.concat(tables.map({ ... }, tostring), "\t")
  end
  assert(loadfile(("examples/%s.lua"):format(name), "t", globals))()
  trainer.model:close()
  return tables.slice(training.logged(trainer.progress, "loss"), 1, 10), table.concat(printed, "\n")
end
