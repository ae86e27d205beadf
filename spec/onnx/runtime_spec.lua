-- Exported graphs in ONNX Runtime, against eager code: `make test-onnx`. Each group of cases exports its graphs, and
-- then runs them all in one Python process.
local checkpoints = require("spec.support.checkpoints")
local files = require("lunatensor.util.files")
local function_cases = require("spec.support.function_cases")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local onnx_file = require("lunatensor.graph.onnx.file")
local op_cases = require("spec.tensor.cases")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

--- `prepare` returns a graph, a list of tables of inputs, and the function that the graph stands for.
local function in_runtime(title, cases, tolerance)
  describe(title .. " in ONNX Runtime #onnx", function()
    local folder, expected, problems = nil, {}, {}
    local function export(name, stem)
      local graph, calls, f = cases[name].prepare()
      local most = onnx_file.MOST_BYTES
      onnx_file.MOST_BYTES = cases[name].most_bytes or most
      local exported, problem = pcall(graph.export_onnx, graph, stem .. ".onnx")
      onnx_file.MOST_BYTES, problems[name] = most, not exported and problem or nil
      expected[name] = tables.map(calls, function(inputs, i)
        lt.safetensors.save(("%s.%d.inputs"):format(stem, i), inputs)
        return f(inputs)
      end)
    end
    lazy_setup(function()
      folder = scratch.folder({})
      for position, name in ipairs(tables.sorted_keys(cases)) do
        export(name, files.join(folder, tostring(position)))
      end
      local python = process.quote(os.getenv("ONNX_PYTHON") or "python3")
      local output, succeeded = process.start(python .. " -B spec/onnx/run.py " .. process.quote(folder))()
      assert(succeeded, output)
    end)

    for position, name in ipairs(tables.sorted_keys(cases)) do
      local case = cases[name]
      it(name, function()
        if case.refused then return assert.matches(case.refused, problems[name]) end
        assert(not problems[name], problems[name])
        for i, outputs in ipairs(expected[name]) do
          local stem = files.join(folder, position .. "." .. i)
          if case.fails and i == #expected[name] then
            return assert.matches(case.fails, files.read(stem .. ".error"))
          end
          assert(files.exists(stem .. ".outputs"), files.exists(stem .. ".error") and files.read(stem .. ".error"))
          tensors.assert_close(lt.safetensors.load(stem .. ".outputs"), outputs, tolerance)
        end
      end)
    end
  end)
end

--- The batch with fewer rows and tokens. A model of speech has only its decoder's, which are shorter.
local function smaller(batch, rows, tokens)
  local length, cut = (batch.input_ids or batch.decoder_input_ids or batch.labels):size(-1), {}
  for name, x in pairs(batch) do
    cut[name] = x:slice(1, 1, rows)
    for axis = 2, x:rank() do
      if x:size(axis) == length then cut[name] = cut[name]:slice(axis, 1, tokens - (batch.input_ids and 0 or 2)) end
    end
  end
  return cut
end

local function of_model(variant, head, options)
  return function()
    local case = checkpoints.case(variant, head)
    local model, batch = lt.load(checkpoints.write(case), options), case.inputs
    return lt.trace(model, tables.sorted_keys(batch)), { batch, smaller(batch, 1, 6), smaller(batch, 2, 5) }, model
  end
end

local families, seen = {}, {}
for _, entry in ipairs(checkpoints.all()) do
  local every_head = entry.variant == "bert" or entry.variant == "gpt2" or entry.variant == "t5"
  if every_head or not seen[entry.variant] or entry.head:find("_lm$") then
    families[entry.variant .. " as " .. entry.head], seen[entry.variant] =
      { prepare = of_model(entry.variant, entry.head) }, true
  end
end
families["a sharded model"] = { prepare = of_model("qwen3", "causal_lm", { shard = 2 }) }
families["weights in a second file"] = { prepare = of_model("bert", "base"), most_bytes = 0 }
families["an adapter"] = {
  prepare = function()
    local _, calls, model = of_model("llama", "causal_lm")()
    for _, x in model:add_adapter("voice"):trainable_parameters() do
      x:add_(0.1)
    end
    return lt.trace(model, tables.sorted_keys(calls[1])), calls, model
  end,
}
in_runtime("a model", families, 3e-5)

