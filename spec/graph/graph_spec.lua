local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

local function ops_of(graph)
  return table.concat(
    tables.map(graph.nodes, function(node)
      return node.op
    end),
    " "
  )
end

local function mlp()
  return lt.nn.Sequential(lt.nn.Linear(4, 8), lt.nn.LayerNorm(8), lt.nn.Linear(8, 2))
end

describe("a graph", function()
  it("gives what eager code gives on random programs", function()
    local differential, folder = require("spec.support.differential"), scratch.folder()
    local comparisons = 0
    for seed = 1, 40 do
      comparisons = comparisons + differential(seed, folder)
    end
    assert.is_true(comparisons > 1000)
  end)

  it("holds parameters by reference, under their names", function()
    local net, x = mlp(), lt.randn({ 3, 4 })
    local graph = lt.trace(net, lt.input({ "rows", 4 }))
    assert.matches("0.weight = parameter : float32[8, 4]", tostring(graph), 1, true)
    graph(x)
    net:parameters()["2.bias"]:add_(1)
    close(graph(x), net(x))
    net:shard(3, { plan = { { pattern = "^0%.", axis = 1 } } })
    close(graph(x), net(x))
    net:close()
    raises(function()
      graph(x)
    end, "0.weight is closed")
  end)

  it("says which argument doesn't fit, before it writes anything", function()
    local graph = lt.trace(function(t, scale)
      return t.x:add_(t.y * scale)
    end, { x = lt.input({ "n" }), y = lt.input({ "n" }) }, 2)
    local x = lt.zeros({ 2 })
    raises(function()
      graph({ x = x, y = lt.ones({ 3 }) }, 2)
    end, "argument1.y must be float32 [n = 2], not float32 [3]")
    raises(function()
      graph({ x = x, y = x:to("int32") }, 2)
    end, "not int32 [2]")
    raises(function()
      graph({ x = x, y = 1 }, 2)
    end, "argument1.y must be a tensor, not 1")
    raises(function()
      graph({ x = x, y = lt.ones({ 2 }) }, 3)
    end, "argument2 is 3, not 2 as traced")
    raises(function()
      graph({ x = x, y = lt.ones({ 2 }), z = 1 }, 2)
    end, "other fields")
    close(x, { 0, 0 })
  end)

  it("returns an argument itself where eager code does, and otherwise new tensors", function()
    local x = lt.ones({ 2 })
    local same, copy, twin = lt.compile(function(a)
      return a:mul_(2), a:clone(), a:clone()
    end)(x)
    assert.equal(x, same)
    copy:add_(1)
    close({ x, copy, twin }, { { 2, 2 }, { 3, 3 }, { 2, 2 } })
  end)

  it("swaps two arguments", function()
    local a, b = lt.tensor({ 1 }), lt.tensor({ 2 })
    lt.compile(function(x, y)
      local old = x:clone()
      x:copy_(y)
      y:copy_(old)
    end)(a, b)
    close({ a, b }, { { 2 }, { 1 } })
  end)

  it("doesn't overwrite a value that the same op reads in another order", function()
    local function symmetric(x)
      local y = x:softmax(1)
      return y + y:transpose(1, 2)
    end
    local x = lt.randn({ 200, 200 })
    close(lt.trace(symmetric, lt.input({ "n", "n" }))(x), symmetric(x))
  end)

  it("writes to an argument that is a strided view", function()
    local base = lt.tensor({ { 1, 2 }, { 3, 4 } })
    lt.compile(function(x)
      x:mul_(10)
    end)(base:select(2, 1))
    close(base, { { 10, 2 }, { 30, 4 } })
  end)

  it("makes a literal anew for each call", function()
    local count = lt.compile(function()
      return lt.tensor({ 0 }):add_(1)
    end)
    close({ count(), count() }, { { 1 }, { 1 } })
  end)

  it("refuses a function that changes a table of its arguments", function()
    raises(function()
      lt.compile(function(t)
        t.x = t.x + 1
      end)({ x = lt.ones({ 1 }) })
    end, "changed a table")
  end)

  it("names the line of an op that meets a bad index", function()
    local graph = lt.trace(function(x, ids)
      return (x:gather(1, ids))
    end, lt.input({ 3 }), lt.input({ 1 }, "int64"))
    raises(function()
      graph(lt.ones({ 3 }), lt.tensor({ 3 }, "int64"))
    end, "gather", "traced at", "graph_spec.lua:")
  end)

  it("doesn't record another coroutine's ops", function()
    local seen
    local graph = lt.trace(function(x)
      seen = coroutine.wrap(function()
        return (lt.ones({ 1 }) + 1):item()
      end)()
      return -x
    end, lt.input({ 1 }))
    assert.same({ 2, "input neg" }, { seen, ops_of(graph) })
  end)

  it("can be called inside another trace", function()
    local inner = lt.trace(function(x)
      return x:mul_(2):sum() / x:axis(1)
    end, lt.input({ "n" }))
    local outer, x =
      lt.trace(function(a)
        return inner(a:slice(1, 2))
      end, lt.input({ "m" })), lt.tensor({ 1, 2, 4 })
    close({ outer(x), x }, { 6, { 1, 4, 8 } })
  end)

  it("can have a node rewritten as a view", function()
    local graph = lt.trace(function(x)
      return x:exp():view({ 4 })
    end, lt.input({ 2, 2 }))
    local turned = graph:rewrite(function(node, inputs)
      return node.op == "exp" and inputs[1]:transpose(1, 2) or nil
    end)
    close(turned(lt.tensor({ { 1, 2 }, { 3, 4 } })), { 1, 3, 2, 4 })
  end)
end)

