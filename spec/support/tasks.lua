-- The small checkpoints and the cases that spec/oracle/tasks.py describes.

local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local tasks = {}

tasks.TINY = json.read("spec/fixtures/tasks/tiny.json")

-- The same weight as the oracle makes for that name.
local function made_up(name, shape)
  local state, count, values = 1, 1, {}
  for _, byte in ipairs({ name:byte(1, -1) }) do
    state = (state * 48271 + byte) % 2147483647
  end
  for _, size in ipairs(shape) do
    count = count * size
  end
  for i = 1, count do
    state = state * 48271 % 2147483647
    values[i] = state % 1024 / 1024 - 0.5 + (#shape == 1 and name:find("weight$") and 1 or 0)
  end
  return lt.tensor(values):view(shape)
end

local function write_checkpoint(described)
  local contents, weights, tokenizer = {}, {}, "spec/fixtures/tokenizers/" .. described.tokenizer
  for _, name in ipairs(files.list(tokenizer)) do
    contents[name] = files.read(files.join(tokenizer, name))
  end
  for name, value in pairs(described.files) do
    if name:find("%.json$") then
      contents[name] = json.encode(value)
    else
      weights[name] = value
    end
  end
  local folder = scratch.folder(contents)
  for file, shapes in pairs(weights) do
    local made = {}
    for name, shape in pairs(shapes) do
      made[name] = made_up(name, shape)
    end
    lt.safetensors.save(files.join(folder, file), made)
  end
  return folder
end

--- A new folder with one of the small models, and further files: JSON values, or the shapes of tensors, by name.
function tasks.folder(name, further)
  local described = tasks.TINY[name]
  return write_checkpoint(tables.merge(described, { files = tables.merge(described.files, further) }))
end

local folders = {}

--- A new copy of one of the small models.
function tasks.load(name, options)
  folders[name] = folders[name] or write_checkpoint(tasks.TINY[name])
  return lt.load(folders[name], options)
end

-- Of an object, only the fields that are expected. Token ids become text, so that no tolerance applies to them.
local function named_fields(actual, expected)
  if type(expected) ~= "table" or type(actual) ~= "table" or lt.is_tensor(actual) then return actual end
  local kept = {}
  for key in pairs(tables.is_list(expected) and actual or expected) do
    kept[key] = key == "ids" and table.concat(actual.ids, " ")
      or key == "id" and tostring(actual.id)
      or named_fields(actual[key], expected[key])
  end
  return kept
end

--- Raises unless the model gives what the case expects.
function tasks.check(model, case, tolerance)
  local actual = named_fields(model[case.task](model, table.unpack(case.arguments)), case.expected)
  tensors.assert_close(actual, named_fields(case.expected, case.expected), tolerance)
end

--- All the pieces of a stream.
function tasks.pieces(stream)
  local pieces = {}
  for piece in stream do
    pieces[#pieces + 1] = piece
  end
  return pieces
end

--- Steps the jobs in turn, in the shortest steps, until all are over. Gives their results and the number of rounds.
function tasks.interleave(...)
  local jobs, rounds = tables.map({ ... }, function(work)
    return lt.job(work)
  end), 0
  repeat
    local over = true
    for _, job in ipairs(jobs) do
      over = job:step(0) and over
    end
    rounds = rounds + 1
  until over
  return tables.map(jobs, function(job)
    return job:result()
  end), rounds
end

return tasks
