local lt = require("lunatensor")
local scope = require("lunatensor.tensor.scope")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

local Stack = lt.nn.module("Stack")

function Stack:init()
  self.layers = { lt.nn.Linear(2, 2), lt.nn.Linear(2, 2) }
  self.parts = { shifts = { lt.ones({ 2 }) }, block = lt.nn.Sequential(lt.nn.Linear(2, 2)), spare = lt.nn.Linear(2, 2) }
end

function Stack:forward(x)
  for _, layer in ipairs(self.layers) do
    x = layer(x)
  end
  return self.parts.block:forward(x) + self.parts.shifts[1]
end

describe("the guards", function()
  it("find that a graph's argument is an alias, inside another trace too", function()
    local state = lt.ones({ 2 })
    local held = lt.trace(function(x)
      state:add_(1)
      return x * 1
    end, lt.input({ 1 }))
    raises(
      lt.compile(function()
        return held(state:slice(1, 1, 1))
      end),
      "shares its elements"
    )
    local passed = lt.trace(function(x, y)
      return x:add_(1) + y
    end, lt.input({ 2 }), lt.input({ 2 }))
    raises(
      lt.compile(function()
        return passed(state:view({ 2 }), state)
      end),
      "shares its elements"
    )
  end)

  it("keep a dynamic size within the dtype that it is stored in", function()
    local fill = lt.compile(function(n)
      return lt.full({}, n, "uint8")
    end)
    local count = lt.compile(function(n)
      return lt.arange(n, "uint8")
    end)
    close({ fill(lt.size(255)), count(lt.size(0)), count(lt.size(256)):max() }, { 255, {}, 255 })
    raises(function()
      fill(lt.size(300))
    end, "uint8 can hold, not 300")
    raises(function()
      count(lt.size(257))
    end, "uint8 can hold, not 256")
  end)

  it("notice a change in a module's plain tables, if the trace used that part", function()
    local net, x = Stack(), lt.ones({ 1, 2 })
    local compiled = lt.compile(net)
    compiled(x)
    net.parts.spare = nil
    close({ compiled(x), compiled.trace_count }, { net(x), 1 })
    for _, change in ipairs({
      function()
        net.layers[1] = lt.nn.Linear(2, 2)
      end,
      function()
        table.insert(net.layers, lt.nn.Linear(2, 2))
      end,
      function()
        table.remove(net.layers)
      end,
      function()
        net.layers = { net.layers[2] }
      end,
      function()
        net.layers = {}
      end,
      function()
        net.layers[1] = lt.nn.Linear(2, 2)
      end,
      function()
        table.remove(net.layers)
      end,
      function()
        net.layers = { lt.nn.Linear(2, 2) }
      end,
      function()
        net.parts.shifts[1] = lt.zeros({ 2 })
      end,
      function()
        net.parts.block = lt.nn.Sequential(lt.nn.Linear(2, 2))
      end,
    }) do
      local graph = lt.trace(net, lt.input({ 1, 2 }))
      local outer = lt.compile(function(a)
        return graph(a)
      end)
      close({ graph(x), outer(x) }, { net(x), net(x) })
      change()
      close(compiled(x), net(x))
      raises(function()
        graph(x)
      end, "has changed since the trace")
      raises(function()
        outer(x)
      end, "has changed since the trace")
    end
  end)

  it("refuse a new tensor in a field that was read, and leave the module usable", function()
    for _, replace in ipairs({
      function(self, x)
        self.total = self.total + x
      end,
      function(self, x)
        self.totals[1] = self.totals[1] + x
      end,
    }) do
      local counter = lt.nn.module("Counter")()
      counter.total, counter.totals, counter.forward = lt.ones({}), { lt.ones({}) }, replace
      raises(function()
        lt.compile(counter)(lt.ones({}))
      end, "write to it with copy_")
      close({ counter.total, counter.totals[1] }, { 1, 1 })
    end
  end)

  it("see the mode that a trainer gives a module for its own coroutine", function()
    local graph = lt.trace(lt.nn.Dropout(0.5):eval(), lt.input({ 2 }))
    close(graph(lt.ones({ 2 })), { 1, 1 })
    raises(function()
      scope.with({ overrides = { training = true } }, graph, lt.ones({ 2 }))
    end, "'training' has changed")
    local layer = lt.nn.Dropout(0.5):eval()
    graph = lt.trace(layer, lt.input({ 2 }))
    graph(lt.ones({ 2 }))
    raises(function()
      local pinned = { [require("lunatensor.nn.fields").watched(layer)] = { training = true } }
      scope.with({ pinned = pinned }, graph, lt.ones({ 2 }))
    end, "'training' has changed")
  end)

  it("trace again if a module changes while the tracing job pauses, but not if the function changes it", function()
    local net, x = lt.nn.Sequential(lt.nn.Dropout(0.5), lt.nn.Linear(2, 2)), lt.ones({ 1, 2 })
    local paused
    local job = lt.job(function()
      return lt.compile(function(a)
        local y = net(a)
        paused = paused or coroutine.yield() or true
        return y
      end)(x)
    end)
    job:step(math.huge)
    net:eval()
    job:step(math.huge)
    close(job:result(), net(x))
    raises(function()
      lt.compile(function(a)
        return net(a), net:train()
      end)(x)
    end, "'training' of 0 has changed")
  end)

  it("take a graph or a compiled function among the arguments as they take a function", function()
    local call, x = lt.compile(function(f, a)
      return f(a)
    end), lt.ones({})
    local negate, double =
      lt.compile(function(a)
        return -a
      end), lt.trace(function(a)
        return a * 2
      end, lt.input({}))
    close({ negate(x), call(negate, x), call(double, x), call(negate, x), call.trace_count }, { -1, -1, 2, -1, 2 })
  end)

  it("refuse a captured view that was closed, and a negative size", function()
    local view = lt.ones({ 2 }):slice(1, 2)
    local graph = lt.trace(function(n)
      return view * n
    end, lt.input("n"))
    raises(function()
      graph(lt.size(1) - 3)
    end, "must be 0 or more, not -2")
    view:close()
    raises(function()
      graph(lt.size(1))
    end, "a view that it holds has been closed")
  end)

  it("know of a write by a run that then failed", function()
    local w = lt.ones({ 2 })
    local split = lt.trace(function(x)
      return (x * w):sum()
    end, lt.input({ 2 })):differentiate()
    local _, saved = split.forward({ lt.ones({ 2 }) })
    local failing = lt.compile(function(index)
      return w:mul_(2):index_select(1, index)
    end)
    raises(function()
      failing(lt.tensor({ 9 }, "int64"))
    end, "index_select")
    raises(function()
      split.backward(saved, { lt.ones({}) })
    end, "was written after the forward")
  end)

  it("notice a module in a field that was false", function()
    local net, x = lt.nn.module("Net")(), lt.ones({ 1, 2 })
    net.head, net.forward = false, function(self, a)
      return self.head and self.head(a) or -a
    end
    local compiled = lt.compile(net)
    close(compiled(x), -x)
    net.head = lt.nn.Linear(2, 3)
    close(compiled(x), net(x))
  end)

  it("let a module set a flag of its own while it is traced", function()
    local net = lt.nn.module("Net")()
    net.ready = false
    function net:forward(x)
      self.ready = self.ready or true
      return -x
    end
    close(lt.compile(net)(lt.ones({})), -1)
  end)
end)
