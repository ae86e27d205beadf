--- Holds every case of function_cases.lua to PyTorch's values and gradients: eager, strided, compiled and sharded.

local class = require("lunatensor.tensor.class")
local function_cases = require("spec.support.function_cases")
local lt = require("lunatensor")
local placement = require("lunatensor.tensor.sharding.placement")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

--- By case and size: all results end to end as float32, and their dtypes and shapes as text.
local values, layouts = lt.safetensors.load("spec/fixtures/functions.safetensors")

local TOLERANCE = 2e-5

--- The loss of spec/oracle/functions.py, and the results that it is made of.
local function weighted_sum(results)
  local loss, count = lt.zeros({}), 0
  for _, y in ipairs(results) do
    if y:dtype() == "float32" then
      local flat = y:flatten()
      count = count + 1
      loss = loss + (flat * (lt.arange(flat:axis(1)) * 1.7 + count):cos()):sum()
    end
  end
  return loss, results
end

--- A function of a case's inputs that gives its results and then its gradients.
local function with_gradients(case, smooth, layer)
  return function(inputs)
    local sources = tables.map(smooth, function(name)
      return inputs[name]
    end)
    for _, x in tables.sorted_pairs(layer and layer:parameters() or {}) do
      sources[#sources + 1] = x
    end
    if #sources == 0 then return { case[4](inputs, layer) } end
    local _, grads, results = lt.value_and_grad(function()
      return weighted_sum({ case[4](inputs, layer) })
    end)(sources)
    return tables.extend(results, grads)
  end
end

local function assert_matches(key, results)
  local texts, expected, position = {}, values[key]:totable(), 0
  for i, y in ipairs(results) do
    texts[i] = y:dtype() .. "[" .. table.concat(y:shape(), ",") .. "]"
  end
  assert.equal(layouts[key], table.concat(texts, " "))
  for i, y in ipairs(results) do
    for _, value in ipairs(y:to("float32"):flatten():totable()) do
      position = position + 1
      local wanted = expected[position]
      local close = math.abs(wanted) < math.huge
        and math.abs(value - wanted) <= TOLERANCE * math.max(1, math.abs(wanted))
      if not (close or value == wanted or (value ~= value and wanted ~= wanted)) then
        error(("%s: result %d has %s in place of %s:\n%s"):format(key, i, value, wanted, tostring(y)))
      end
    end
  end
end

--- The same elements with gaps between them, and with the first axis running fastest.
local function strided(x)
  local wide = lt.stack({ x, x }, -1):transpose(1, -2):clone()
  return wide:transpose(1, -2):select(-1, 2)
end

local function sharded(x, axis)
  return sharding.place(x, placement.even(placement.threads(2), axis, x:size(axis)))
end

for _, case in ipairs(function_cases.all) do
  describe(case[1], function()
    --- Calls `check(key, run, inputs, layer)` for each size, with a new layer.
    local function at_each_size(check)
      for _, n in ipairs(function_cases.sizes(case)) do
        local inputs, smooth, layer = function_cases.inputs(case, n)
        check(case[1] .. "/" .. n, with_gradients(case, smooth, layer), inputs, layer)
      end
    end

    it("gives PyTorch's values and gradients", function()
      at_each_size(function(key, run, inputs)
        assert_matches(key, run(inputs))
      end)
    end)

    it("gives them for strided inputs", function()
      at_each_size(function(key, run, inputs)
        for name, x in pairs(inputs) do
          inputs[name] = strided(x)
        end
        assert_matches(key, run(inputs))
      end)
    end)

    it(case.eager and "cannot be traced" or "gives them compiled", function()
      local compiled
      at_each_size(function(key, run, inputs)
        compiled = not case.layer and compiled or lt.compile(run)
        if not case.eager then return assert_matches(key, compiled(inputs)) end
        tensors.assert_raises(function()
          compiled(inputs)
        end, "spec/tensor/function", "cannot be traced")
      end)
    end)

    it("gives them with each axis of each input sharded, and with sharded parameters", function()
      local key, inputs = case[1] .. "/3", function_cases.inputs(case, 3)
      local function check(change)
        local fresh, smooth, layer = function_cases.inputs(case, 3)
        change(fresh, layer)
        assert_matches(key, with_gradients(case, smooth, layer)(fresh))
      end
      for name, x in tables.sorted_pairs(inputs) do
        for axis = 1, x:rank() do
          check(function(fresh)
            fresh[name] = sharded(x, axis)
          end)
        end
      end
      for _, axis in ipairs(case.layer and { 1, 2 } or {}) do
        check(function(_, layer)
          for _, x in pairs(layer:parameters()) do
            class.rebind(x, sharded(x, math.min(axis, x:rank())))
          end
        end)
      end
    end)
  end)
end

describe("the table of functions", function()
  it("has every case of the fixture", function()
    local count = 0
    for _, case in ipairs(function_cases.all) do
      count = count + #function_cases.sizes(case)
    end
    assert.equal(count, #tables.sorted_keys(values))
  end)
end)

describe("comparing whole tensors", function()
  it("gives a boolean, by PyTorch's rules", function()
    local x, odd = lt.tensor({ 1, 100 }), lt.tensor({ math.huge, 0 / 0 })
    assert.same({ true, false, false }, { x:equal(x:to("int64")), x:equal(x + 1e-4), x:equal(x:unsqueeze(1)) })
    assert.same(
      { true, false, true },
      { x:allclose(x * 1.000005), x:allclose(x + 1e-4), x:allclose(x + 1, { atol = 1 }) }
    )
    assert.same({ false, true }, { odd:allclose(odd), odd:allclose(odd, { equal_nan = true }) })
    assert.is_false(x[1]:allclose(odd[1]))
  end)
end)

describe("integers", function()
  local function whole(numbers, dtype)
    return lt.tensor(numbers, dtype or "int64")
  end

  it("keep the digits that float32 lacks", function()
    assert.same({ 0, 8388608, 16777217 }, lt.linspace(0, 16777217, 3, "int64"):totable())
    assert.same({ 7, 3, 0, -4, -8 }, lt.linspace(7, -8, 5, "int32"):totable())
    assert.is_false(whole({ 16777217 }):allclose(whole({ 16777216 }), { rtol = 0 }))
  end)

  it("don't wrap in the products that einsum sums", function()
    assert.equal(500, lt.einsum("i,i", whole({ 100, 200 }, "uint8"), whole({ 1, 2 }, "uint8")):item())
  end)

  it("give one count of repeats for all positions", function()
    assert.same({ 1, 1, 2, 2 }, whole({ 1, 2 }):repeat_interleave(whole({ 2 })):totable())
  end)
end)

describe("a circular padding", function()
  it("doesn't bring back what it takes away", function()
    assert.same({ 2, 3, 2, 3 }, lt.tensor({ 1, 2, 3 }):pad({ -1, 2 }, { mode = "circular" }):totable())
  end)
end)

describe("a norm of an order below 1", function()
  it("gives no gradient to an element of 0", function()
    for p, expected in pairs({ [0.5] = { 9, { 0, 3, 1.5 } }, [-1] = { 0, { 0, 0, 0 } } }) do
      local differentiate = lt.value_and_grad(function(x)
        return x:norm(nil, { p = p })
      end)
      tensors.assert_close({ differentiate(lt.tensor({ 0, 1, 4 })) }, expected)
    end
  end)
end)

describe("prod", function()
  it("has the right second derivatives at zeros", function()
    local gradient = lt.value_and_grad(function(x)
      return x:prod(2):sum()
    end)
    local _, sums = lt.value_and_grad(function(x)
      return select(2, gradient(x)):sum()
    end)(lt.tensor({ { 1, 3, 2 }, { 0, 3, 2 }, { 0, 0, 2 }, { 0, 0, 0 } }))
    tensors.assert_close(sums, { { 5, 3, 4 }, { 5, 2, 3 }, { 2, 2, 0 }, { 0, 0, 0 } })
  end)
end)

describe("cdist", function()
  it("gives the same distances where it takes a matrix product", function()
    local a, b = lt.randn({ 130, 64 }), lt.randn({ 2, 70, 64 })
    assert.is_true(a:cdist(b):allclose((a:unsqueeze(2) - b:unsqueeze(2)):norm(-1)))
  end)
end)
