local compat = require("lunatensor.util.compat")
local packing = require("lunatensor.util.luajit.packing")
local shuffle = require("lunatensor.util.shuffle")
local text = require("lunatensor.util.luajit.utf8")

describe("LuaJIT's string.pack", function()
  it("writes and reads known bytes", function()
    local format, values = "<h>I2<fs2xzi8", { -2, 258, 1.5, "hi", "ok", -257 }
    local bytes = "\254\255\1\2\0\0\192\63\2\0hi\0ok\0\255\254" .. ("\255"):rep(6)
    assert.equal(bytes, packing.pack(format, table.unpack(values)))
    values[7] = #bytes + 1
    assert.same(values, { packing.unpack(format, bytes) })
  end)

  it("refuses what does not fit, and bytes that end early", function()
    for format, value in pairs({ B = 256, b = -129, I4 = -1, i8 = 1.5, s1 = ("a"):rep(256), c1 = "ab" }) do
      assert.is_false((pcall(packing.pack, format, value)), format)
    end
    for format, bytes in pairs({ i4 = "abc", s1 = "\5abc", z = "abc", s8 = ("\255"):rep(9) }) do
      assert.is_false((pcall(packing.unpack, format, bytes)), format)
    end
  end)

  it("agrees with Lua 5.4's on random integers #needs_integers", function()
    local draw = shuffle.generator(1)
    for _ = 1, 500 do
      local size = draw(8)
      local format = ({ "<", ">" })[draw(2)] .. "i" .. size
      local value = math.tointeger(math.floor((draw(2 ^ 20) / 2 ^ 20 - 0.6) * 2 ^ math.min(8 * size - 1, 53)))
      assert.equal(string.pack(format, value), packing.pack(format, value))
      assert.equal(value, (packing.unpack(format, string.pack(format, value))))
    end
  end)
end)

describe("LuaJIT's utf8", function()
  it("counts characters, and finds overlong forms, surrogates and cut ones", function()
    assert.same({ 4, 0x61, 0xe9, 0x20ac, 0x1f600 }, { text.len("aé€😀"), text.codepoint("aé€😀", 1, -1) })
    assert.equal("aé€😀", text.char(0x61, 0xe9, 0x20ac, 0x1f600))
    for _, bad in ipairs({ "\192\128", "\237\160\128", "\244\144\128\128", "\226\130", "\128" }) do
      assert.same({ nil, 2 }, { text.len("a" .. bad) })
    end
  end)

  it("agrees with Lua 5.4's on random bytes #needs_integers", function()
    local draw, edges = shuffle.generator(2), { 0, 65, 128, 143, 144, 159, 160, 191, 193, 194, 224, 237, 240, 244, 245 }
    for _ = 1, 3000 do
      local bytes = string.char(edges[draw(#edges)], edges[draw(8)], edges[draw(8)], edges[draw(#edges)])
      assert.same({ utf8.len(bytes) }, { text.len(bytes) })
    end
  end)
end)

describe("compat", function()
  it("tells integers alike on every Lua", function()
    assert.same(
      { "integer", "float", "float" },
      { compat.number_kind(3), compat.number_kind(0.5), compat.number_kind(1e300) }
    )
    assert.same(
      { 3 },
      { compat.to_integer(3.0), compat.to_integer(1.5), compat.to_integer(2 ^ 63), compat.to_integer(0 / 0) }
    )
    assert.equal("1000000000000001", compat.tostring(1000000000000001))
  end)
end)
