-- What users of other tracers ran into. The reports on models' inputs and caches, and on adapters, are beside those.

local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

local function copy_of(arguments)
  local copies = {}
  for i, argument in ipairs(arguments) do
    copies[i] = lt.is_tensor(argument) and argument:clone() or argument
  end
  return copies
end

-- The same results, and the same writes to the arguments.
local function assert_like_eager(f, graph, ...)
  local eager, traced = copy_of({ ... }), copy_of({ ... })
  close({ graph(table.unpack(traced)) }, { f(table.unpack(eager)) })
  close(traced, eager)
end

local function cached_attention(new, cache, past)
  cache:slice(3, past + 1, past + new:axis(3)):copy_(new)
  local seen = cache:slice(3, 1, past + new:axis(3))
  return lt.attention(new, seen, seen, { causal = true })
end

local Block = lt.nn.module("Block")
function Block:init()
  self.up, self.drop, self.down = lt.nn.Linear(4, 16), lt.nn.Dropout(0.3), lt.nn.Linear(16, 4)
end
function Block:forward(x)
  return x + self.down(self.drop(self.up(x):gelu()))
end

local function blocks()
  return lt.nn.Sequential(Block(), Block(), Block())
end

describe("reports on shapes and branches:", function()
  before_each(function()
    lt.seed(1)
  end)

  it("a decode step traced with an empty cache serves a filled one (huggingface/transformers#28724)", function()
    local step = lt.compile(cached_attention)
    for _, past in ipairs({ 0, 1, 5, 100 }) do
      assert_like_eager(cached_attention, step, lt.randn({ 1, 2, 1, 4 }), lt.randn({ 1, 2, 128, 4 }), lt.size(past))
    end
    assert.equal(1, step.trace_count)
  end)

  it("attention traced at 8 tokens serves 1, and 3 over 5 cached (pytorch/pytorch#115262)", function()
    local step = lt.compile(cached_attention)
    for _, case in ipairs({ { 8, 0 }, { 1, 0 }, { 3, 5 } }) do
      local new = lt.randn({ 1, 2, case[1], 4 })
      assert_like_eager(cached_attention, step, new, lt.randn({ 1, 2, 8, 4 }), lt.size(case[2]))
    end
    assert.equal(1, step.trace_count)
  end)

  it("a batch of 1 doesn't freeze the axis, nor is it refused (pytorch/pytorch#133653)", function()
    local net = blocks():eval()
    for _, batches in ipairs({ { 1, 7 }, { 7, 1 } }) do
      local compiled = lt.compile(net)
      for _, batch in ipairs(batches) do
        assert_like_eager(net, compiled, lt.randn({ batch, 4 }))
      end
      assert.equal(1, compiled.trace_count)
    end
  end)

  it("a product has the length of its call (ml-explore/mlx#2607)", function()
    local product, w = lt.compile(function(a, b)
      return a:matmul(b)
    end), lt.randn({ 64, 17 })
    product(lt.randn({ 1, 40, 64 }), w)
    assert.same({ 1, 248, 17 }, product(lt.randn({ 1, 248, 64 }), w):shape())
    assert.equal(1, product.trace_count)
  end)

  it("a loop over a size never reuses the old count (pytorch/pytorch#59530)", function()
    local function total(x)
      local sum = lt.zeros({})
      for i = 1, x:size(1) do
        sum = sum + x:select(1, i)
      end
      return sum
    end
    local compiled = lt.compile(total)
    assert_like_eager(total, compiled, lt.randn({ 3 }))
    local graph = compiled:graph()
    assert_like_eager(total, compiled, lt.randn({ 5 }))
    raises(function()
      graph(lt.randn({ 5 }))
    end, "relied on", "reports_spec.lua:")
    raises(function()
      lt.trace(total, lt.input({ "rows" }))
    end, "reports_spec.lua:", "'rows' is dynamic", "x:axis(d)")
  end)

  it("unpacked sizes stay dynamic (huggingface/transformers#35622)", function()
    local function heads(x)
      local batch, length = table.unpack({ x:axis(1), x:axis(2) })
      return x:view({ batch * length, 2, -1 })
    end
    local graph = lt.trace(heads, lt.input({ "batch", "length", 6 }))
    assert_like_eager(heads, graph, lt.randn({ 2, 5, 6 }))
    assert_like_eager(heads, graph, lt.randn({ 1, 9, 6 }))
  end)
end)

