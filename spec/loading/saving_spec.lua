local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

local IDS = { input_ids = lt.tensor({ { 3, 1, 4 } }, "int64") }

local function contents_of(folder)
  local contents = {}
  for _, name in ipairs(files.list_tree(folder)) do
    contents[name] = files.read(files.join(folder, name))
  end
  return contents
end

--- A copy of the folder as a kill would leave it, before each rename and each unlink of a save, and after the last.
local function states_during(save, folder)
  local states, rename, remove = {}, files.rename, core.remove_path
  local function watched(call)
    return function(...)
      states[#states + 1] = contents_of(folder)
      return call(...)
    end
  end
  files.rename, core.remove_path = watched(rename), watched(remove)
  local ok, message = pcall(save, folder)
  files.rename, core.remove_path = rename, remove
  assert(ok, message)
  return tables.extend(states, { contents_of(folder) })
end

local function classifier(seed, labels, tokenizer)
  lt.seed(seed)
  local config = { model_type = "gpt2", n_embd = 4, n_head = 1, n_layer = 1, n_positions = 4, vocab_size = 5 }
  return lt.new(config, { head = "sequence_classification", labels = labels, tokenizer = tokenizer })
end

local function word_tokenizer(word, template)
  local definition = '{"model":{"type":"WordLevel","unk_token":"?","vocab":{"?":0,"' .. word .. '":1}}}'
  return lt.tokenizer({ ["tokenizer.json"] = definition, ["chat_template.jinja"] = template })
end

local function adapted(model, alpha)
  model:add_adapter("a", { rank = 1, alpha = alpha, target_modules = { "c_fc" } })
  model.transformer.h[1].mlp.c_fc.adapter.named.a.lora_B.weight:fill_(alpha)
  return model
end

local function describe_model(model)
  local words = model.tokenizer and model.tokenizer:encode("old")
  return { model.labels, model(IDS).logits:to_bytes(), words or false }
end

local function describe_tokenizer(tokenizer)
  return { tokenizer:encode("old"), tokenizer.chat_template or false }
end

--- Each kind of save: `save(version, folder)` for the versions 1 and 2, which differ in every file; and what is read.
local SAVES = {
  ["a model"] = {
    save = function(version, folder)
      local old = version == 1
      local model = classifier(version, old and { "a", "b" } or { "b", "a" }, word_tokenizer(old and "old" or "new"))
      return (old and adapted(model, 1) or model):save(folder)
    end,
    read = function(folder)
      return describe_model(lt.load(folder))
    end,
    config = "config.json",
  },
  ["an adapter"] = {
    save = function(version, folder)
      adapted(classifier(1, { "a", "b" }), version):save_adapter("a", folder)
    end,
    read = function(folder)
      return describe_model(classifier(1, { "a", "b" }):load_adapter("a", folder))
    end,
    config = "adapter_config.json",
  },
  ["a tokenizer"] = {
    save = function(version, folder)
      word_tokenizer(version == 1 and "old" or "new", version == 1 and "{{ messages }}" or nil):save(folder)
    end,
    read = function(folder)
      return describe_tokenizer(lt.tokenizer(folder))
    end,
    config = "tokenizer_config.json",
  },
  ["a graph"] = {
    save = function(version, folder)
      local weight = lt.full({ 2 }, version)
      lt.trace(function(x)
        return version == 1 and x + weight or x * weight
      end, lt.ones({ 2 })):save(folder)
    end,
    read = function(folder)
      return lt.load_graph(folder)(lt.tensor({ 5, 7 })):totable()
    end,
    config = "graph.json",
  },
}

local function visible(contents)
  local found = {}
  for name, bytes in pairs(contents) do
    found[name] = not name:find("^%.") and bytes or nil
  end
  return found
end

describe("a save that is killed", function()
  for kind, case in tables.sorted_pairs(SAVES) do
    it("leaves the old or the new of " .. kind .. ", and the next save clears what is left", function()
      local folder = scratch.folder({ ["notes.txt"] = "mine" })
      case.save(1, folder)
      local old, old_files = case.read(folder), contents_of(folder)
      local states = states_during(function()
        case.save(2, folder)
      end, folder)
      local new, new_files, is_new = case.read(folder), contents_of(folder), false
      assert.are_not.same(old, new)
      assert.is_true(#states > 5)
      for _, state in ipairs(states) do
        local copy = scratch.folder(state)
        local found = case.read(copy)
        is_new = is_new or pcall(assert.same, new, found)
        assert.same(is_new and new or old, found)
        -- Other libraries see only the folder's own files.
        if state[case.config] then
          assert.is_true(pcall(assert.same, old_files, visible(state)) or pcall(assert.same, new_files, visible(state)))
        end
        case.save(2, copy)
        assert.same(new_files, contents_of(copy))
        assert.same(files.list(folder), files.list(copy))
      end
    end)
  end

  it("cannot name files outside its folder", function()
    local manifest = '{"version":1,"written":[],"removed":["../x"]}'
    tensors.assert_raises(function()
      classifier(1, { "a" }):save(scratch.folder({ [".saving/.manifest.json"] = manifest }))
    end, "is damaged")
  end)
end)

describe("a save", function()
  it("leaves a user's vocab.txt, and the permissions of the files that it replaces", function()
    local folder, model = scratch.folder({ ["vocab.txt"] = "mine" }), classifier(1, { "a" }, word_tokenizer("old"))
    model:save(folder)
    assert(os.execute(("chmod 600 '%s/model.safetensors'"):format(folder)))
    model:save(folder)
    assert.equal("mine", files.read(folder .. "/vocab.txt"))
    local listing = assert(io.popen(("ls -l '%s/model.safetensors'"):format(folder)))
    assert.matches("^%-rw%-%-%-%-%-%-%-", listing:read("*a"))
    listing:close()
  end)

  it("of a model without a tokenizer leaves the user's, and removes an older model's", function()
    local folder, bare = scratch.path(), classifier(1, { "a" })
    word_tokenizer("old"):save(folder)
    bare:save(folder)
    bare:save(folder)
    assert.same({ 1 }, lt.load(folder).tokenizer:encode("old"))
    classifier(2, { "a" }, word_tokenizer("old")):save(folder)
    bare:save(folder)
    assert.same({ "config.json", "model.safetensors" }, files.list(folder))
  end)

  it("leaves alone another that is under way", function()
    local folder = scratch.folder()
    local job = lt.job(function()
      classifier(1, { "slow" }):save(folder)
    end)
    repeat
      job:step(0)
    until #files.list(folder) > 1
    classifier(2, { "quick" }):save(folder)
    repeat
    until job:step(1)
    assert.same({ { "slow" }, { "config.json", "model.safetensors" } }, { lt.load(folder).labels, files.list(folder) })
  end)

  it("is never mixed with the last by a load that it interrupts", function()
    local folder, old, new = scratch.path(), classifier(1, { "a", "b" }), adapted(classifier(2, { "yes", "no" }), 1)
    for steps = 1, math.huge, 7 do
      old:save(folder)
      local job, finished = lt.job(function()
        return pcall(lt.load, folder)
      end), false
      for _ = 1, steps do
        finished = job:step(0)
      end
      if finished then break end
      new:save(folder)
      repeat
      until job:step(1)
      local ok, model = job:result()
      if ok then
        assert.same(describe_model(model.labels[1] == "a" and old or new), describe_model(model))
      else
        assert.matches("changed while its folder was being read", model)
      end
    end
  end)
end)

describe("what was loaded", function()
  local function run(code)
    local folder = scratch.folder(tiny.buffers("chat"))
    local prelude = [[
      local lt, folder = require("lunatensor"), %q
      local ids = { input_ids = lt.tensor({ { 3, 1, 4 } }, "int64") }
      local function is_mapped()
        return io.open("/proc/self/maps"):read("*a"):find(folder, 1, true) ~= nil
      end
      collectgarbage("stop")
    ]]
    return (process.run(prelude:format(folder) .. code))
  end

  it("has no need of its file, however it is held", function()
    local output = run([[
      local models = { lt.load(folder), lt.load(folder, { shard = 2 }), lt.load(folder, { precision = "int4" }) }
      lt.trace(models[3], { "input_ids" }):save(folder .. "/graph")
      models[4] = lt.load_graph(folder .. "/graph")
      local stored = lt.safetensors.load(folder .. "/model.safetensors")
      local function results()
        local all = stored["lm_head.weight"]:to_bytes()
        for _, model in ipairs(models) do all = all .. model(ids).logits:to_bytes() end
        return all
      end
      local before = results()
      io.write(tostring(is_mapped()), " ")
      for _, file in ipairs({ "/model.safetensors", "/graph/graph.safetensors" }) do
        assert(io.open(folder .. file)):close()
        io.open(folder .. file, "w"):close()
      end
      io.write(tostring(results() == before))
    ]])
    assert.equal("false true", output)
  end)

  it("stays in its file with mmap", function()
    assert.equal("true", run([[local model = lt.load(folder, { mmap = true }) io.write(tostring(is_mapped()))]]))
  end)
end)
