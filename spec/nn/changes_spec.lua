-- Whatever changes or saves a model leaves the old one or the new: at a failed allocation, at a cancel, and between
-- any two steps of a job. spec/loading/saving_spec.lua kills the saves.

local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local CONFIG = { model_type = "gpt2", n_embd = 4, n_head = 2, n_layer = 1, n_positions = 4, vocab_size = 5 }
CONFIG.initializer_range = 0.5
local IDS = { input_ids = lt.tensor({ { 3, 1, 4 } }, "int64") }

local function new_model(seed, options)
  lt.seed(seed)
  return lt.new(CONFIG, options)
end

local function with_adapter(model, value)
  model:add_adapter("a", { rank = 1, target_modules = { "c_fc", "c_attn" }, modules_to_save = { "ln_f" } })
  for name, x in pairs(model:parameters()) do
    if name:find("lora_B") or name:find("named.a.bias") then x:fill_(value) end
  end
  return model
end

--- All that a user could notice of a model, as text.
local function state_of(model)
  local names, active = model:list_adapters()
  local parts = { model(IDS).logits:to_bytes(), table.concat(names, ","), tostring(active) }
  for name, x in tables.sorted_pairs(model:parameters()) do
    parts[#parts + 1] = name .. (x._placement and " in pieces" or "") .. x:to_bytes()
  end
  return table.concat(parts, "\n")
end

local function state_of_folder(folder)
  return table.concat(tables.map(files.list_tree(folder), function(name)
    return name:find("^%.") and "" or name .. files.read(files.join(folder, name))
  end))
end

local stored = {}

local function stored_adapter()
  if not stored.adapter then
    stored.adapter = scratch.path()
    with_adapter(new_model(1), 0.3):save_adapter("a", stored.adapter)
  end
  return stored.adapter
end

local function changing(options, prepare, act)
  return function()
    local model = new_model(1, options)
    local argument = prepare(model)
    return function()
      lt.seed(5)
      act(model, argument)
    end, function()
      return state_of(model)
    end
  end
end

local function saving(act)
  return function()
    local folder, model = scratch.path(), with_adapter(new_model(1, { shard = 2 }), 0.3)
    with_adapter(new_model(2), 0.1):save(folder)
    return function()
      act(model, folder)
    end, function()
      return state_of_folder(folder)
    end
  end
end

local function nothing() end

local function adapt(model)
  with_adapter(model, 0.3)
end

local function other_values()
  return new_model(2):parameters()
end

local function call(method, ...)
  local arguments = { ... }
  return function(model, argument)
    model[method](model, table.unpack(tables.extend(tables.slice(arguments, 1), { argument })))
  end
end

--- Each makes its subject afresh, and gives the operation and a function that tells the subject's state.
local OPERATIONS = {
  add_adapter = changing({}, nothing, call("add_adapter", "a", { rank = 1, target_modules = { "c_fc", "c_attn" } })),
  load_adapter = changing({}, stored_adapter, call("load_adapter", "a")),
  remove_adapter = changing({}, adapt, call("remove_adapter", "a")),
  merge_adapter = changing({}, adapt, call("merge_adapter")),
  ["merge_adapter, sharded in int8"] = changing({ precision = "int8", shard = 2 }, adapt, call("merge_adapter")),
  load_parameters = changing({}, other_values, call("load_parameters")),
  ["load_parameters, sharded"] = changing({ shard = 2 }, other_values, call("load_parameters")),
  shard = changing({}, nothing, call("shard", 2)),
  unshard = changing({ shard = 2 }, nothing, call("unshard")),
  save = saving(call("save")),
  save_adapter = saving(call("save_adapter", "a")),
}

-- Every fifth allocation and step is tried, or with LUNATENSOR_STRIDE=1 all of them.
local STRIDE = tonumber(os.getenv("LUNATENSOR_STRIDE") or 5)

for name, begin in tables.sorted_pairs(OPERATIONS) do
  describe(name, function()
    local old, new
    lazy_setup(function()
      local act, state = begin()
      old = state()
      act()
      new = state()
      assert(old ~= new)
    end)

    it("changes nothing when an allocation fails", function()
      local act, state = begin()
      for position = 1, math.huge, STRIDE do
        core.plan_failure(position)
        local ok, message = pcall(act)
        local reached = core.plan_failure(0) == 0
        assert(state() == (ok and new or old), "allocation " .. position)
        assert(ok or tostring(message):find("out of memory"), message)
        if not reached then break end
        if ok then
          act, state = begin()
        end
      end
    end)

    it("shows the old or the new between the steps of a job", function()
      local act, state = begin()
      local job, expected = lt.job(act), old
      repeat
        local over, found = job:step(0), state()
        expected = (over or found == new) and new or expected
        assert(found == expected)
      until over
    end)

    it("leaves the old or the new when it is cancelled", function()
      local act, state = begin()
      for steps = 1, math.huge, STRIDE do
        local job, over = lt.job(act), false
        for _ = 1, steps do
          over = job:step(0)
        end
        job:cancel()
        local found = state()
        assert(found == new or found == old and not over, "step " .. steps)
        if found == new then break end
      end
    end)
  end)
end

describe("beside a training job,", function()
  local function training_job(model, states)
    local function note()
      states[state_of(model)] = true
    end
    note()
    local rows, callbacks = { { input_ids = { 3, 1, 4 } } }, { { on_step_end = note } }
    local trainer =
      lt.trainer({ model = model, train = rows, max_steps = 1000, learning_rate = 0.1, callbacks = callbacks })
    return lt.job(function()
      trainer:train()
    end)
  end

  it("a save holds the weights of one step, as a job or not", function()
    local model, states, folder, seen = new_model(1), {}, scratch.path(), {}
    local training = training_job(model, states)
    local function finish_step()
      local steps = #tables.sorted_keys(states)
      repeat
        training:step(0)
      until #tables.sorted_keys(states) > steps
    end
    local function check()
      finish_step()
      local saved = state_of(lt.load(folder))
      seen[saved] = true
      assert(states[saved])
    end
    finish_step()
    for round = 1, 12 do
      for _ = 1, round do
        training:step(0)
      end
      local save = lt.job(function()
        model:save(folder)
      end)
      repeat
        training:step(0)
      until save:step(round % 2 == 0 and 0 or 10)
      check()
    end
    training:cancel()
    assert.is_true(#tables.sorted_keys(seen) > 3)
  end)
end)

describe("a job", function()
  local function disturbed(work, disturb)
    local job = lt.job(work)
    repeat
      disturb()
    until job:step(0)
  end

  it("that saves or merges raises if its weights are written to between its steps", function()
    local model, folder = with_adapter(new_model(1), 0.3), scratch.path()
    local function disturb()
      model.transformer.h[1].mlp.c_fc.bias:add_(1)
    end
    tensors.assert_raises(function()
      disturbed(function()
        model:save(folder)
      end, disturb)
    end, "in between the steps")
    tensors.assert_raises(function()
      disturbed(function()
        model:merge_adapter()
      end, disturb)
    end, "in between the steps")
    assert.same({ false, { "a" } }, { files.exists(folder), (model:list_adapters()) })
  end)
end)

describe("load_parameters", function()
  it("writes through a parameter that is a view, and into memory that a host shares", function()
    local layer, whole = lt.nn.Linear(2, 2), lt.zeros({ 4, 2 })
    layer.weight = whole:slice(1, 2, 3)
    local shared = require("lunatensor.tensor.exchange").native(layer.bias)
    layer:load_parameters({ weight = lt.ones({ 2, 2 }), bias = lt.tensor({ 5, 6 }) })
    assert.same({ { 0, 0 }, { 1, 1 }, { 1, 1 }, { 0, 0 } }, whole:totable())
    assert.same({ { 5, 6 }, { 7, 8 } }, { shared:read(0, 2), layer(lt.ones({ 2 })):totable() })
  end)
end)
