--- Checkpoints: folders named `checkpoint-STEP`, each whole or absent. One is filled under a hidden name and then
--- renamed, and it is renamed again before it is removed. Nothing in it depends on ranks or on where it lies.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local folders = require("lunatensor.io.folder")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local models = require("lunatensor.models.model")
local optimizers = require("lunatensor.train.optim")
local parameters = require("lunatensor.nn.parameters")
local peft = require("lunatensor.nn.adapters.peft")
local saving = require("lunatensor.loading.save")
local states = require("lunatensor.parallel.state")
local stored_tensors = require("lunatensor.train.stored_tensors")
local tables = require("lunatensor.util.tables")

local checkpoints = {}

-- Version 1 has no checksums, and its settings say nothing of adapters or of the rows for evaluation.
local VERSION = 2
local RECORD, WEIGHTS, OPTIMIZER = "trainer_state.json", "model.safetensors", "optimizer.safetensors"
local UNFINISHED, REMOVED = ".checkpoint-unfinished", ".checkpoint-removed"

---@param folder string
---@param step integer
---@return string
function checkpoints.path(folder, step)
  return files.join(folder, ("checkpoint-%d"):format(step))
end

--- The steps of the checkpoints in a folder, the newest first.
---@param folder string
---@return integer[]
function checkpoints.steps(folder)
  local steps = {}
  for _, name in ipairs(files.is_folder(folder) and files.list(folder) or {}) do
    local step = name:match("^checkpoint%-([1-9]%d*)$")
    if step and files.is_folder(files.join(folder, name)) then steps[#steps + 1] = tonumber(step) end
  end
  table.sort(steps, function(a, b)
    return a > b
  end)
  return steps
end

---@param folder string
---@param step integer
function checkpoints.remove(folder, step)
  local removed = files.join(folder, REMOVED)
  files.remove(removed)
  files.rename(checkpoints.path(folder, step), removed)
  files.remove(removed)
end

--- Removes what a process that was killed had begun to write or to remove.
---@param folder string
function checkpoints.clear_remains(folder)
  for _, name in ipairs(files.list(folder)) do
    if name == UNFINISHED or name == REMOVED or name:find("^%.draft%-%x+$") then
      files.remove(files.join(folder, name))
    end
  end
end

--- Removes the oldest until `limit` are left, but neither that of this step nor the best.
---@param folder string
---@param limit integer
---@param step integer
---@param best? integer
function checkpoints.rotate(folder, limit, step, best)
  local kept = best and best ~= step and 2 or 1
  for _, each in ipairs(checkpoints.steps(folder)) do
    if each < step and each ~= best then
      kept = kept + 1
      if kept > limit then checkpoints.remove(folder, each) end
    end
  end
end

local function own_tensors(model)
  local tensors = {}
  for _, entry in ipairs(parameters.list(model)) do
    tensors[entry.names[1]] = entry.tensor
  end
  return tensors
end

local function pinned_adapter(run)
  return run.pins[adapters.registry(run.options.model) or false] or false
end

local function fill(staging, run)
  local model, contents = run.options.model, { [OPTIMIZER] = { tensors = optimizers.state(run.optimizer) } }
  if models.is(model) then
    saving.write(model, staging, pinned_adapter(run))
  else
    contents[WEIGHTS] = { tensors = own_tensors(model) }
  end
  folders.write("train", staging, contents)
end

local function checksum_of(path)
  local checksum = 0
  files.read_chunks(path, function(bytes)
    checksum = core.crc32c(bytes, checksum)
  end)
  return checksum
end

local function finish(staging, folder, record)
  local own = { version = VERSION, files = {}, crc32c = {} }
  for _, name in ipairs(files.list_tree(staging)) do
    own.files[name], own.crc32c[name] = files.size(files.join(staging, name)), checksum_of(files.join(staging, name))
  end
  json.write(files.join(staging, RECORD), tables.merge(record, own))
  local path = checkpoints.path(folder, record.global_step)
  if files.exists(path) then checkpoints.remove(folder, record.global_step) end
  files.rename(staging, path)
end

--- Writes the checkpoint of `record.global_step`, or raises and leaves the folder as it was.
---@param run lt.TrainingRun
---@param record table
function checkpoints.save(run, record)
  local state, folder = run.state, run.options.output_dir
  local staging = files.join(folder, UNFINISHED)
  local function clear()
    if state.is_main then files.remove(staging) end
  end
  local function save()
    fill(staging, run)
    groups.on_main("train", states.groups(state).world, finish, staging, folder, record)
  end
  -- A trainer on threads is on its own, even in an MPI job.
  errors.finally(state.world_size == 1 and function()
    groups.alone("train", save)
  end or save, clear)
end

local RECORD_FIELDS = {
  global_step = check.positive_integer,
  epoch = check.number,
  log_history = check.list,
  counters = check.table,
  settings = check.table,
  files = check.table,
}

local function damage(path, record)
  for name, kind in
    tables.sorted_pairs(tables.merge(RECORD_FIELDS, { crc32c = record.version > 1 and check.table or nil }))
  do
    if not kind.accept(record[name]) then return ("%s has no '%s'"):format(RECORD, name) end
  end
  for name, size in tables.sorted_pairs(record.files) do
    if files.size(files.join(path, name)) ~= size then return name .. " is missing or has changed its size" end
  end
  for name, checksum in tables.sorted_pairs(record.crc32c or {}) do
    if checksum_of(files.join(path, name)) ~= checksum then return name .. " has changed since it was written" end
  end
end

--- A checkpoint's record; or nil and what is wrong, if its files are not as they were written.
---@param path string
---@return table?, string?
function checkpoints.read(path)
  local ok, record = pcall(json.read, files.join(path, RECORD))
  jobs.pause()
  if not (ok and json.is_object(record)) then return nil, "it has no readable " .. RECORD end
  if record.version ~= 1 and record.version ~= VERSION then
    local message = "%s has the format version %s, and this lunatensor resumes from versions 1 to %d"
    errors.raise(message, path, errors.describe(record.version), VERSION)
  end
  local problem = damage(path, record)
  return not problem and record or nil, problem
end

--- The path and the record of the newest whole checkpoint in a folder, or nil if it has none at all. It raises if
--- all are damaged: starting afresh would soon remove what could perhaps be mended.
---@param folder string
---@return string?, table?
function checkpoints.newest(folder)
  local problems = {}
  for i, step in ipairs(checkpoints.steps(folder)) do
    local record, problem = checkpoints.read(checkpoints.path(folder, step))
    if record then return checkpoints.path(folder, step), record end
    problems[i] = ("in checkpoint-%d, %s"):format(step, problem)
  end
  if problems[1] then
    local message =
      "train: no checkpoint in %s can be resumed (%s): mend one, or start afresh with overwrite_output_dir"
    errors.raise(message, folder, table.concat(tables.slice(problems, 1, 3), "; "))
  end
end

local function copies_of(tensors)
  return tables.map(tables.sorted_keys(tensors), function(name)
    return { name = name, shape = tensors[name]._shape, target = tensors[name] }
  end)
end

--- Takes back the weights that a run trains. A user's module may write to buffers too, so it gets all its tensors.
---@param path string
---@param run lt.TrainingRun
function checkpoints.restore_weights(path, run)
  local model, adapter = run.options.model, pinned_adapter(run)
  if not models.is(model) then return stored_tensors.copy(files.join(path, WEIGHTS), copies_of(own_tensors(model))) end
  local of_adapter, of_model, in_adapter = adapter and peft.tensors(model, adapter.name) or {}, {}, {}
  for _, x in pairs(of_adapter) do
    in_adapter[x] = true
  end
  for _, parameter in ipairs(run.parameters) do
    if not in_adapter[parameter.tensor] then of_model[parameter.name] = parameter.tensor end
  end
  if next(of_model) then stored_tensors.copy(files.join(path, WEIGHTS), copies_of(of_model)) end
  if adapter then stored_tensors.copy(files.join(path, peft.WEIGHTS), copies_of(of_adapter)) end
end

---@param path string
---@param optimizer lt.Optimizer
function checkpoints.restore_optimizer(path, optimizer)
  optimizers.restore(optimizer, files.join(path, OPTIMIZER))
end

return checkpoints
