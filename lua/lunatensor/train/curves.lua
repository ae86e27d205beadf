--- The logs of runs as plots.

local errors = require("lunatensor.util.errors")
local plot = require("lunatensor.plot")
local tables = require("lunatensor.util.tables")

local curves = {}

local MOST_TRIALS = 7

local function series_of(history, field, name)
  local series = { name = name or field, x = {}, y = {} }
  for _, entry in ipairs(history) do
    if entry[field] then
      series.x[#series.x + 1], series.y[#series.y + 1] = entry.step, entry[field]
    end
  end
  return series
end

--- The training loss, and then that of each set for evaluation.
local function loss_fields(history)
  local found = {}
  for _, entry in ipairs(history) do
    for field in pairs(entry) do
      found[field] = field:find("^eval_.*loss$") and true or nil
    end
  end
  return tables.extend({ "loss" }, tables.sorted_keys(found))
end

---@param progress lt.Progress
---@param fields? string[] of the log's entries; by default the losses
---@return lt.Plot
function curves.of_run(progress, fields)
  local history = progress.log_history
  local series = tables.map(fields or loss_fields(history), function(field)
    local own = series_of(history, field)
    if fields and not own.y[1] then errors.raise("plot: no entry of the log has '%s'", field) end
    return own
  end)
  return plot(series, { x_label = "step" })
end

--- The best trials' curves, the best first. They are of the evaluation loss if every trial has logged that more than
--- once, and otherwise of the training loss.
---@param trials lt.Trial[]
---@param greater_is_better boolean
---@return lt.Plot
function curves.of_trials(trials, greater_is_better)
  local ranked, field = {}, "eval_loss"
  for _, trial in ipairs(trials) do
    ranked[#ranked + 1] = trial.objective and trial
    if trial.objective and not series_of(trial.progress.log_history, field).y[2] then field = "loss" end
  end
  table.sort(ranked, function(a, b)
    if a.objective == b.objective then return a.number < b.number end
    return (a.objective > b.objective) == greater_is_better
  end)
  local series = tables.map(tables.slice(ranked, 1, MOST_TRIALS), function(trial)
    return series_of(trial.progress.log_history, field, tostring(trial))
  end)
  local title = #series < #trials and ("The best %d of %d trials"):format(#series, #trials) or nil
  return plot(series, { title = title, x_label = "step", y_label = field })
end

return curves