describe("reports on control flow that depends on data:", function()
  it("reading a traced value fails the trace even under pcall (huggingface/transformers#38518)", function()
    local function route(x)
      local ok, largest = pcall(function()
        return (x:max():item())
      end)
      return (ok and largest > 0) and x or -x
    end
    raises(function()
      lt.trace(route, lt.input({ 3 }))
    end, "reports_spec.lua:", "cannot be read while tracing")
  end)

  it("a router picks other experts for other inputs (Tencent/YOLO-Master#241)", function()
    local experts = lt.randn({ 3, 3, 2 })
    local function route(x)
      return x:unsqueeze(2):matmul(experts:index_select(1, x:argmax(2)))
    end
    local compiled = lt.compile(route)
    assert_like_eager(route, compiled, lt.tensor({ { 1, 0, 0 }, { 1, 0, 0 } }))
    assert_like_eager(route, compiled, lt.tensor({ { 0, 0, 1 }, { 0, 1, 0 } }))
    assert.equal(1, compiled.trace_count)
  end)

  it("reading a captured weight raises too (tinygrad/tinygrad#14039)", function()
    local scale = lt.tensor(2)
    raises(function()
      lt.compile(function(x)
        return x * scale:item()
      end)(scale)
    end, "cannot be read while tracing")
  end)
end)

describe("reports on writes:", function()
  it("a write whose result is unused outlives the passes (pytorch/pytorch#68301)", function()
    local x = lt.tensor({ 1, 2 })
    lt.trace(function(a)
      a:mul_(2)
    end, lt.input({ 2 })):optimize()(x)
    close(x, { 2, 4 })
  end)

  it("a write through a view shows in the base and its other views (pytorch/pytorch#104463)", function()
    local function write(x)
      local row = x:select(1, 2)
      x:transpose(1, 2):slice(1, 2, 2):mul_(10)
      return row + 0
    end
    local x = lt.tensor({ { 1, 2 }, { 3, 4 } })
    close(lt.compile(write)(x), { 3, 40 })
    close(x, { { 1, 20 }, { 3, 40 } })
  end)

  it("columns zeroed in place get no gradient (pytorch/xla#1718)", function()
    local grad = lt.value_and_grad(function(w, x)
      local y = x:matmul(w)
      y:slice(2, 257, 1024):fill_(0)
      return y:tanh():sum()
    end)
    local w, x = lt.randn({ 4, 1024 }), lt.randn({ 3, 4 })
    local _, kept = lt.value_and_grad(function(part)
      return x:matmul(part):tanh():sum()
    end)(w:slice(2, 1, 256))
    for _, way in ipairs({ grad, lt.compile(grad) }) do
      close(select(2, way(w, x)), lt.cat({ kept, lt.zeros({ 4, 768 }) }, 2))
    end
  end)

  it("overlapping arguments give eager's result or raise (pytorch/pytorch#139789)", function()
    local function shift(x, y)
      return x:add_(1) * y
    end
    local function overlapping(f)
      local base = lt.tensor({ 1, 2, 3, 4 })
      return { f(base:slice(1, 1, 3), base:slice(1, 2, 4)), base }
    end
    local compiled = lt.compile(shift)
    compiled(lt.zeros({ 3 }), lt.zeros({ 3 }))
    local graph = compiled:graph()
    close(overlapping(compiled), overlapping(shift))
    raises(function()
      overlapping(graph)
    end, "shares its elements")
  end)

  it("a decode step moves as many bytes whatever the capacity (pytorch/executorch#12003)", function()
    local step = lt.compile(cached_attention)
    local function bytes_moved(capacity)
      local total = 0
      for _, row in ipairs(lt.profile(step, lt.randn({ 1, 2, 1, 4 }), lt.zeros({ 1, 2, capacity, 4 }), lt.size(5)).ops) do
        total = total + row.bytes
      end
      return total
    end
    assert.equal(bytes_moved(8), bytes_moved(4096))
    assert.is_true(bytes_moved(8) > 0)
  end)

  it("a counter buffer counts every step (pytorch/xla#220)", function()
    local Counter = lt.nn.module("Counter")
    function Counter:init()
      self.calls = lt.nn.buffer(lt.zeros({}, "int64"))
    end
    function Counter:forward(x)
      self.calls:add_(1)
      return x * 2
    end
    local counter = Counter()
    local graph = lt.trace(counter, lt.input({ "n" }))
    for _ = 1, 5 do
      graph(lt.ones({ 2 }))
    end
    assert.equal(5, counter.calls:item())
  end)
end)

