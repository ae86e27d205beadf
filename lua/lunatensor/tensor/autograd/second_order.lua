--- Second derivatives. The gradient of a fused op is another fused op, such as `layer_norm_backward`, which has no
--- gradient rule of its own. Here each of those is written with differentiable ops, and a tape differentiates that.

local Tape = require("lunatensor.tensor.autograd.tape")
local compat = require("lunatensor.util.compat")
local decompositions = require("lunatensor.tensor.ops.decompositions")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")

--- The vector-Jacobian product of `f(inputs...)` with `seeds`, for each input that is `wanted`; false for the others.
--- Each source is a copy, so that a tensor which is passed twice gets two gradients.
local function product(f, inputs, wanted, seeds)
  local tape, sources, given = Tape.new(), {}, tables.slice(inputs, 1)
  local outputs = tape:recording(function()
    for i in ipairs(inputs) do
      if wanted[i] then
        given[i] = tape:watch(ops.copy(inputs[i]))
        sources[#sources + 1] = given[i]
      end
    end
    return { f(compat.unpack(given)) }
  end)
  local roots, root_seeds = {}, {}
  for i, output in ipairs(outputs) do
    if seeds[i] then
      roots[#roots + 1], root_seeds[#root_seeds + 1] = output, seeds[i]
    end
  end
  local grads = tape:gradients(roots, root_seeds, sources)
  return tables.map(inputs, function(_, i)
    return wanted[i] and table.remove(grads, 1) or false
  end)
end

--- The gradients of the decomposed op `name`, for the inputs that are `wanted`.
local function backward_of(name, a, grad, inputs, wanted)
  local function forward(...)
    return decompositions[name](a, ...)
  end
  return compat.unpack(product(forward, inputs, wanted, { grad }))
end

local function of_activation(name)
  return function(a, grad, x)
    return backward_of(name, a, grad, { x }, { true })
  end
end

local function of_norm(name)
  return function(a, grad, x, gain)
    local width = { x._shape[#x._shape] }
    gain = gain or ops.full({ shape = width, value = 1, dtype = "float32" })
    return backward_of(name, a, grad, { x, gain, ops.zeros_like(gain) }, { true, a.parameters > 0, a.parameters > 1 })
  end
end

--- The inputs that a fused op takes from the forward's results, such as attention's statistics. The forms below compute
--- those again from the forward's inputs, so all of the derivative goes there.
local RECOMPUTED = { cross_entropy_backward = { [4] = false }, attention_backward = { [8] = false, [9] = false } }

--- By op: its outputs, from its attributes and inputs.
local BACKWARDS = {
  gelu_backward = of_activation("gelu"),
  gelu_tanh_backward = of_activation("gelu_tanh"),
  silu_backward = of_activation("silu"),
  layer_norm_backward = of_norm("layer_norm"),
  rms_norm_backward = of_norm("rms_norm"),
}

function BACKWARDS.softplus_backward(_, grad, x)
  return grad * x:sigmoid()
end

function BACKWARDS.softmax_backward(a, grad, y)
  return y * (grad - (grad * y):sum(a.axis, { keepdim = true }))
end

function BACKWARDS.log_softmax_backward(a, grad, y)
  return grad - y:exp() * grad:sum(a.axis, { keepdim = true })
end

function BACKWARDS.cross_entropy_backward(a, grad, logits, labels)
  return (backward_of("cross_entropy", a, grad, { logits, labels }, { true }))
end

function BACKWARDS.embedding_backward(a, grad, ids, weight)
  if a.padding then grad = grad:masked_fill(ids:eq(a.padding):unsqueeze(-1), 0) end
  local rows = grad:reshape({ -1, weight:axis(2) })
  return ops.index_select_backward(rows, ids:reshape({ -1 }), { axis = 1, size = weight._shape[1] })
end

function BACKWARDS.attention_backward(a, q, k, v, mask, bias, segments, key, _, _, grad)
  bias = a.bias_gradient and bias:expand({ q:axis(1), q:axis(2), q:axis(3), k:axis(3) }) or bias
  local inputs, wanted = { q, k, v, mask, bias, segments, key }, { true, true, true, false, a.bias_gradient }
  local of_q, of_k, of_v, _, of_bias = backward_of("attention", a, grad, inputs, wanted)
  return of_q:transpose(2, 3), of_k:transpose(2, 3), of_v:transpose(2, 3), of_bias
end

--- The gradient rule of a fused backward op, or nil for any other op.
---@param name string
---@return function?
return function(name)
  return BACKWARDS[name]
    and function(call, ...)
      local function backward(...)
        return BACKWARDS[name](call.attributes, ...)
      end
      return compat.unpack(product(backward, call.inputs, tables.merge(call.needs, RECOMPUTED[name]), { ... }))
    end
end
