--- A run's `output_dir`: where it resumes from, and when and what it writes there.

local checkpoints = require("lunatensor.train.checkpoints")
local curves = require("lunatensor.train.curves")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local groups = require("lunatensor.tensor.sharding.groups")
local json = require("lunatensor.util.json")
local progresses = require("lunatensor.train.progress")
local shapes = require("lunatensor.tensor.sizes.shapes")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")

local output = {}

local LOG, CURVES = "log.jsonl", "loss.svg"

--- All that decides a run's weights.
---@param run lt.TrainingRun
local function settings_of(run)
  if not run.settings then
    local values = 0 ---@type lt.Dim
    for _, parameter in ipairs(run.parameters) do
      values = values + shapes.count(parameter.tensor._shape)
    end
    run.settings = tables.merge(trainer_options.decisive(run.options), {
      seed = run.state.seed,
      max_steps = run.order.max_steps,
      train = ("%d examples with checksum %d"):format(#run.data.examples, run.data:checksum()),
      trained_parameters = ("%d values in %d tensors"):format(values, #run.parameters),
    })
  end
  return run.settings
end

local function check_settings(path, stored, present)
  local differences = {}
  for name in tables.sorted_pairs(tables.merge(stored, present)) do
    if stored[name] ~= present[name] then
      local before, now = errors.describe(stored[name]), errors.describe(present[name])
      differences[#differences + 1] = ("%s was %s and is now %s"):format(name, before, now)
    end
  end
  if differences[1] then
    errors.raise("train: resuming from %s would change the result: %s", path, table.concat(differences, "; "))
  end
end

--- The checkpoint that `resume` means, if any. It raises if the run could not go on from there as it would have.
---@param run lt.TrainingRun
---@param resume boolean|string
---@return string? path, table? record
function output.find(run, resume)
  local folder, path, record = run.options.output_dir, nil, nil
  if type(resume) == "string" then
    local problem
    path, record, problem = resume, checkpoints.read(resume)
    if not record then errors.raise("train: cannot resume from %s: %s", resume, problem) end
  elseif resume and folder then
    path, record = checkpoints.newest(folder)
  elseif folder and checkpoints.steps(folder)[1] and not run.options.overwrite_output_dir then
    errors.raise(
      "train: %s has checkpoints: pass { resume = true }, or set overwrite_output_dir to remove them",
      folder
    )
  end
  if run.state.world_size > 1 then
    local start = tables.merge(settings_of(run), { checkpoint = record and record.global_step or 0 })
    groups.agree("train", states.groups(run.state).world, "the run", json.document(start))
  end
  if record then check_settings(path, record.settings, settings_of(run)) end
  return path, record
end

local function on_main(run, body)
  if run.options.output_dir then
    groups.on_main("train", states.groups(run.state).world, body, run.options.output_dir)
  end
end

local function line(entry)
  return json.encode(entry) .. "\n"
end

--- Makes the folder, with a log of just the entries that the run has so far.
---@param run lt.TrainingRun
---@param clear boolean remove the checkpoints of an earlier run
function output.open(run, clear)
  on_main(run, function(folder)
    files.make_folder(folder)
    checkpoints.clear_remains(folder)
    for _, step in ipairs(clear and checkpoints.steps(folder) or {}) do
      checkpoints.remove(folder, step)
    end
    files.write(files.join(folder, LOG), table.concat(tables.map(run.progress.log_history, line)))
  end)
end

---@param run lt.TrainingRun
---@param entry table
function output.log(run, entry)
  on_main(run, function(folder)
    files.append(files.join(folder, LOG), line(entry))
  end)
end

---@param run lt.TrainingRun
function output.draw(run)
  local progress = run.progress
  on_main(run, function(folder)
    files.write(files.join(folder, CURVES), curves(progress.log_history, progress.max_steps))
  end)
end

--- Writes a checkpoint, and only then removes old ones.
---@param run lt.TrainingRun
---@return string path
function output.save(run)
  local options, progress = run.options, run.progress
  local record = progresses.copy(progress, { settings = settings_of(run), max_steps = progress.max_steps })
  checkpoints.save(run.state, options.output_dir, options.model, run.optimizer, record)
  on_main(run, function(folder)
    checkpoints.rotate(folder, options.save_total_limit or math.huge, progress.global_step, progress.best_global_step)
  end)
  return checkpoints.path(options.output_dir, progress.global_step)
end

return output