describe("reports on state, randomness and memory:", function()
  it("the training flag is not baked in (pytorch/pytorch#68190)", function()
    local net, x = blocks(), lt.randn({ 5, 4 })
    local graph, compiled = lt.trace(net, lt.input({ "n", 4 })), lt.compile(net)
    compiled(x)
    net:eval()
    raises(function()
      graph(x)
    end, "'training' of 0.drop has changed")
    close(compiled(x), net(x))
    net:train()
    assert.same({ 5, 4 }, graph(x):shape())
  end)

  it("each call draws new numbers, the same as eager code's (pytorch/pytorch#9069)", function()
    local net, x = blocks(), lt.randn({ 5, 4 })
    local graph = lt.trace(net, lt.input({ "n", 4 }))
    lt.seed(3)
    local first, second = graph(x), graph(x)
    assert.are_not.same(first:totable(), second:totable())
    lt.seed(3)
    close({ first, second }, { net(x), net(x) })
  end)

  it("recomputation reuses dropout's mask, and saves memory (pytorch/pytorch#190758)", function()
    local net, x, results, arenas = blocks(), lt.randn({ 64, 4 }), {}, {}
    for i, recompute in ipairs({ false, true }) do
      local step = lt.compile(lt.value_and_grad(function(m, input)
        return m(input):tanh():mean()
      end, { recompute = recompute }))
      lt.seed(3)
      results[i] = { step(net, x) }
      arenas[i] = step:graph():summary().live_bytes
    end
    close(results[2], results[1])
    assert.is_true(arenas[2] < 0.7 * arenas[1])
  end)

  it("500 calls of random shape compile once, and the arena stops growing (pytorch/xla#3356)", function()
    local compiled, draw = lt.compile(blocks():eval()), require("lunatensor.util.shuffle").generator(1)
    local programs = spy.on(core, "new_program")
    finally(function()
      programs:revert()
    end)
    core.reclaim()
    compiled(lt.zeros({ 40, 50, 4 }))
    local arena = select(3, core.memory())
    for _ = 1, 1000 do -- microsoft/onnxruntime#11118
      compiled(lt.zeros({ draw(40), draw(50), 4 })):close()
    end
    assert.same({ 1, 1, arena }, { compiled.trace_count, #programs.calls, (select(3, core.memory())) })
    assert.is_true(arena > 0)
  end)
end)

describe("what the first tracers got wrong:", function()
  it("a backward takes gradients only for the outputs that have them (pytorch/xla#60)", function()
    local split = lt.trace(function(x)
      return x:argmax(1), (x * x):sum()
    end, lt.input({ "n" })):differentiate()
    assert.same({ 2 }, split.descriptor.output_gradients)
    local _, saved = split.forward({ lt.tensor({ 1, 3 }) })
    close(split.backward(saved, { lt.tensor(2) }), { { 4, 12 } })
  end)

  it("two forwards and then two backwards give both gradients", function()
    local split = lt.trace(function(x)
      return x:exp():sum()
    end, lt.input({ "n" })):differentiate()
    local x, y = lt.randn({ 2 }), lt.randn({ 5 })
    local _, first = split.forward({ x })
    local _, second = split.forward({ y })
    close(split.backward(first, { lt.tensor(1) }), { x:exp() })
    close(split.backward(second, { lt.tensor(1) }), { y:exp() })
  end)

  it("fused, split and eager gradients agree, with recomputation too", function()
    local net, x, seed = blocks():eval(), lt.randn({ 6, 4 }), lt.randn({ 6, 4 })
    local _, expected = lt.value_and_grad(function(p)
      return (net(p[1]) * seed):sum()
    end)({ x, net })
    expected[2].argument1 = expected[1]
    for _, recompute in ipairs({ false, true }) do
      local split = lt.trace(net, lt.input({ "n", 4 })):differentiate({ recompute = recompute })
      local _, saved = split.forward({ x })
      assert.equal(recompute and 3 or 9, #saved)
      for _, grads in ipairs({ split.backward(saved, { seed }), (select(2, split.fused({ x }, { seed }))) }) do
        local named = {}
        for i, name in ipairs(split.descriptor.input_gradients) do
          named[name] = grads[i]
        end
        close(named, expected[2])
      end
    end
  end)

  it("an error while tracing leaves eager code working", function()
    local leaked
    raises(function()
      lt.trace(function(x)
        leaked = x
        error("on purpose")
      end, lt.input({ 2 }))
    end, "on purpose")
    close(lt.tensor({ 1, 2 }) * 2, { 2, 4 })
    raises(function()
      return leaked + 1
    end, "outside its trace")
  end)
end)
