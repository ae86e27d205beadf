--- Bad input to the functions and layers of function_cases.lua. Each row is a message and the code that must raise it.

local lt = require("lunatensor")
local tensors = require("spec.support.tensors")

local REFUSALS = {
  { "takes no options there, and was given 'dim'", "x:softmax(1, { dim = 2 })" },
  { "takes no options there, and was given 'alpha'", "x:add(x, { alpha = 2 })" },
  { "takes no options there, and was given 'device'", "lt.randint(3, { 2 }, nil, { device = 'cpu' })" },
  { "unknown option 'largests'", "x:topk(1, 1, { largests = false })" },
  { "takes no argument", "x:round(2)" },
  { "the indices must be integers, not float32", "x:scatter(1, x, x)" },
  { "index 5 is out of range", "x:scatter(1, ids + 5, x)" },
  { "a tensor of int64 cannot hold", "ids:scatter_add(1, ids, x)" },
  { "the source must have the shape [3, 3]", "x:index_add(1, ids[1], x)" },
  { "index 2 is out of range", "(ids + 2):one_hot(2)" },
  { "negative number -1", "(ids[1] - 1):bincount()" },
  { "q must be a number from 0 to 1", "x:quantile(50)" },
  { "no elements to choose from", "lt.zeros({ 0 }):median()" },
  { "don't add up to axis 2", "x:split({ 1, 1 }, 2)" },
  { "needs a pair of amounts", "x:pad({ 1 })" },
  { "too short for a reflect padding", "x:pad({ 3, 0 }, { mode = 'reflect' })" },
  { "takes no value", "x:pad({ 1, 0 }, { mode = 'replicate', value = 1 })" },
  { "has no window of 4", "x:unfold(2, 4, 1)" },
  { "needs one axis for each shift", "x:roll({ 1, 1 }, 1)" },
  { "no integer from 3 up to but without 3", "lt.randint(3, 3, { 1 })" },
  { "uint8 can hold, not 299", "lt.randint(300, { 1 }, 'uint8')" },
  { "float16 holds every integer only from -2048 to 2048", "lt.randint(70000, { 1 }, 'float16')" },
  { "uint8 can hold, not 300", "lt.linspace(0, 300, 2, 'uint8')" },
  { "pad: expected a number that int64 can hold", "ids:pad({ 1, 0 }, { value = 0.5 })" },
  { "'p' must be 0 or more", "x:cdist(x, { p = -1 })" },
  { "'i' has the sizes 1 and 3 in one operand", "lt.einsum('ii', x[{ { 1 } }])" },
  { "the target of binary_cross_entropy must be from 0 to 1", "lt.binary_cross_entropy(x, x + 1)" },
  { "bernoulli must be from 0 to 1", "(x + 1):bernoulli()" },
  { "it has 2 operands, but 1 tensors", "lt.einsum('ij,jk', x)" },
  { "'ijk' doesn't fit the shape [2, 3]", "lt.einsum('ijk', x)" },
  { "'j' has the sizes 3 and 2", "lt.einsum('ij,jk', x, x)" },
  { "the result's 'k' is in no operand", "lt.einsum('ij->k', x)" },
  { "the result has 'i' twice", "lt.einsum('ij->ii', x)" },
  { "'i1' must be letters", "lt.einsum('i1', x)" },
  { "the target must have the shape [2, 3]", "lt.mse_loss(x, x[1])" },
  { "for logits use binary_cross_entropy_with_logits", "lt.binary_cross_entropy(x + 1, x)" },
  { "need integer labels of [2]", "lt.nll_loss(x, x[{ {}, 1 }])" },
  { "the weight must have the shape [3]", "lt.cross_entropy(x, x, { weight = x })" },
  { "square matrix of floats", "lt.linalg.eigh(x)" },
  { "the matrix is singular", "lt.linalg.solve(lt.ones({ 2, 2 }), x)" },
  { "not positive definite", "lt.linalg.cholesky(-lt.eye(2))" },
  { "elements that are not finite", "lt.linalg.svd(x / 0)" },
  { "doesn't fit the matrix", "lt.linalg.lstsq(x, lt.ones({ 3, 1 }))" },
  { "takes 3 channels, not [2, 3]", "lt.nn.Conv1d(3, 1, 1)(x)" },
  { "a window of 4 doesn't fit", "lt.nn.Conv1d(2, 1, 4)(x)" },
  { "[batch, channels, height, width]", "lt.nn.Conv2d(2, 1, 1)(x)" },
  { "don't make 2 equal groups", "lt.nn.Conv2d(3, 4, 1, { groups = 2 })" },
  { "'same' needs a stride of 1", "lt.nn.Conv1d(2, 1, 1, { stride = 2, padding = 'same' })(x)" },
  { "at most half the kernel size", "x:max_pool1d(2, { padding = 2 })" },
  { "more than one value for each channel", "lt.nn.BatchNorm1d(3)(x[{ { 1 } }])" },
  { "expected [batch, 3, height, width]", "lt.nn.BatchNorm2d(3)(x)" },
  { "takes 4 features", "lt.nn.LSTM(4, 2)(x)" },
  { "a list { hidden, cell }", "lt.nn.LSTM(3, 2)(x, x)" },
  { "the hidden state must have the shape [1, 2]", "lt.nn.GRU(3, 2)(x, x)" },
  { "the key must be a tensor", "lt.nn.MultiheadAttention(3, 1)(x)" },
  {
    "the key must have the shape [2, 3, 1]",
    "lt.nn.MultiheadAttention(1, 1)(x:unsqueeze(3), x:view({ 2, 3, 1 }):slice(2, 1, 1), x:unsqueeze(3), { need_weights = true })",
  },
  { "the value must have the shape [2, 3]", "lt.nn.MultiheadAttention(3, 1)(x, x, x[{ { 1 } }])" },
  { "must be bool or float", "lt.nn.MultiheadAttention(3, 1)(x, x, x, { key_padding_mask = ids[{ {}, 1 }] })" },
  { "at least two axes", "lt.nn.init.xavier_normal_(x[1])" },
  { "a list of ids, not a tensor", "lt.tokenizer(require('spec.support.tiny').folder('chat')):decode(ids[1])" },
  { "cannot be read while tracing", "lt.compile(function(y) return y:allclose(y) end)(x)" },
  { "nonzero cannot be traced", "lt.compile(function(y) pcall(y.nonzero, y) return y end)(x)" },
}

describe("at the caller's line", function()
  for _, row in ipairs(REFUSALS) do
    it(row[2] .. " raises", function()
      local code = assert(load("local lt, x, ids = ...\nlocal _ = " .. row[2], "@caller.lua"))
      tensors.assert_raises(function()
        code(lt, lt.full({ 2, 3 }, 0.5), lt.zeros({ 2, 3 }, "int64"))
      end, "caller.lua:2: ", row[1])
    end)
  end
end)

describe("a trailing value that is no table of options", function()
  it("is ignored", function()
    local x = lt.tensor({ 2, 1 })
    assert.same({ 3, 3 }, x:add(x:sort()):totable())
  end)
end)