--- A function of named tensors, traced with every axis dynamic. NaN and infinities become numbers that can be compared.
local function of_function(f, inputs, other_inputs)
  local function named(t)
    local results = {}
    for i, y in ipairs({ f(t) }) do
      y = y:to("float32")
      results["y" .. i] = y:masked_fill(y:ne(y), 12345):clamp(-1e30, 1e30)
    end
    return results
  end
  local compiled = lt.compile(named)
  compiled(inputs)
  return compiled:graph(), { inputs, other_inputs }, named
end

local REFUSED = { dropout = "dropout.* draws random numbers" }
for _, name in ipairs({ "eigh and cholesky", "lstsq", "qr", "solve", "svd", "svd with full matrices" }) do
  REFUSED[name] = "the node %l+_%d+ .*function_cases.lua.* has no form in ONNX"
end

-- ONNX leaves open what a reduction makes of NaN, and NumPy, through which the runtime gets its inputs, has no bfloat16.
local STAND_INS = { ties = { nan = 3 }, brain = { dtype = "float16" } }

local functions, fixture = {}, json.read("spec/fixtures/tensor_ops.json")
for name, f in pairs(tables.merge(op_cases.oracle, op_cases.others)) do
  local inputs = setmetatable({}, {
    __index = function(read, key)
      local entry, stand_in = fixture.inputs[key], STAND_INS[key] or {}
      local special = { inf = math.huge, ["-inf"] = -math.huge, nan = stand_in.nan or 0 / 0 }
      local values = tables.map(entry.values, function(value)
        return special[value] or value
      end)
      read[key] = lt.tensor(values, stand_in.dtype or entry.dtype):reshape(entry.shape)
      return read[key]
    end,
  })
  functions[name] = not name:find("^second gradients")
      and {
        refused = REFUSED[name],
        prepare = function()
          f(inputs)
          return of_function(f, setmetatable(inputs, nil))
        end,
      }
    or nil
end
for _, case in ipairs(function_cases.all) do
  functions["function: " .. case[1]] = not case.eager
      and {
        refused = REFUSED[case[1]],
        prepare = function()
          local inputs, _, layer = function_cases.inputs(case, 3)
          return of_function(function(t)
            return case[4](t, layer and layer:eval())
          end, inputs)
        end,
      }
    or nil
end
functions["a branch on a size"] = {
  fails = "the trace relied on min%(x:axis%(1%), 3%) == x:axis%(1%)",
  prepare = function()
    return of_function(function(t)
      return t.x:axis(1):min(3):eq(t.x:axis(1)) and t.x or -t.x
    end, { x = lt.ones({ 2 }) }, { x = lt.ones({ 5 }) })
  end,
}
functions["angles and remainders at zeros and infinities"] = {
  prepare = function()
    return of_function(function(t)
      return t.x:unsqueeze(2):atan2(t.x), t.x % math.huge, (t.x * 1e7) % 0.7, (t.x * 1e7) % -0.7
    end, { x = lt.tensor({ 0, 0, 2.5, 1.5 }) * lt.tensor({ 1, -1, 1, -1 }) })
  end,
}
in_runtime("an op", functions, 1e-5)

in_runtime("a real model", {
  MiniLM = {
    prepare = function()
      local model = lt.load("sentence-transformers/all-MiniLM-L6-v2")
      local calls = tables.map(
        { { "The old wizard opened the north gate.", "A sword!", "Yes" }, { "Who goes there?" } },
        function(texts)
          local batch = model.tensorizer(texts)
          return { input_ids = batch.input_ids, attention_mask = batch.attention_mask }
        end
      )
      return lt.trace(model, { "input_ids", "attention_mask" }), calls, model
    end,
  },
}, 1e-4)
