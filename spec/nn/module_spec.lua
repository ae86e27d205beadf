local compat = require("lunatensor.util.compat")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local nn = lt.nn

local Net = nn.module("Net")

function Net:init(width)
  self.up, self.drop = nn.Linear(width, 2 * width), nn.Dropout(0.5)
  self.layers = { nn.LayerNorm(2 * width), nn.LayerNorm(2 * width) }
  self.down = nn.Linear(2 * width, 1, { bias = false })
end

function Net:forward(x)
  return self.down(self.layers[2](self.layers[1](self.drop(self.up(x)))))
end

describe("a module", function()
  local net, x

  before_each(function()
    lt.seed(0)
    net, x = Net(3), lt.randn({ 4, 3 })
  end)

  it("has its float tensors as parameters, but for buffers, and a tied one once", function()
    net.extra = { scale = lt.ones({ 1 }), ids = lt.arange(2), mean = nn.buffer(lt.zeros({ 1 })) }
    net.again, net.extra.parent = net.up, net
    local names =
      "down.weight extra.scale layers.0.bias layers.0.weight layers.1.bias layers.1.weight up.bias up.weight"
    assert.equal(names, table.concat(tables.sorted_keys(net:parameters()), " "))
  end)

  it("lists its fields in order, and lets one win over a method", function()
    net.drop = nil
    net.train = "a data set"
    local keys = {}
    for key in compat.pairs(net) do
      keys[#keys + 1] = key
    end
    assert.same({ "training", "up", "layers", "down", "train" }, keys)
    assert.equal("a data set", net.train)
    assert.is_false(net:eval().up.training)
  end)

  it("inherits from another class", function()
    local Doubled = nn.module("Doubled", Net)
    function Doubled:forward(input)
      return 2 * Net.forward(self, input)
    end
    local doubled = Doubled(3):load_parameters(net:parameters()):eval()
    tensors.assert_close(doubled(x), 2 * net:eval()(x))
  end)

  it("loads parameters all or none, even its own in other places", function()
    local first, second = net.layers[1].bias:fill_(1), net.layers[2].bias:fill_(2)
    net:load_parameters({ ["layers.0.bias"] = second, ["layers.1.bias"] = first }, { strict = false })
    assert.same({ 2, 1 }, { first:max():item(), second:max():item() })
    local function refuses(values, ...)
      tensors.assert_raises(function()
        net:load_parameters(tables.merge(values, { ["layers.0.bias"] = second }))
      end, ...)
    end
    refuses({}, "'down.weight' is missing")
    refuses({ ["up.wieght"] = x }, "did you mean 'up.weight'")
    refuses({ ["up.weight"] = x }, "has the shape [6, 3], not [4, 3]")
    assert.equal(2, first:max():item())
  end)

  it("widens a narrow parameter rather than round its new value", function()
    net.up.bias = net.up.bias:to("bfloat16")
    net:load_parameters({ ["up.bias"] = lt.full({ 6 }, 1.001) }, { strict = false })
    assert.near(1.001, net.up.bias:max():item(), 1e-6)
  end)

  it("outdates a graph only by a change that matters", function()
    local graph, norm = lt.trace(net:eval(), lt.input({ "rows", 3 })), lt.trace(net.layers[1], lt.input({ "rows", 6 }))
    net.unused = nn.Linear(1, 1)
    tensors.assert_close(graph(x), net(x))
    net:train()
    tensors.assert_raises(function()
      graph(x)
    end, "training")
    tensors.assert_close(norm(net.up(x)), net.layers[1](net.up(x)))
  end)

  it("is compiled again when a layer is replaced", function()
    local compiled = lt.compile(net:eval())
    compiled(x)
    net.down = nn.Linear(6, 2)
    tensors.assert_close(compiled(x), net(x))
  end)

  it("prints as a tree", function()
    local lines = { "Net: 54 parameters", "drop: Dropout(0.5)", "  0-1: LayerNorm(6)", "down: Linear(6, 1, no bias)" }
    for _, line in ipairs(lines) do
      assert.truthy(tostring(net):find(line, 1, true), line)
    end
  end)

  it("frees its tensors when it is closed", function()
    assert.equal(net.close, getmetatable(net).__close)
    net:close()
    tensors.assert_raises(function()
      net(x)
    end, "closed")
  end)

  it("says what is wrong with a call", function()
    tensors.assert_raises(function()
      nn.module("Empty")()(x)
    end, "Empty has no forward method")
    tensors.assert_raises(function()
      net.parameters()
    end, "with a colon")
    tensors.assert_raises(function()
      lt.trace(net, { "input_ids" })
    end, "give an lt.input")
  end)
end)

describe("the layers", function()
  local x = lt.tensor({ { 1, 2, 6 } })

  it("Linear multiplies by its weight, stored either way", function()
    local plain, transposed = nn.Linear(3, 2), nn.Linear(3, 2, { transposed = true })
    tensors.assert_close(plain(x), x:matmul(plain.weight:transpose(1, 2)) + plain.bias)
    tensors.assert_close(transposed(x), x:matmul(transposed.weight) + transposed.bias)
    assert.near(0.1, nn.Linear(100, 50).weight:abs():max():item(), 0.001)
  end)

  it("Embedding looks rows up, and its padding row starts at zero and has no gradient", function()
    local embedding, ids = nn.Embedding(3, 2, { padding_idx = 1 }), lt.tensor({ 2, 1, 2 }, "int64")
    local _, gradients = lt.value_and_grad(function(layer)
      return layer(ids):sum()
    end)(embedding)
    tensors.assert_close(embedding(ids), embedding.weight:index_select(1, ids), 0)
    assert.same({ 0, 0 }, embedding.weight:totable()[2])
    assert.same({ { 0, 0 }, { 0, 0 }, { 2, 2 } }, gradients.weight:totable())
  end)

  it("the norms start as plain normalisation", function()
    tensors.assert_close(nn.LayerNorm(3, { eps = 0 })(x), (x - 3) / math.sqrt(14 / 3))
    tensors.assert_close(nn.RMSNorm(3, { eps = 0 })(x), x / math.sqrt(41 / 3))
  end)

  it("Dropout drops only in training mode", function()
    local dropout, ones = nn.Dropout(0.25), lt.ones({ 4000 })
    assert.near(0.25, dropout(ones):eq(0):mean():item(), 0.03)
    tensors.assert_close(dropout:eval()(ones), ones, 0)
  end)

  it("Sequential chains modules and functions, given as arguments or as a list", function()
    local first, second = nn.Linear(3, 2), nn.Linear(2, 1)
    for _, chain in ipairs({ nn.Sequential(first, x.relu, second), nn.Sequential({ first, x.relu, second }) }) do
      tensors.assert_close(chain(x), second(first(x):relu()))
      assert.same({ "0.bias", "0.weight", "2.bias", "2.weight" }, tables.sorted_keys(chain:parameters()))
      assert.same({ 3, 3 }, { chain.length, compat.length(chain) })
    end
  end)

  it("check their arguments", function()
    tensors.assert_raises(function()
      nn.Linear(3)
    end, "Linear: the output width must be a positive integer, not nil")
    tensors.assert_raises(function()
      nn.LayerNorm(3, { epsilon = 1 })
    end, "did you mean 'eps'")
    tensors.assert_raises(function()
      nn.Embedding(3, 2, { padding_idx = 3 })
    end, "an id from 0 to 2")
    tensors.assert_raises(function()
      nn.Sequential(nn.Dropout(), nil, x.relu)
    end, "step 2")
    tensors.assert_raises(function()
      nn.Dropout(2)
    end, "from 0 to 1")
  end)
end)
