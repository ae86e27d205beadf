--- A run's `output_dir` and `logging_dir`: where it resumes from, and when and what it writes there.

local checkpoints = require("lunatensor.train.checkpoints")
local core = require("lunatensor.util.core")
local curves = require("lunatensor.train.curves")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local groups = require("lunatensor.tensor.sharding.groups")
local json = require("lunatensor.util.json")
local progresses = require("lunatensor.train.progress")
local settings = require("lunatensor.train.checkpoints.settings")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")
local tensorboard = require("lunatensor.train.tensorboard")

local output = {}

local LOG, CURVES, LOCK = "log.jsonl", "loss.svg", ".lock"

--- Calls `body` with the folder that an option names, if it names one.
local function on_main(run, body, option)
  local folder = run.options[option or "output_dir"]
  if folder then groups.on_main("train", states.groups(run.state).world, body, folder) end
end

--- Calls `body` while no other trainer, in this process or another, can work in the folder. The lock belongs to
--- the caller's stack, so it goes with a process that is killed, and with a job that is dropped and collected.
---@param run lt.TrainingRun
---@param body function
function output.locked(run, body)
  local lock
  errors.finally(function()
    on_main(run, function(folder)
      files.make_folder(folder)
      lock = core.open_file(files.join(folder, LOCK), "append")
      if lock:try_lock() ~= false then return end -- It gives nil where the file system has no locks.
      collectgarbage()
      if not lock:try_lock() then errors.raise("train: another trainer is at work in %s", folder) end
    end)
    body()
  end, function()
    if lock then lock:close() end
  end)
end

--- The record of a checkpoint that must be whole.
---@param path string
---@param purpose string such as "resume from"
---@return table
function output.expect(path, purpose)
  local record, problem = checkpoints.read(path)
  return record or errors.raise("train: cannot %s %s: %s", purpose, path, problem)
end

--- The checkpoint that `resume` means, if any. It raises if the run could not go on from there as it would have.
---@param run lt.TrainingRun
---@param resume boolean|string
---@return string? path, table? record
function output.find(run, resume)
  local folder, path, record = run.options.output_dir, nil, nil
  if type(resume) == "string" then
    path, record = resume, output.expect(resume, "resume from")
  elseif resume and folder then
    path, record = checkpoints.newest(folder)
  elseif folder and checkpoints.steps(folder)[1] and not run.options.overwrite_output_dir then
    errors.raise(
      "train: %s has checkpoints: pass { resume = true }, or set overwrite_output_dir to remove them",
      folder
    )
  end
  if run.state.world_size > 1 then
    local start = tables.merge(settings.of(run), { checkpoint = record and record.global_step or 0 })
    groups.agree("train", states.groups(run.state).world, "the run", json.document(start))
  end
  if path and record then settings.check(run, path, record) end
  return path, record
end

local function line(entry)
  return json.encode(entry) .. "\n"
end

--- Takes the folder over, with a log of just the entries that the run has so far.
---@param run lt.TrainingRun
---@param clear boolean remove the checkpoints of an earlier run
function output.open(run, clear)
  on_main(run, function(folder)
    checkpoints.clear_remains(folder)
    for _, step in ipairs(clear and checkpoints.steps(folder) or {}) do
      checkpoints.remove(folder, step)
    end
    files.write(files.join(folder, LOG), table.concat(tables.map(run.progress.log_history, line)))
  end)
  on_main(run, function(folder)
    run.report = tensorboard.open(folder, clear and 0 or run.progress.global_step)
  end, "logging_dir")
end

---@param run lt.TrainingRun
---@param entry table
function output.log(run, entry)
  on_main(run, function(folder)
    files.append(files.join(folder, LOG), line(entry))
  end)
  on_main(run, function()
    run.report(entry)
  end, "logging_dir")
end

---@param run lt.TrainingRun
function output.draw(run)
  on_main(run, function(folder)
    curves.of_run(run.progress):save(files.join(folder, CURVES))
  end)
end

--- Writes a checkpoint, and only then removes old ones.
---@param run lt.TrainingRun
---@return string path
function output.save(run)
  local options, progress = run.options, run.progress
  checkpoints.save(run, progresses.copy(progress, { settings = settings.of(run), max_steps = progress.max_steps }))
  on_main(run, function(folder)
    checkpoints.rotate(folder, options.save_total_limit or math.huge, progress.global_step, progress.best_global_step)
  end)
  return checkpoints.path(options.output_dir, progress.global_step)
end

return output