describe("a compiled function", function()
  it("says why it traced again, and keeps a bounded cache", function()
    local scaled = lt.compile(function(x, by)
      return x * by
    end, { cache_size = 2 })
    for _, by in ipairs({ 1, 2, 1, 3, 2 }) do
      close(scaled(lt.ones({ 1 }), by), { by })
    end
    assert.equal(4, scaled.trace_count)
    assert.equal("argument2 is 2, not 1 as traced", scaled.reasons[1])
    assert.matches("traced 4 times", tostring(scaled))
  end)

  it("takes and returns sizes without tracing again", function()
    local head = lt.compile(function(x, n)
      return x:slice(1, 1, n) / n, n * 2
    end)
    for n = 1, 3 do
      local part, doubled = head(lt.ones({ 3 }), lt.size(n))
      close({ part, doubled:value() }, { lt.full({ n }, 1 / n), 2 * n })
    end
    assert.equal(1, head.trace_count)
    raises(function()
      head(lt.ones({ 3 }), lt.size(4))
    end, "slice: axis 1 of [3] has no positions 1 to 4")
  end)

  it("takes gradients for tensors that are both passed and held", function()
    local net, x = mlp(), lt.randn({ 3, 4 })
    local grad = lt.value_and_grad(function(_, input)
      return net(input):tanh():sum()
    end)
    close({ lt.compile(grad)(net:parameters(), x) }, { grad(net, x) })
  end)
end)

