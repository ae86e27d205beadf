local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local safetensors = require("lunatensor.io.safetensors")
local scratch = require("spec.support.scratch")
local source = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

local SAMPLE = "spec/fixtures/sample.safetensors"
local PAIR = string.pack("<ff", 1.5, -2)

local function entry(name, dtype, shape, first, last)
  return ('"%s":{"dtype":"%s","shape":%s,"data_offsets":[%s,%s]}'):format(name, dtype, shape, first, last)
end

local X = entry("x", "F32", "[2]", 0, 8)

local function stored(members, data)
  return string.pack("<s8", "{" .. members .. "}") .. (data or PAIR)
end

local function values(tensors)
  local lists = {}
  for name, x in pairs(tensors) do
    lists[name] = x:totable()
  end
  return lists
end

local function load(bytes)
  return values(lt.safetensors.load(scratch.file("x.safetensors", bytes)))
end

describe("safetensors.load", function()
  it("reads what the reference library wrote", function()
    local tensors, metadata = lt.safetensors.load(SAMPLE)
    assert.same({
      float32 = { { 1.5, -2, 3.25 }, { 0, 5, 6 } },
      float16 = { 0.5, -65504, 2 },
      bfloat16 = { 1, -2.5 },
      int64 = 9007199254740993,
      int32 = { -7 },
      uint8 = { 0, 255, 3 },
      bool = { true, false },
      none = {},
    }, values(tensors))
    assert.same(
      { { 0, 3 }, "bfloat16", { format = "pt" } },
      { tensors.none:shape(), tensors.bfloat16:dtype(), metadata }
    )
  end)

  it("converts float64, and integers of other widths", function()
    local members =
      { entry("a", "F64", "[2]", 0, 16), entry("b", "I16", "[1]", 16, 18), entry("c", "U16", "[]", 18, 20) }
    local bytes = stored(table.concat(members, ","), string.pack("<ddi2I2", 0.25, -1e300, -300, 65535))
    assert.same({ a = { 0.25, -math.huge }, b = { -300 }, c = 65535 }, load(bytes))
  end)

  it("finds the data after a header of any length (safetensors/safetensors#231)", function()
    for padding = 0, 8 do
      assert.same({ x = { 1.5, -2 } }, load(stored(X .. (" "):rep(padding))))
    end
  end)

  for behaviour, bytes in pairs({
    ["null metadata (safetensors/safetensors#823)"] = stored('"__metadata__":null,' .. X),
    ["an extra field"] = stored(X:sub(1, -2) .. ',"note":[1]}'),
    ["a space before the brace"] = string.pack("<s8", " {" .. X .. "}") .. PAIR,
    ["a key that is repeated"] = stored(X .. "," .. X),
  }) do
    it("accepts " .. behaviour, function()
      assert.same({ x = { 1.5, -2 } }, load(bytes))
    end)
  end

  it("accepts no tensors, and entries in any order", function()
    assert.same({}, load(stored("", "")))
    local members = { entry("a", "F32", "[]", 4, 8), entry("b", "I64", "[0]", 4, 4), entry("c", "F32", "[1]", 0, 4) }
    assert.same({ a = -2, b = {}, c = { 1.5 } }, load(stored(table.concat(members, ","))))
  end)

  for message, bytes in pairs({
    ["metadata 'step' is not a string"] = stored('"__metadata__":{"step":1},' .. X),
    ["2 bytes follow its last tensor"] = stored(X, PAIR .. "\0\0"),
    ["cut short, at %d+ of %d+ bytes"] = stored(X, PAIR:sub(2)),
    ["cut short, inside its header"] = stored(X):sub(1, 20),
    ["only 0 bytes"] = "",
    ["overlaps another"] = stored(X .. "," .. entry("y", "F32", "[2]", 0, 8)),
    ["'x' has a gap before it"] = stored(entry("x", "F32", "[1]", 4, 8)),
    ["'x' is F32 %[3%], which does not take 8 bytes"] = stored(entry("x", "F32", "[3]", 0, 8)),
    ["does not take 0 bytes"] = stored(entry("x", "U8", "[4294967296,4294967296]", 0, 0), ""),
    ["F4 %[3%], which does not take"] = stored(entry("x", "F4", "[3]", 0, 2), "ab"),
    ["unknown dtype 'F128'"] = stored(entry("x", "F128", "[1]", 0, 8)),
    ["'x' needs a shape"] = stored(entry("x", "F32", "[-2,-1]", 0, 8)),
    ["two data_offsets, in order"] = stored(entry("x", "F32", "[2]", 8, 0)),
    ["all whole numbers"] = stored(entry("x", "F32", "[2.0]", 0, 8)),
    ["'x': a tensor has at most 8 axes"] = stored(entry("x", "F32", "[1,1,1,1,1,1,1,1,2]", 0, 8)),
    ["'x' is stored as C64"] = stored(entry("x", "C64", "[1]", 0, 8)),
    ["is not a JSON object"] = string.pack("<s8", "[]"),
    ["not valid JSON"] = stored('"\255":1'),
    ["does not start with a header's length"] = ("\255"):rep(64),
    ["is a Git LFS pointer"] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    ["is an HTML page"] = "<!DOCTYPE html><html></html>",
    ["PyTorch's pickled"] = "PK\3\4\0\0\8\8 archive/data.pkl",
  }) do
    it("says: " .. message, function()
      assert.error_matches(function()
        load(bytes)
      end, "x.safetensors.*" .. message)
    end)
  end

  it("names a file that is missing", function()
    assert.error_matches(function()
      lt.safetensors.load("absent.safetensors")
    end, "absent.safetensors: No such file")
    assert.error_matches(function()
      lt.safetensors.load()
    end, "the path must be a path, not nil")
  end)

  it("never changes the file", function()
    local path = scratch.file("copy", files.read(SAMPLE))
    lt.safetensors.load(path).int32:copy_(lt.tensor({ 9 }, "int32"))
    assert.equal(files.read(SAMPLE), files.read(path))
  end)
end)

