--- Checkpoints: folders named `checkpoint-STEP`, each whole or absent. One is filled under a hidden name and then
--- renamed, and it is renamed again before it is removed. Nothing in it depends on ranks or on where it lies.

local adapters = require("lunatensor.nn.adapters")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local folders = require("lunatensor.io.folder")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local optimizers = require("lunatensor.train.optim")
local parameters = require("lunatensor.nn.parameters")
local peft = require("lunatensor.nn.adapters.peft")
local safetensors = require("lunatensor.io.safetensors")
local save_model = require("lunatensor.loading.save").save
local shapes = require("lunatensor.tensor.sizes.shapes")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

local checkpoints = {}

local VERSION = 1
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

local function fill(staging, model, optimizer)
  local contents = { [OPTIMIZER] = { tensors = optimizers.state(optimizer) } }
  if models.is(model) then
    save_model(model, staging)
  else
    contents[WEIGHTS] = { tensors = own_tensors(model) }
  end
  folders.write("train", staging, contents)
end

local function finish(staging, folder, record)
  local sizes = {}
  for _, name in ipairs(files.list_tree(staging)) do
    sizes[name] = files.size(files.join(staging, name))
  end
  json.write(files.join(staging, RECORD), tables.merge(record, { version = VERSION, files = sizes }))
  local path = checkpoints.path(folder, record.global_step)
  if files.exists(path) then checkpoints.remove(folder, record.global_step) end
  files.rename(staging, path)
end

--- Writes the checkpoint of `record.global_step`, or raises and leaves the folder as it was.
---@param state lt.State
---@param folder string
---@param model lt.Module
---@param optimizer lt.Optimizer
---@param record table
function checkpoints.save(state, folder, model, optimizer, record)
  local staging = files.join(folder, UNFINISHED)
  local function clear()
    if state.is_main then files.remove(staging) end
  end
  local function save()
    fill(staging, model, optimizer)
    groups.on_main("train", states.groups(state).world, finish, staging, folder, record)
  end
  -- A trainer on threads is on its own, even in an MPI job.
  errors.finally(state.world_size == 1 and function()
    groups.alone("train", save)
  end or save, clear)
end

--- A checkpoint's record; or nil and what is wrong, if it was cut short while being copied.
---@param path string
---@return table?, string?
function checkpoints.read(path)
  local ok, record = pcall(json.read, files.join(path, RECORD))
  jobs.pause()
  if not (ok and json.is_object(record)) then return nil, "it has no readable " .. RECORD end
  if record.version ~= VERSION then
    local message = "%s has the format version %s, and this lunatensor resumes from version %d"
    errors.raise(message, path, errors.describe(record.version), VERSION)
  end
  for name, size in tables.sorted_pairs(record.files) do
    if files.size(files.join(path, name)) ~= size then return nil, name .. " is missing or has changed its size" end
  end
  return record
end

--- The path and the record of the newest whole checkpoint in a folder, if there is one.
---@param folder string
---@return string?, table?
function checkpoints.newest(folder)
  for _, step in ipairs(checkpoints.steps(folder)) do
    local record = checkpoints.read(checkpoints.path(folder, step))
    if record then return checkpoints.path(folder, step), record end
  end
end

local function with_reader(path, body)
  local reader = safetensors.open(path)
  errors.finally(body, function()
    reader:close()
  end, function(name, shape)
    local x = reader:tensor(name)
    if shapes.same(x._shape, shape) then return x end
    errors.raise("%s: '%s' has the shape %s, not %s", path, name, shapes.text(x._shape), shapes.text(shape))
  end)
end

--- The file that has the tensors to restore, and their names there. A user's module may write to buffers too.
local function stored_weights(model, trainable)
  if not models.is(model) then return WEIGHTS, own_tensors(model) end
  local adapter = adapters.active(model)
  if adapter then return peft.WEIGHTS, peft.tensors(model, adapter) end
  local tensors = {}
  for _, parameter in ipairs(trainable) do
    tensors[parameter.name] = parameter.tensor
  end
  return WEIGHTS, tensors
end

---@param path string
---@param model lt.Module
---@param trainable lt.Trainable[]
function checkpoints.restore_weights(path, model, trainable)
  local file, tensors = stored_weights(model, trainable)
  with_reader(files.join(path, file), function(read)
    local values = {}
    for name, x in tables.sorted_pairs(tensors) do
      values[name] = read(name, x._shape)
    end
    jobs.uncancellable(function()
      for name, x in tables.sorted_pairs(tensors) do
        x:copy_(values[name])
        memory.release_pages(values[name])
      end
    end)
  end)
end

---@param path string
---@param optimizer lt.Optimizer
function checkpoints.restore_optimizer(path, optimizer)
  with_reader(files.join(path, OPTIMIZER), function(read)
    optimizers.restore(optimizer, read)
  end)
end

return checkpoints
