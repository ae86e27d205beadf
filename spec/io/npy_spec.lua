-- spec/oracle/arrays.py wrote the fixtures with NumPy.
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")

local function fixture(name)
  return "spec/fixtures/npy/" .. name .. ".npy"
end

local function stored(header, data, version)
  return "\147NUMPY" .. string.char(version or 1, 0) .. string.pack(version and "<s4" or "<s2", header) .. data
end

local function header(description, shape)
  return ("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n"):format(description, shape)
end

local function load(bytes)
  return lt.npy.load(scratch.file("x.npy", bytes))
end

describe("npy.load", function()
  it("reads what NumPy wrote, and converts the types that tensors lack", function()
    local quarters = { { 0.25, -0.5, 0.75 }, { 1, 0, -1.5 } }
    for name, expected in pairs({
      float32 = { "float32", quarters },
      float16 = { "float16", { 0.5, -65504 } },
      int64 = { "int64", -7 },
      bool = { "bool", { { true, false, true }, { true, false, false } } },
      ["float64-by-column"] = { "float32", quarters },
      ["int16-big-endian"] = { "int32", { { 1000, -2000, 3000 }, { 4000, 0, -6000 } } },
      uint32 = { "int64", { 4294967295 } },
    }) do
      local x = lt.npy.load(fixture(name))
      assert.same(expected, { x:dtype(), x:totable() }, name)
    end
  end)

  it("reads the headers of other versions and other writers", function()
    assert.same({ -1, 2 }, load(stored(header("'|i1'", "(2L,)"), "\255\2", 2)):totable())
    assert.same({ { 7 } }, load(stored('{"shape":(1,1),"descr":"<u2","fortran_order":False}', "\7\0", 3)):totable())
  end)

  it("gives a tensor that outlives the file's contents", function()
    local path = scratch.file("x.npy", files.read(fixture("uint8")))
    local x = lt.npy.load(path)
    assert(io.open(path, "wb")):close()
    assert.same({ 0, 255 }, x:totable())
  end)

  for message, bytes in pairs({
    ["does not start as one"] = "",
    ["unzip an .npz file"] = "PK\3\4 and more",
    ["Git LFS pointer"] = "version https://git-lfs.github.com/spec/v1\n",
    ["has version 4"] = stored(header("'<f4'", "()"), "abcd", 4),
    ["cut short, inside its header"] = stored(header("'<f4'", "()"), ""):sub(1, 30),
    ["cut short, at"] = stored(header("'<f4'", "(99999999999,)"), "abcd"),
    ["2 bytes follow its array"] = stored(header("'<f4'", "()"), "abcdef"),
    ["must give descr"] = stored("{'descr': '<f4'}", "abcd"),
    ["its shape has the size '-1'"] = stored(header("'<f4'", "(-1,)"), "abcd"),
    ["at most 8 axes"] = stored(header("'<f4'", "(1,1,1,1,1,1,1,1,1)"), "abcd"),
    ["holds the type '|O'"] = stored(header("'|O'", "(1,)"), "pickle"),
    ["holds records"] = stored(header("[('a', '<f4')]", "(1,)"), "abcd"),
  }) do
    it("says: " .. message, function()
      tensors.assert_raises(function()
        load(bytes)
      end, "npy_spec.lua:", "x.npy", message)
    end)
  end

  it("refuses an unsigned number that int64 cannot hold", function()
    tensors.assert_raises(function()
      load(stored(header("'<u8'", "()"), ("\255"):rep(8)))
    end, "too large for int64")
  end)

  it("raises or loads, whichever byte of a header is damaged", function()
    local bytes = files.read(fixture("float32"))
    for position = 1, 72 do
      local damaged = bytes:sub(1, position - 1) .. string.char(position * 37 % 256) .. bytes:sub(position + 1)
      local loaded, result = pcall(load, damaged)
      assert(loaded and result:numel() == 6 or result:find("x.npy", 1, true), result)
    end
  end)
end)

describe("npy.save", function()
  it("writes NumPy's own bytes", function()
    for _, name in ipairs({ "float32", "float16", "int64", "int32", "uint8", "bool" }) do
      local path = scratch.path()
      lt.npy.save(path, lt.npy.load(fixture(name)))
      assert.equal(files.read(fixture(name)), files.read(path))
    end
  end)

  it("writes a view, and bfloat16 as float32", function()
    local path, x = scratch.path(), lt.randn({ 3, 20000 }, "bfloat16"):transpose(1, 2)
    lt.npy.save(path, x)
    assert.same({ "float32", true }, { lt.npy.load(path):dtype(), lt.npy.load(path):equal(x) })
  end)
end)
