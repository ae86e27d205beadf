local lt = require("lunatensor")
local programs = require("lunatensor.models.programs")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")
local training = require("spec.support.training")

local close, raises = tensors.assert_close, tensors.assert_raises

local PROMPT, MLP = { input_ids = { 5, 6, 7 } }, "model.layers.0.mlp"

local function new_net()
  lt.seed(1)
  return lt.nn.Sequential(lt.nn.Linear(2, 3), lt.nn.Linear(3, 2)), lt.randn({ 4, 2 })
end

local function silence(output)
  return output * 0
end

local function generate(model)
  return model:generate(PROMPT, { max_new_tokens = 5, min_new_tokens = 5, do_sample = false }).ids
end

-- What `generate` must give: the same choices, made with eager calls.
local function generate_eagerly(model)
  local ids, new = { 5, 6, 7 }, {}
  for i = 1, 5 do
    new[i] = model({ input_ids = lt.tensor({ ids }, "int64") }).logits:select(2, -1):argmax():item()
    ids[#ids + 1] = new[i]
  end
  return new
end

describe("a hook", function()
  it("sees a module's output and arguments, replaces the output, and goes when it is removed", function()
    local net, x = new_net()
    local plain, hidden, seen = net(x), net[1](x), nil
    local watch = net:hook("0", function(...)
      seen = { ... }
    end)
    close({ net(x), seen }, { plain, { hidden, x } })
    local add, double =
      net:hook("0", function(y)
        return y + 1
      end), net:hook("0", function(y)
        return y * 2
      end)
    close(net(x), net[2]((hidden + 1) * 2))
    for _, hook in ipairs({ watch, add, double, double }) do
      hook:remove()
    end
    close(net(x), plain)
    assert.equal("hook on '0' (removed)", tostring(add))
  end)

  it("replaces the first arguments if it comes before, on every module that its path matches", function()
    local net, x = new_net()
    local expected = net[2](-net[1](-x))
    net:hook(
      "*",
      lt.compile(function(a)
        return -a
      end),
      { before = true }
    )
    close(net(x), expected)
  end)

  it("sees and replaces gradients, eagerly, compiled and in a graph that is differentiated later", function()
    local net, x = new_net()
    local differentiate, seen = lt.value_and_grad(function(module)
      return module(x):sum()
    end), {}
    local _, plain = differentiate(net)
    for _, options in ipairs({ { "0", gradient = true }, { "1", gradient = true, before = true } }) do
      local hook = net:hook(table.remove(options), function(grad)
        seen[#seen + 1] = grad
      end, options)
      close(select(2, lt.compile(differentiate)(net)), plain)
      hook:remove()
    end
    local expected = lt.ones({ 4, 2 }):matmul(net[2].weight)
    close(seen, { expected, expected })
    net:hook("0", function(grad)
      return grad:mul_(3)
    end, { gradient = true, traceable = true })
    plain["0.weight"], plain["0.bias"] = plain["0.weight"] * 3, plain["0.bias"] * 3
    close({ select(2, differentiate(net)), (select(2, lt.compile(differentiate)(net))) }, { plain, plain })
    local _, grads = lt.trace(net, lt.input({ 4, 2 })):differentiate().fused({ x }, { lt.ones({ 4, 2 }) })
    close(grads[2], plain["0.weight"])
  end)

  it("is named in its errors", function()
    local net, x = new_net()
    raises(function()
      net:hook("2.bias", silence)
    end, "hooks_spec.lua", "no module has the path '2.bias'")
    raises(function()
      net:hook("0", silence, { tracable = true })
    end, "did you mean 'traceable'")
    local hook = net:hook("1", function(y)
      return y:matmul(y)
    end)
    raises(function()
      net(x)
    end, "hooks_spec.lua", "the hook on '1': matmul")
    hook:remove()
    net:hook("", function()
      return 3
    end)
    raises(function()
      net(x)
    end, "the hook on '' must return a tensor or nil, not 3")
  end)

  it("makes a compiled function run eagerly, and say so, unless it is traceable", function()
    local net, x = new_net()
    local compiled, calls = lt.compile(net), 0
    local function count()
      calls = calls + 1
    end
    compiled(x)
    local hook = net:hook("0", count)
    close({ compiled(x), compiled(x), calls }, { compiled(x), compiled(x), 2 })
    assert.matches(
      "again because the hooks of 0 have changed.*eagerly because the hook on '0' is not",
      tostring(compiled)
    )
    hook:remove()
    net:hook("0", count, { traceable = true })
    close({ compiled(x), compiled(x), calls, compiled.trace_count }, { compiled(x), compiled(x), 5, 3 })
    assert.is_nil(compiled.eager_reason)
  end)

  for name, options in pairs({ plain = {}, sharded = { shard = 2 }, quantized = { precision = "int8" } }) do
    it("holds in generate, from when it is added until it is removed: " .. name, function()
      local model = lt.load(tiny.folder("chat"), options)
      local before = generate(model)
      for _, traceable in ipairs({ false, true }) do
        local hook = model:hook(MLP, silence, { traceable = traceable })
        assert.same(generate_eagerly(model), generate(model))
        assert.not_same(before, generate(model))
        hook:remove()
        assert.same(before, generate(model))
      end
    end)
  end

  it("may keep what it sees in a task, in a job too", function()
    local model, kept = lt.load(tiny.folder("chat")), {}
    model:hook("lm_head", function(logits)
      kept[#kept + 1] = logits
    end)
    local job = lt.job(function()
      return generate(model)
    end)
    repeat
    until job:step(1e-4)
    for i, id in ipairs(job:result()) do
      assert.equal(id, kept[i]:argmax():item())
    end
  end)

  it("holds in the trainer", function()
    local losses = {}
    for _, traceable in ipairs({ false, true }) do
      local model, calls = training.checkpoint("llama"), 0
      model:hook(MLP, function(y)
        calls = calls + 1
        return y * 0
      end, { traceable = traceable })
      local weight = model:parameters()[MLP .. ".up_proj.weight"]
      local before, rows = weight:clone(), training.stored("llama")
      local options = { model = model, train = rows, max_steps = 3, logging_steps = 1, disable_tqdm = true }
      losses[traceable] = training.logged(lt.trainer(options):train(), "loss")
      close({ weight, calls }, { before, traceable and 1 or 3 })
    end
    close(losses[true], losses[false])
  end)
end)

describe("a task", function()
  it("follows every change to a module, and back", function()
    local model = lt.load(tiny.folder("chat"))
    local layer, before = model.model.layers[1], generate(model)
    local function negated(_, x)
      return -x
    end
    for _, change in ipairs({
      { layer.mlp, "forward", negated },
      { getmetatable(layer.mlp), "forward", negated },
      { layer.input_layernorm, "eps", 100 },
      { layer.self_attn.options, "window", 1 },
      { layer, "mlp", silence },
      {
        model.model.layers,
        1,
        function(x)
          return x
        end,
      },
    }) do
      local holder, key, value = change[1], change[2], change[3]
      local old = holder ~= layer.mlp and holder[key] or nil
      holder[key] = value
      local ok, changed = pcall(generate, model)
      local expected = generate_eagerly(model)
      holder[key] = old
      assert.same({ true, expected }, { ok, changed })
      assert.not_same(before, changed)
      assert.same(before, generate(model))
    end
  end)

  it("runs a forward that is set on an instance, reads values or assigns to a field as eager code does", function()
    local model = lt.load(tiny.folder("chat"))
    local layer, Probe = model.model.layers[1], lt.nn.module("Probe")
    local calls = 0
    function layer.mlp.forward(_, x)
      calls = calls + 1
      return x
    end
    local expected = generate(model)
    assert.equal(5, calls)
    for _, forward in ipairs({
      function(self, x)
        self.count = self.count + 1
        return x
      end,
      function(self, x)
        self.count = x:sum():item() and self.count + 1
        return x
      end,
      function(self, x)
        self.last, self.count = x, self.count + 1
        return x
      end,
    }) do
      Probe.forward, layer.mlp = forward, Probe()
      layer.mlp.count = 0
      local traces = programs.trace_count(model)
      assert.same({ expected, 5, traces + 1 }, { generate(model), layer.mlp.count, programs.trace_count(model) })
    end
    assert.is_number(layer.mlp.last:sum():item())
  end)

  it("doesn't trace again for a field that it never read, and tells when earlier results are outdated", function()
    local model = lt.load(tiny.folder("chat"))
    generate(model)
    local traces, revision = programs.trace_count(model), programs.revision(model)
    model.note, model.model.layers[1].note = "a", 1
    generate(model)
    assert.same({ traces, revision }, { programs.trace_count(model), programs.revision(model) })
    model.model.norm.eps = 1
    assert.not_equal(revision, programs.revision(model))
  end)

  it("lets its model be collected", function()
    local held = setmetatable({ lt.load(tiny.folder("chat")) }, { __mode = "v" });
    (function(model)
      model:hook("", function()
        return model.nothing
      end, { traceable = true })
      generate(model)
    end)(held[1])
    collectgarbage()
    collectgarbage()
    assert.is_nil(held[1])
  end)
end)

describe("a rewritten model", function()
  local function without_mlp(node, _, original)
    if node.op == "linear" and node.module == MLP .. ".down_proj" then return original * 0 end
  end

  it("computes and generates with the edit, and leaves the original alone", function()
    for _, options in ipairs({ {}, { shard = 2 }, { precision = "int8" } }) do
      local model = lt.load(tiny.folder("chat"), options)
      local before, edited = generate(model), model:rewrite(without_mlp)
      local found = { generate(edited), generate_eagerly(edited) }
      assert.same(before, generate(model))
      model:hook(MLP, silence)
      assert.same({ generate(model), generate(model) }, found)
    end
  end)

  it("shows attention over a KV cache as attention", function()
    local model = lt.load(tiny.folder("chat"))
    local edited = model:rewrite(function(node, _, original)
      return node.op == "attention" and original * lt.tensor({ { 0 }, { 1 } }) or nil
    end)
    assert.same(generate_eagerly(edited), generate(edited))
    assert.not_same(generate(model), generate(edited))
  end)

  it("trains the weights that it shares, through the edit", function()
    local model = training.checkpoint("llama")
    local all = model:parameters()
    local idle, used = all[MLP .. ".up_proj.weight"], all["model.norm.weight"]
    local before = { idle:clone(), used:clone() }
    lt.trainer({
      model = model:rewrite(without_mlp),
      train = training.stored("llama"),
      max_steps = 2,
      disable_tqdm = true,
    }):train()
    close(idle, before[1], 0)
    assert.is_string(tensors.difference(used, before[2], 0))
  end)

  it("shows parameters and the nodes before, makes one edit after another, and checks replacements", function()
    local net, x = new_net()
    local doubled = net:rewrite(function(node, _, original)
      return node.name == "0.weight" and node.op == "parameter" and original * 2 or nil
    end)
    local shifted = doubled:rewrite(function(node, inputs, original)
      if node.op == "linear" and node.inputs[1].node.op == "linear" then return original + inputs[1]:sum() end
    end)
    local hidden = x:linear(net[1].weight * 2, net[1].bias)
    local expected = net[2](hidden) + hidden:sum()
    close(
      { doubled(x), shifted(x), shifted:forward(x), lt.compile(shifted)(x) },
      { net[2](hidden), expected, expected, expected }
    )
    raises(function()
      net:rewrite(function(node)
        return node.op == "linear" and x or nil
      end)(x)
    end, "is float32[4, 3], so it cannot be replaced by float32 [4, 2]")
  end)
end)
