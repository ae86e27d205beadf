-- How well jobs keep to a frame's budget: `make bench-frames`, with LUA=luajit too. Run it on a quiet machine.
-- Steps are timed in the calling thread's CPU time, with the collector as the interpreter starts it.
--   lua5.4 spec/bench/frames.lua [--stretches] [PHASE...]
-- With --stretches it lists, by processor time, the longest stretches of work that have no pause in them.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local NAME, BUDGET, LIMIT, ROUNDS = "openai-community/gpt2", 0.004, 0.005, 3

local function tokens(count)
  local ids = {}
  for i = 1, count do
    ids[i] = 1000 + i
  end
  return ids
end

local function load_model()
  return lt.load(NAME, { local_files_only = true })
end

local function generate(prompt_length, new_tokens)
  local options = { max_new_tokens = new_tokens, min_new_tokens = new_tokens, temperature = 0.8, seed = 1 }
  return function(model)
    return model:generate({ input_ids = tokens(prompt_length) }, options)
  end
end

local function train(model)
  local rows = { { input_ids = tokens(64), labels = tokens(64) } }
  local trainer = lt.trainer({ model = model, train = rows, batch_size = 1, max_steps = 4, disable_tqdm = true })
  return errors.finally(trainer.train, function()
    trainer:close()
  end, trainer)
end

local function adapted()
  return load_model():add_adapter("new", { rank = 8 })
end

-- Short tiles and next to no Lua, so a step of this runs over only if the machine holds it up.
local function steady_work()
  local x = lt.ones({ 2 ^ 21 })
  local squash = lt.compile(function()
    x:copy_(x:tanh())
  end)
  squash()
  return squash
end

local function repeat_it(work)
  for _ = 1, 1000 do
    work()
  end
end

-- Each starts from a new model, so its steps include tracing and planning.
local PHASES = {
  { name = "load", title = "loading GPT-2", prepare = function() end, work = load_model },
  { name = "prompt", title = "reading 500 tokens", prepare = load_model, work = generate(500, 1) },
  { name = "decode", title = "decoding 48 tokens", prepare = load_model, work = generate(8, 48) },
  { name = "train", title = "training an adapter, 4 steps of 64 tokens", prepare = adapted, work = train },
  { name = "control", title = "the machine's noise: tanh", prepare = steady_work, work = repeat_it },
}

local function settle()
  collectgarbage()
  core.reclaim()
  return lt.memory().used
end

local function job_of(phase)
  local subject = phase.prepare()
  settle()
  return lt.job(function()
    return phase.work(subject)
  end)
end

local function timed(f, ...)
  local start = core.thread_clock()
  local result = f(...)
  return core.thread_clock() - start, result
end

local function unsliced(phase)
  local subject = phase.prepare()
  settle()
  return (timed(phase.work, subject))
end

local function sliced(phase, steps)
  local job, total = job_of(phase), 0
  repeat
    local seconds, over = timed(job.step, job, BUDGET)
    steps[#steps + 1], total = seconds, total + seconds
  until over
  return total
end

-- The seconds that cancelling takes halfway, the bytes that the job held, and those left after a collection.
local function cancel(phase, steps)
  local subject = phase.prepare()
  local before, job = settle(), lt.job(function()
    return phase.work(subject)
  end)
  for _ = 1, steps / 2 do
    job:step(BUDGET)
  end
  local held, seconds = lt.memory().used - before, timed(job.cancel, job)
  return seconds, held, lt.memory().used - before, settle() - before
end

local function race(phase)
  local steps, whole, in_steps, within = {}, math.huge, math.huge, 0
  for _ = 1, ROUNDS do
    whole, in_steps = math.min(whole, unsliced(phase)), math.min(in_steps, sliced(phase, steps))
  end
  table.sort(steps)
  for _, seconds in ipairs(steps) do
    within = within + (seconds <= LIMIT and 1 or 0)
  end
  local seconds, held, at_once, collected = cancel(phase, #steps / ROUNDS)
  local form = "| %s | %d | %.1f ms | %.2f%% | %.1f ms | %.1f ms | %.0f%% | %.1f ms | %.0f, %.0f, %.0f MB |"
  local percentile, longest = steps[math.ceil(0.995 * #steps)] * 1e3, steps[#steps] * 1e3
  local figures = {
    #steps,
    in_steps * ROUNDS / #steps * 1e3,
    100 * within / #steps,
    percentile,
    longest,
    100 * whole / in_steps,
    seconds * 1e3,
  }
  print(form:format(phase.title, compat.unpack(tables.extend(figures, { held / 1e6, at_once / 1e6, collected / 1e6 }))))
end

local function place(job)
  local lines = {}
  for level = 3, 7 do -- Below the pause itself.
    local frame = debug.getinfo(job.thread, level, "Sl")
    local file = frame and frame.source:match("lunatensor/(.*)%.lua$")
    lines[#lines + 1] = file and file .. ":" .. frame.currentline
  end
  return table.concat(lines, " < ")
end

local function list_stretches(phase)
  local job, found, from = job_of(phase), {}, "the start"
  collectgarbage("stop") -- Its pauses fall anywhere, and would hide the stretches that are always long.
  repeat
    local start = os.clock()
    local over = job:step(1e-4)
    local seconds, to = os.clock() - start, place(job)
    local key = from .. "  TO  " .. to
    if seconds > LIMIT - BUDGET then found[key] = tables.extend(found[key] or {}, { seconds }) end
    from = to
  until over
  collectgarbage("restart")
  for key, times in tables.sorted_pairs(found) do
    print(("%s: %4d up to %5.1f ms: %s"):format(phase.name, #times, math.max(compat.unpack(times)) * 1e3, key))
  end
end

local stretches = tables.find(arg, "--stretches")

local function for_chosen_phases(action)
  for _, phase in ipairs(PHASES) do
    if #arg == (stretches and 1 or 0) or tables.find(arg, phase.name) then action(phase) end
  end
end

lt.load(NAME):close()
if stretches then return for_chosen_phases(list_stretches) end
local lua = rawget(_G, "jit") and "LuaJIT" or _VERSION
print(("%s, job:step(%g), %d threads, %s\n"):format(lua, BUDGET, lt.info().threads, lt.info().isa))
print(
  "| Work | Steps | Mean | Within 5 ms | 99.5th percentile | Longest | Throughput | Cancel | Held, cancelled, collected |"
)
print("|---|---|---|---|---|---|---|---|---|")
for_chosen_phases(race)