describe("a pass", function()
  it("evaluates static sizes, and leaves dynamic ones", function()
    local w = lt.ones({ 3, 2 })
    local graph = lt.trace(function(x)
      return x:matmul(w) * x:axis(2)
    end, lt.input({ "rows", "width" }))
    assert.matches("value=width", tostring(graph))
    local text = tostring(lt.passes.evaluate_static_sizes(graph))
    assert.matches("input : float32[rows, 3]", text, 1, true)
    assert.matches("value=3", text)
  end)

  it("folds constants, but never parameters", function()
    local w = lt.ones({ 2 })
    local graph = lt.trace(function(x)
      return x + lt.tensor({ 1, 2 }):exp() + w:exp()
    end, lt.input({ 2 }))
    assert.equal(
      "input constant add parameter exp add",
      ops_of(lt.passes.remove_dead_code(lt.passes.fold_constants(graph)))
    )
  end)

  it("merges duplicates, and removes dead code", function()
    local graph = lt.trace(function(x)
      x:exp()
      return x:tanh() * x:tanh()
    end, lt.input({ 2 }))
    assert.equal("input exp tanh mul", ops_of(lt.passes.merge_duplicates(graph)))
    assert.equal("input tanh tanh mul", ops_of(lt.passes.remove_dead_code(graph)))
    assert.equal(2, #graph:optimize().nodes)
  end)

  it("removes the forward's outputs that the backward doesn't read", function()
    local split = lt.trace(function(x)
      return (x + 1):tanh():sum()
    end, lt.input({ "n" })):differentiate({ save_all = true })
    assert.equal(4, #split.descriptor.saved)
    local saved = lt.passes.remove_unused_forward_outputs(split).descriptor.saved
    assert.equal(1, #saved)
    assert.matches("^tanh", saved[1])
  end)
end)

describe("a split graph", function()
  it("refuses a backward after a tensor that it reads was written", function()
    local w = lt.ones({ 2 })
    local split = lt.trace(function(x)
      return (x * w):sum()
    end, lt.input({ 2 })):differentiate()
    local _, saved = split.forward({ lt.ones({ 2 }) })
    w:mul_(2)
    raises(function()
      split.backward(saved, { lt.tensor(1) })
    end, "was written after the forward")
    raises(function()
      split.backward({}, { lt.tensor(1) })
    end, "the list that this forward saved")
  end)
end)

describe("a graph's tools", function()
  local Net = lt.nn.module("Net")
  function Net:init()
    self.layers = { mlp(), lt.nn.Linear(2, 2) }
  end
  function Net:forward(inputs)
    return { y = self.layers[2](self.layers[1](inputs.x):gelu()) }
  end
  function Net:input_specs()
    return { x = lt.input({ "batch", 4 }) }
  end
  local net, x = Net(), lt.randn({ 5, 4 })
  local graph = lt.trace(net, { "x" })

  it("return the values of chosen nodes", function()
    local gelu = graph.nodes[#graph.nodes - 3]
    assert.same({ "gelu", "", "batch" }, { gelu.op, gelu.module, tostring(gelu.shape[1]) })
    close(graph:with_outputs({ hidden = gelu.name })({ x = x }), { hidden = net.layers[1](x):gelu() })
    raises(function()
      graph:with_outputs({ hidden = "gelu" })
    end, "there is no node 'gelu' (did you mean '" .. gelu.name)
  end)

  it("rewrite nodes, into values of the same type", function()
    local edited = graph:rewrite(function(node, inputs)
      return node.op == "gelu" and inputs[1]:relu() or nil
    end)
    close(edited({ x = x }).y, net.layers[2](net.layers[1](x):relu()))
    raises(function()
      graph:rewrite(function(node, inputs)
        return node.op == "gelu" and inputs[1]:sum()
      end)
    end, "cannot be replaced by float32 []")
  end)

  it("give a rewrite the original result, and find a module's output by its path afterwards too", function()
    local layers = mlp()
    local traced = lt.trace(layers, lt.input({ "rows", 4 }))
    local edited = traced:rewrite(function(node, _, original)
      return node.op == "linear" and node.module == "0" and original * 2 or nil
    end)
    local hidden = layers[1](x)
    close(traced:with_outputs({ "0", "1" })(x), { hidden, layers[2](hidden) })
    close(edited:with_outputs({ "0", "2" })(x), { hidden * 2, layers[3](layers[2](hidden * 2)) })
    assert.equal(traced.outputs[1].name, edited.outputs[1].name)
    raises(function()
      lt.trace(lt.nn.Sequential(layers[2], layers[2]), lt.input({ 8 })):with_outputs({ "0" })
    end, "the module '0' is called more than once")
  end)

  it("keep chosen modules as single nodes", function()
    local opaque = lt.trace(net, { "x" }, { leaves = { "Sequential" } })
    assert.equal("input module gelu parameter parameter linear", ops_of(opaque))
    assert.equal(
      "input module gelu module",
      ops_of(lt.passes.merge_duplicates(lt.trace(net, { "x" }, { leaves = { "layers.*" } })))
    )
    close(opaque({ x = x }), net({ x = x }))
    local edited = opaque:rewrite(function(node, inputs)
      return node.op == "module" and inputs[1]:slice(2, 1, 2) or nil
    end)
    close(edited({ x = x }).y, net.layers[2](x:slice(2, 1, 2):gelu()))
    raises(function()
      lt.trace(net, { "x" }, { leaves = { "layer" } })
    end, "no module has the path or the class 'layer'")
  end)

  it("count parameters, FLOPs and planned bytes", function()
    local summary = graph:summary({ batch = 16 })
    assert.same({ 40 + 16 + 18 + 6, 2 * 16 * (32 + 16 + 4) }, { summary.parameters, summary.flops })
    assert.is_true(summary.arena_bytes >= 16 * 8 * 4 and summary.arena_bytes >= summary.live_bytes)
    raises(function()
      graph:summary()
    end, "option 'batch' must be")
  end)

  it("draw each module as a box", function()
    local dot = graph:dot()
    assert.matches('subgraph "cluster.layers.0.1" { label="1";', dot, 1, true)
    assert.matches('"x" -> "linear_', dot, 1, true)
    assert.equal(select(2, dot:gsub("{", "")), select(2, dot:gsub("}", "")))
  end)
end)
