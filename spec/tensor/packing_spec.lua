local lt = require("lunatensor")
local matrices = require("spec.support.matrices")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")

local assert_near = matrices.assert_near

--- What each precision may lose of a product, beside its largest element.
local LOSSES = { float32 = 0, bfloat16 = 0.005, int8 = 0.02, int4 = 0.12 }

local function packed(weight, precision, options)
  local copy = weight:clone()
  packing.pack(copy, precision, options)
  return copy
end

describe("a packed weight", function()
  local x, weight

  before_each(function()
    lt.seed(2)
    x, weight = lt.randn({ 2, 4, 100 }), lt.randn({ 70, 100 })
  end)

  it("keeps the bits and the dtype at float32 precision", function()
    for _, dtype in ipairs({ "float32", "float16", "bfloat16" }) do
      local stored = weight:to(dtype)
      assert.equal(stored:to_bytes(), packed(stored, "float32"):to_bytes())
      assert.equal(x:linear(stored):to_bytes(), x:linear(packed(stored, "float32")):to_bytes())
    end
  end)

  for precision, loss in pairs(LOSSES) do
    it("multiplies either way round in " .. precision, function()
      local turned = weight:transpose(1, 2)
      assert_near(x:linear(weight), x:linear(packed(weight, precision)), loss)
      assert_near(
        x:linear(weight),
        ops.linear(x, packed(turned, precision, { transposed = true }), { transposed = true }),
        loss
      )
      assert_near(x:linear(weight), ops.linear(x, packed(turned, precision), { transposed = true }), loss)
    end)

    it("gives lookups, gradients and other ops its own values in " .. precision, function()
      local ids = lt.tensor({ 69, 0, 17 }, "int64")
      for _, transposed in ipairs({ false, true }) do
        local frozen = packed(weight, precision, { transposed = transposed })
        local values = frozen:clone()
        assert_near(weight, values, loss)
        assert_near(values:embedding(ids), frozen:embedding(ids), 0)
        assert_near(values:transpose(1, 2), frozen:transpose(1, 2), 0)
        local _, grad = lt.value_and_grad(function(input)
          return input:linear(frozen):sum()
        end)(x)
        assert_near(values:to("float32"):sum(1):expand(x:shape()), grad, transposed and math.max(loss, 1e-5) or nil)
      end
    end)

    it("keeps its values and stays packed when it is sharded on block borders in " .. precision, function()
      for case = 0, 3 do
        local axis, transposed = case % 2 + 1, case > 1
        local whole = packed(weight, precision, { transposed = transposed })
        local where = placement.even(placement.threads(5), axis, whole:size(axis), packing.unit(whole, axis))
        local split = packing.place(whole, where)
        local joined = packing.place(split, nil)
        assert.same(packing.of(whole), packing.of(joined))
        assert.equal(packing.of(whole).format, packing.of(split).format)
        assert.equal(whole:to_bytes(), split:to_bytes())
        assert.equal(whole:to_bytes(), joined:to_bytes())
        assert_near(x:linear(whole), x:linear(split))
      end
    end)
  end

  it("is packed anew when a border falls inside a block", function()
    local where = placement.even(placement.threads(3), 2, 100)
    assert.equal(weight:to_bytes(), packing.place(packed(weight, "float32"), where):to_bytes())
    local split = packing.place(packed(weight, "int8"), where)
    assert.equal("int8", packing.of(split).format)
    assert_near(weight, split, LOSSES.int8)
  end)

  it("is widened, and not rounded to 4 bits again, when a border falls inside a block", function()
    local whole = packed(weight, "int4")
    local split = packing.place(whole, placement.even(placement.threads(3), 2, 100))
    assert.equal("int8", packing.of(split).format)
    assert_near(whole, split, LOSSES.int8)
  end)

  it("is the same when its values are packed again, as a saved graph's are", function()
    local heavy_tailed = lt.randn({ 1024, 256 }) * lt.randn({ 1024, 256 })
    for precision in pairs(LOSSES) do
      for _, source in ipairs({ heavy_tailed, lt.randn({ 1024, 256 }), lt.rand({ 1024, 256 }) }) do
        local once = packed(source, precision)
        assert.same({ precision, 0 }, { precision, packed(once, precision):ne(once):sum():item() })
      end
    end
  end)

  it("can be packed after it is sharded", function()
    local split = matrices.sharded(weight, 3, 1)
    packing.pack(split, "int4")
    assert.equal(packed(weight, "int4"):to_bytes(), split:to_bytes())
  end)

  it("takes 8.5 or 4.5 bits a value, and a sensitive one never fewer than 8", function()
    local square = lt.randn({ 64, 64 })
    local function bits(...)
      return packing.of(packed(square, ...)).bytes * 8 / 64 ^ 2
    end
    assert.same({ 8.5, 4.5, 8.5 }, { bits("int8"), bits("int4"), bits("int4", { sensitive = true }) })
  end)

  it("loses a fifth less in int4 than rounding to an eighth of each block's extreme does", function()
    local blocks = lt.randn({ 512, 32 })
    local high, low = blocks:max(2):unsqueeze(2), blocks:min(2):unsqueeze(2)
    local scale = lt.where(high:gt(-low), high, low) / -8
    local rounded = ((blocks / scale + 8.5):to("int64"):clamp(0, 15) - 8) * scale
    local function loss(values)
      return ((values - blocks) ^ 2):mean():item()
    end
    assert.is_true(loss(packed(blocks, "int4")) < 0.8 * loss(rounded))
  end)

  it("becomes plain float32 when it is promoted or written to", function()
    local promoted, written = packed(weight:to("bfloat16"), "float32"), packed(weight, "float32")
    packing.promote(promoted)
    written:select(1, 1):fill_(3)
    assert.same({ "float32" }, { promoted:dtype(), packing.of(promoted), packing.of(written) })
    assert_near(weight:to("bfloat16"), promoted, 0)
    assert.equal(3, written:totable()[1][100])
    assert_near(weight:slice(1, 2), written:slice(1, 2), 0)
  end)
end)