describe("safetensors.save", function()
  it("writes the reference library's bytes", function()
    local path = scratch.path()
    lt.safetensors.save(path, (lt.safetensors.load(SAMPLE)))
    assert.equal(files.read(SAMPLE), files.read(path))
  end)

  it("keeps metadata, and marks the format for transformers (ml-explore/mlx#743)", function()
    local path = scratch.path()
    lt.safetensors.save(path, {}, { metadata = { ['n"ø'] = "a\nb" } })
    assert.same({ {}, { format = "pt", ['n"ø'] = "a\nb" } }, { lt.safetensors.load(path) })
  end)

  it("writes views as they read, even over the file that they map", function()
    local path = scratch.file("copy", files.read(SAMPLE))
    local x = lt.safetensors.load(path).float32
    lt.safetensors.save(path, { turned = x:transpose(1, 2), row = x:select(1, 2) })
    assert.same({ turned = { { 1.5, 0 }, { -2, 5 }, { 3.25, 6 } }, row = { 0, 5, 6 } }, load(files.read(path)))
    assert.same({ { 1.5, -2, 3.25 }, { 0, 5, 6 } }, x:totable())
  end)

  it("refuses bad input, and leaves the old file whole", function()
    local path, x, closed = scratch.file("old", "old"), lt.tensor({ 1 }), lt.tensor({ 1 })
    closed:close()
    for message, arguments in pairs({
      ["a table of tensors by name, not a tensor"] = { x },
      ["each name in the tensors must be a string, not 1"] = { { x } },
      ["'x' in the tensors must be a tensor, not a table"] = { { x = {} } },
      ["'step' in the metadata must be a string, not 3"] = { {}, { metadata = { step = 3 } } },
      ["no tensor may be named '__metadata__'"] = { { __metadata__ = x } },
      ["closed"] = { { a = x, b = closed } },
    }) do
      assert.error_matches(function()
        lt.safetensors.save(path, table.unpack(arguments))
      end, message)
    end
    assert.same({ "old", { "old" } }, { files.read(path), files.list((files.split(path))) })
  end)
end)

describe("a checkpoint", function()
  local INDEX = "model.safetensors.index.json"
  local SHARDS = {
    [INDEX] = '{"metadata": {"total_size": 24}, "weight_map": {"x": "one", "y": "two", "odd": "two"}}',
    one = stored(X),
    two = stored(entry("y", "I32", "[1]", 0, 4) .. "," .. entry("odd", "F6_E2M3", "[4]", 4, 7), "\7\0\0\0abc"),
  }

  local function open(contents)
    return safetensors.open_checkpoint(source.open(contents))
  end

  it("lists its shards' tensors, and reads past a dtype that nobody asks for", function()
    for _, reader in ipairs({
      open(SHARDS),
      open(scratch.folder(SHARDS)),
      safetensors.open(scratch.folder(SHARDS) .. "/" .. INDEX),
    }) do
      assert.same(
        { { "odd", "x", "y" }, { 4 }, 3 },
        { reader.names, reader.entries.odd.shape, reader.entries.odd.bytes }
      )
      local x, y = reader:tensor("x"), reader:tensor("y")
      assert.error_matches(function()
        reader:tensor("odd")
      end, "two: 'odd' is stored as F6_E2M3")
      assert.error_matches(function()
        reader:tensor("z")
      end, "has no tensor 'z'")
      reader:close()
      assert.same({ { 1.5, -2 }, { 7 } }, { x:totable(), y:totable() })
      assert.error_matches(function()
        reader:tensor("x")
      end, "is closed")
    end
  end)

  it("says what is wrong with its index", function()
    for message, index in pairs({
      ["has no weight_map"] = "{}",
      ["names no file for 'x'"] = '{"weight_map": {"x": 1}}',
      ["has no three"] = '{"weight_map": {"x": "three"}}',
      ["two has no tensor 'x', though"] = '{"weight_map": {"x": "two", "z": "one", "y": "two"}}',
      ["not the name of a file inside it"] = '{"weight_map": {"x": "../one"}}',
    }) do
      local contents = tables.merge(SHARDS, { [INDEX] = index, one = stored(entry("z", "F32", "[2]", 0, 8)) })
      assert.error_matches(function()
        open(contents)
      end, message)
    end
  end)

  it("says how to convert a pickle", function()
    assert.error_matches(function()
      open({ ["pytorch_model.bin"] = "" })
    end, "pytorch_model.bin.*save_pretrained")
    assert.error_matches(function()
      open({})
    end, "has no model.safetensors$")
  end)
end)
