--- Holds every case of cases.lua to PyTorch, to finite differences, and to its own compiled and sharded forms.

local cases = require("spec.tensor.cases")
local function_cases = require("spec.support.function_cases")
local gradients = require("spec.support.gradients")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local fixture = json.read("spec/fixtures/tensor_ops.json")

local SPECIAL = { inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0 }

--- Inputs at which a slope cannot be measured.
local ROUGH = { "wide", "edges", "angles", "masked", "ties", "empty", "half", "brain" }

--- The cases whose inputs no double can hold.
local TAGS = { ["integers beyond float32"] = " #needs_integers" }

local function tensor_of(entry)
  local values = tables.map(entry.values, function(value)
    return SPECIAL[value] or value
  end)
  return lt.tensor(values, entry.dtype):reshape(entry.shape)
end

--- The fixture's tensors that a case reads.
local function inputs_of(case)
  local inputs = setmetatable({}, {
    __index = function(read, name)
      read[name] = tensor_of(fixture.inputs[name])
      return read[name]
    end,
  })
  case(inputs)
  return setmetatable(inputs, nil)
end

local function is_smooth(inputs)
  local floats = false
  for name, x in pairs(inputs) do
    if tables.find(ROUGH, name) then return false end
    floats = floats or x:dtype() == "float32"
  end
  return floats
end

local function agree(expected, given)
  if expected == given or math.type(expected) ~= "float" then return expected == given end
  if expected ~= expected then return given ~= given end
  return math.abs(expected) < math.huge and math.abs(given - expected) <= 2e-6 * math.max(1, math.abs(expected))
end

local function assert_agree(expected, given)
  assert.equal(#expected, #given)
  for i, y in ipairs(expected) do
    assert.same({ i, y:dtype(), y:shape() }, { i, given[i]:dtype(), given[i]:shape() })
    local values = given[i]:reshape({ -1 }):totable()
    for position, value in ipairs(y:reshape({ -1 }):totable()) do
      if not agree(value, values[position]) then error(("result %d should be\n%s\nnot\n%s"):format(i, y, given[i])) end
    end
  end
end

--- A function that gives the case's results, and then its gradients if it has any.
local function with_gradients(case, inputs)
  local differentiate = is_smooth(inputs) and lt.value_and_grad(gradients.loss(case, inputs))
  return function(given)
    local results = { case(given) }
    for _, grad in tables.sorted_pairs(differentiate and select(2, differentiate(given)) or {}) do
      results[#results + 1] = grad
    end
    return results
  end
end

--- Every way to shard one input along one axis, over more ranks than some axes have positions.
local function shardings(inputs)
  local variants = {}
  for name, x in tables.sorted_pairs(inputs) do
    for axis, length in ipairs(x:shape()) do
      local where = placement.even(placement.threads(3), axis, length)
      if length > 0 then table.insert(variants, tables.merge(inputs, { [name] = sharding.place(x, where) })) end
    end
  end
  return variants
end

local all = tables.merge(cases.oracle, cases.others)

for name, case in tables.sorted_pairs(all) do
  describe("the case '" .. name .. "'" .. (TAGS[name] or ""), function()
    local inputs = inputs_of(case)
    local whole = with_gradients(case, inputs)

    if cases.oracle[name] then
      it("gives PyTorch's values", function()
        assert_agree(tables.map(fixture.results[name], tensor_of), { case(inputs) })
      end)
    end

    if is_smooth(inputs) then
      it("has the gradient that finite differences show", function()
        gradients.check(case, inputs)
      end)
    end

    it("gives the same compiled", function()
      assert_agree(whole(inputs), lt.compile(whole)(inputs))
    end)

    it("gives the same sharded", function()
      local expected = whole(inputs)
      for _, sharded in ipairs(shardings(inputs)) do
        assert_agree(expected, whole(sharded))
      end
    end)
  end)
end

describe("a sharded tensor", function()
  it("is not gathered by ops that work along its other axes", function()
    local where, indices = placement.even(placement.threads(2), 2, 5), lt.zeros({ 3 }, "int64")
    local x = sharding.place(lt.ones({ 3, 5, 4 }), where)
    local y = (x * lt.ones({ 5, 1 }) + 1):gelu():softmax():cumsum():dropout(0.5):index_select(1, indices)
    y = lt.cat({ y:topk(2), y:max(3, { keepdim = true }) }, 3):mean(3)
    assert.is_true(placement.same(where, y._placement))
    assert.is_true((y:sum(2) * 2 + y:sum(2))._placement.partial)
  end)
end)

describe("the table of cases", function()
  it("has every case of the fixture", function()
    assert.same(tables.sorted_keys(fixture.results), tables.sorted_keys(cases.oracle))
  end)

  it("checks the gradient of every op that has a rule for it", function()
    local missing = {}
    for name, op in pairs(ops.records()) do
      missing[name] = op.gradient and not op.private or nil
    end
    local function strike_off(case, inputs)
      lt.value_and_grad(function(given)
        case(given)
        for _, call in ipairs(scope.current().tapes[1].calls) do
          missing[call.op.name] = nil
        end
        return lt.zeros({})
      end)(inputs)
    end
    for name, case in pairs(all) do
      local inputs = not TAGS[name] and inputs_of(case)
      if inputs and is_smooth(inputs) then strike_off(case, inputs) end
    end
    for _, case in ipairs(function_cases.all) do -- These are held to PyTorch's gradients instead.
      local inputs, smooth, layer = function_cases.inputs(case, 3)
      if #smooth > 0 then strike_off(function(given)
        return case[4](given, layer)
      end, inputs) end
    end
    assert.same({}, tables.sorted_keys(missing))
  end)
end)
