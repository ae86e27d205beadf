-- The function behind spec/fixtures/graph-v1: a decoder's step, with a cache, guards and writes.

local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")

local sample = {}

local function ramp(shape, count)
  return (lt.arange(count) * 0.7):sin():reshape(shape)
end

function sample.make()
  local table_, w, gain, calls = ramp({ 5, 4 }, 20), ramp({ 4, 4 }, 16), ramp({ 4 }, 4), lt.zeros({}, "int64")
  return function(batch, past)
    local x = table_:embedding(batch.ids)
    local rows, length = x:axis(1), x:axis(2)
    x = ops.rms_norm(ops.layer_norm(x, gain, gain, { epsilon = 1e-5 }):linear(w, gain):gelu(), gain, { epsilon = 1e-6 })
    local angles = lt.arange(past, past + length):view({ 1, length, 1 })
    local heads =
      ops.rope(x:view({ rows, length, 2, 2 }), angles:cos(), angles:sin(), { interleaved = false }):transpose(2, 3)
    batch.cache:slice(3, past + 1, past + length):copy_(heads)
    local seen = batch.cache:slice(3, 1, past + length)
    x = lt.attention(heads, seen, seen, { causal = true }):transpose(2, 3):reshape({ rows, length, 4 })
    local logits = lt.cat({ x:matmul(w), x:select(3, 1):unsqueeze(3):expand({ rows, length, 2 }) }, 3)
    logits = logits:masked_fill(lt.tensor({ 0, 0, 0, 0, 0, 1 }, "bool"), -math.huge)
    calls:add_(1)
    local best = logits:softmax(3):topk(1, 3)
    return { loss = lt.cross_entropy(logits, batch.ids), best = best:sum(), calls = calls:clone() },
      past + length:min(9):floor_div(1)
  end
end

function sample.trace()
  local batch = { ids = lt.input({ "rows", "length" }, "int64"), cache = lt.input({ "rows", 2, "capacity", 2 }) }
  return lt.trace(sample.make(), batch, lt.input("past"))
end

--- A prompt and then a step, as plain values.
function sample.decode(f)
  local cache = lt.zeros({ 1, 2, 4, 2 })
  local first, past = f({ ids = lt.tensor({ { 1, 4, 2 } }, "int64"), cache = cache }, lt.size(0))
  local second = f({ ids = lt.tensor({ { 3 } }, "int64"), cache = cache }, past)
  return { first.loss:item(), first.best:item(), second.loss:item(), second.calls:item(), cache:sum():item() }
end

return sample
