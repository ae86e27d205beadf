--- One step of the engine: one call of the model, on the new tokens of several sequences.

local Voices = require("lunatensor.generation.engine.voices")
local Worker = require("lunatensor.generation.engine.worker")
local batches = require("lunatensor.nn.state.batch")
local eager = require("lunatensor.tensor.eager")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local schedule = require("lunatensor.generation.engine.schedule")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

---@class lt.Step
---@field reads lt.Read[] those that wait, and once it is `running`, those that it holds
---@field running? boolean it no longer looks at their sequences until it ends
---@field worker lt.Worker

local function is_waiting(read)
  return read.task.reads ~= nil and not read.task:is_over()
end

--- Makes room for each read's tokens, and gives the reads for which every process has it. The others fail.
local function reserve(reads, ranks)
  local problems, reserved = {}, {}
  for i, read in ipairs(reads) do
    local succeeded, problem = pcall(read.sequence.reserve, read.sequence, read.count)
    jobs.pause()
    problems[i] = not succeeded and problem
  end
  local everywhere = ranks and groups.exchange("generate", ranks, problems) or { problems }
  for i, read in ipairs(reads) do
    for _, theirs in ipairs(everywhere) do
      if theirs[i] and is_waiting(read) then read.task:complete(read, theirs[i]) end
    end
  end
  for _, read in ipairs(reads) do
    if is_waiting(read) then reserved[#reserved + 1] = read end
  end
  return reserved
end

local function is_finishing(read)
  return read.sequence.length + read.count == #read.sequence.ids
end

--- The tokens end to end, and the places among them, from 0, of those whose logits are wanted.
local function lay_out(reads)
  local ids, kept = {}, {}
  for _, read in ipairs(reads) do
    local sequence = read.sequence
    tables.extend(ids, tables.slice(sequence.ids, sequence.length + 1, sequence.length + read.count))
    for place = is_finishing(read) and #ids - read.keep or #ids, #ids - 1 do
      kept[#kept + 1] = place
    end
  end
  return memory.tensor({ ids }, "int64"), memory.tensor(kept, "int64")
end

local function call_model(step, program, adapters)
  local first = step.reads[1].sequence
  local source = first.source and first.length == 0 and first.source.inputs or nil
  local ids, kept = lay_out(step.reads)
  local finishing = tables.map(step.reads, is_finishing)
  local cache = batches.new(step.reads)
  step.running = true
  local logits = errors.finally(program, function()
    cache:close()
    ids:close()
    kept:close()
  end, ids, cache, kept, source, adapters)
  return logits, finishing
end

--- Each read gets its rows of the logits, as a tensor that it closes itself.
local function hand_out(step, logits, finishing, number)
  local words, row = logits:size(3), 0
  for i, read in ipairs(step.reads) do
    if is_waiting(read) then
      read.sequence.length, read.task.begun = read.sequence.length + read.count, true
      read.since, read.alone = number, nil
      read.logits = finishing[i] and read.keep > 0 and eager:view(logits, { read.keep, words }, nil, row * words) or nil
      if finishing[i] then read.task:complete(read) end
    end
    row = row + (finishing[i] and read.keep or 0)
  end
  logits:close()
end

--- Nothing tells which sequence a step failed for, so each then tries alone.
local function blame(reads, problem)
  for _, read in ipairs(reads) do
    read.alone = true
    if #reads == 1 and is_waiting(read) then read.task:complete(read, problem) end
  end
end

local function run(step, engine)
  local layout = engine:layout()
  for _, read in ipairs(step.reads) do
    if read.sequence.layout ~= layout then read.sequence:reset(layout) end -- The model has been sharded anew.
  end
  local function program_of(read)
    return Voices.mixes(read.task.voice, layout) or read.task.voice
  end
  step.reads = reserve(schedule(step.reads, program_of), layout.ranks)
  if #step.reads == 0 then return end
  scope.current().poll_round = engine.poll_round -- A model's plain tables are looked at once for each new task.
  local logits, finishing = call_model(step, engine.voices:program(step.reads, layout))
  engine.steps = engine.steps + 1
  hand_out(step, logits, finishing, engine.steps)
end

--- A step for some of these reads. It is a job, so that whoever drives the engine next can go on with it.
---@param engine lt.Engine
---@param reads lt.Read[]
---@return lt.Step
return function(engine, reads)
  local step = { reads = reads }
  step.worker = Worker.new(function()
    local succeeded, problem = pcall(run, step, engine)
    if not succeeded and jobs.is_unfinished(step.worker.job) then blame(step.reads, problem) end
  end)
  return step
end
