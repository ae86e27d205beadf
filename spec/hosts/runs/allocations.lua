-- Fails each native allocation in turn: lua5.4 spec/hosts/runs/allocations.lua STRIDE [NAME]
-- Each failure must give a Lua error or be made up for, leak nothing, and leave the library working.

local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")

local stride, only = tonumber(arg[1]), arg[2]
local ROWS = { { text = "a fine film", label = "yes" }, { text = "no", label = "no" } }

local function generate(model)
  return table.concat(model:generate("Hello there", { max_new_tokens = 3, temperature = 0.8, seed = 1 }).ids, " ")
end

local function train(model, rows)
  local trainer = lt.trainer({ model = model, train = rows, max_steps = 1, logging_steps = 1, disable_tqdm = true })
  return trainer:train().log_history[1].loss
end

local function loader(name)
  return function()
    return lt.load(tiny.folder(name))
  end
end

-- `prepare` makes what `act` works on, afresh each time. `judge`, if any, turns the result into a value to compare.
local function first_logit(model)
  return model({ input_ids = lt.tensor({ { 3, 4 } }, "int64") }).logits:totable()[1][2][1]
end

local ACTIVITIES = {
  load = {
    prepare = function()
      return tiny.folder("chat")
    end,
    act = lt.load,
    judge = generate,
  },
  load_packed = {
    prepare = function()
      return "./spec/fixtures/packed-v1"
    end,
    act = lt.load,
    judge = first_logit,
  },
  load_gguf = {
    prepare = function()
      return "./spec/fixtures/gguf/llama.gguf"
    end,
    act = lt.load,
    judge = first_logit,
  },
  calibrate = {
    prepare = function()
      return tiny.folder("chat")
    end,
    act = function(folder)
      return lt.load(folder, { precision = "int4", calibration = "Hello there, and welcome" })
    end,
    judge = first_logit,
  },
  generate = { prepare = loader("chat"), act = generate },
  train = {
    trains = true,
    prepare = loader("classifier"),
    act = function(model)
      return train(model, ROWS)
    end,
  },
  adapter = {
    trains = true,
    prepare = function()
      return lt.load(tiny.folder("chat"), { precision = "int8" }):add_adapter("a", { rank = 2 })
    end,
    act = function(model)
      return train(model, { { text = "Hello there" } })
    end,
  },
}

local function in_use()
  collectgarbage()
  core.reclaim()
  return lt.memory().used
end

-- Returns the outcome, whether the failure was reached, and whether it raised.
local function attempt(activity, position)
  lt.seed(1)
  local subject = activity.prepare()
  core.plan_failure(position)
  local ok, result = pcall(activity.act, subject)
  local reached = core.plan_failure(0) == 0
  if not ok then
    assert(tostring(result):find("out of memory"), result)
    result = activity.act(subject)
  end
  return activity.judge and activity.judge(result) or result, reached, not ok
end

-- A failure that comes after a training step's update leaves all of that update, and one before it none.
local function outcome_of_second(activity)
  lt.seed(1)
  local subject = activity.prepare()
  activity.act(subject)
  return activity.trains and activity.act(subject)
end

for name, activity in tables.sorted_pairs(only and { [only] = ACTIVITIES[only] } or ACTIVITIES) do
  local expected, tried, raised = attempt(activity, 0), 0, 0
  local after_update = outcome_of_second(activity)
  local before = in_use()
  for position = 1, math.huge, stride do
    local outcome, reached, failed = attempt(activity, position)
    if not reached then break end
    local where = ("%s, allocation %d: "):format(name, position)
    assert(
      outcome == expected or failed and outcome == after_update,
      where .. tostring(outcome) .. " in place of " .. expected
    )
    assert(in_use() <= before, where .. in_use() - before .. " bytes leaked")
    tried, raised = tried + 1, raised + (failed and 1 or 0)
  end
  assert(raised > 0, name .. ": no failure was raised")
  print(("%s: %d allocations failed in turn; %d raised, and the others were retried"):format(name, tried, raised))
end
