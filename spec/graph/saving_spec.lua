local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local sample = require("spec.support.sample_graph")
local scratch = require("spec.support.scratch")
local shuffle = require("lunatensor.util.shuffle")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

local FROZEN = "spec/fixtures/graph-v1"

local function edited(text)
  return scratch.folder({ ["graph.json"] = text, ["graph.safetensors"] = files.read(FROZEN .. "/graph.safetensors") })
end

local function places(data, found)
  for _, key in ipairs(require("lunatensor.util.tables").sorted_keys(data)) do
    found[#found + 1] = { data, key }
    if type(data[key]) == "table" then places(data[key], found) end
  end
  return found
end

describe("a saved graph", function()
  local text = files.read(FROZEN .. "/graph.json")

  it("of version 1 still gives eager code's results", function()
    close(sample.decode(lt.load_graph(FROZEN)), sample.decode(sample.make()))
  end)

  it("decodes with its cache and guards in another Lua state (huggingface/transformers#30575)", function()
    local folder = scratch.path()
    sample.trace():optimize():save(folder)
    local output = process.run(([[
      local lt, json = require("lunatensor"), require("lunatensor.util.json")
      local graph = lt.load_graph(%q)
      local results = require("spec.support.sample_graph").decode(graph)
      local _, refusal = pcall(graph, { ids = lt.zeros({ 1, 3 }, "int64"), cache = lt.zeros({ 1, 2, 4, 2 }) }, lt.size(2))
      print(json.encode({ results, refusal }))
    ]]):format(folder))
    close(json.decode(output, "the output")[1], sample.decode(sample.make()))
    assert.matches("relied on .* <= capacity", output)
  end)

  local function saved_layer(precision, inputs, outputs, ranks)
    local layer, folder = lt.nn.Linear(inputs, outputs), scratch.path()
    require("lunatensor.tensor.packing").pack(layer.weight, precision)
    if ranks then layer:shard(ranks, { plan = { { pattern = "weight", axis = 1 } } }) end
    lt.trace(layer, lt.input({ "n", inputs })):save(folder)
    return layer, folder
  end

  for _, precision in ipairs({ "bfloat16", "int8", "int4" }) do
    it("keeps " .. precision .. " weights to the bit, whatever their size or shards", function()
      lt.seed(1)
      for _, case in ipairs({ { 64, 16 }, { 45, 7 }, { 70, 64, 2 } }) do
        local x, layer, folder = lt.randn({ 2, case[1] }), saved_layer(precision, table.unpack(case))
        assert.same(layer(x):totable(), lt.load_graph(folder)(x):totable())
      end
    end)
  end

  it("is refused if a quantized weight's bytes don't fit its shape", function()
    local _, folder = saved_layer("int8", 64, 16)
    local path = files.join(folder, "graph.json")
    files.write(path, (files.read(path):gsub('"precision":"int8"', '"precision":"int4"')))
    raises(function()
      lt.load_graph(folder)
    end, "is not a packed int4 weight of the shape [16, 64]")
  end)

  it("closes the tensors that it loaded", function()
    local graph = lt.load_graph(FROZEN)
    graph:close()
    raises(function()
      sample.decode(graph)
    end, "is closed")
  end)

  it("cannot hold a function, and then leaves no file", function()
    local folder = scratch.path()
    local graph = lt.trace(
      function(x, f)
        return f(x)
      end,
      lt.input({ 1 }),
      function(x)
        return -x
      end
    )
    raises(function()
      graph:save(folder)
    end, "a function, which cannot be saved")
    assert.is_false(files.exists(folder))
  end)

  it("is refused if it is newer, cut, of another kind or without its tensors", function()
    raises(function()
      lt.load_graph(edited((text:gsub('"version":1', '"version":2'))))
    end, "has the version 2")
    raises(function()
      lt.load_graph(edited(text:sub(1, 900)))
    end, "graph.json")
    raises(function()
      lt.load_graph(edited("[]"))
    end, "is not a saved graph")
    raises(function()
      lt.load_graph(edited((text:gsub('"op":"gelu"', '"op":"os.exit"'))))
    end, "node ", "there is no op 'os.exit'")
    raises(function()
      lt.load_graph(scratch.folder({ ["graph.json"] = text }))
    end, "graph.safetensors")
  end)

  it("names the node whose attribute is unknown, of another kind or missing", function()
    for replacement, message in pairs({
      ['"axle":'] = "knows no attribute 'axle'",
      ['"axis":true,"k":'] = "'axis' must be a positive integer, not true",
      ['"k":'] = "an input or an attribute is missing",
    }) do
      raises(function()
        lt.load_graph(edited((text:gsub('"axis":', replacement, 1))))
      end, "graph.json: node ", message)
    end
  end)

  it("still knows its modules' outputs by path", function()
    local net, x, folder = lt.nn.Sequential(lt.nn.Linear(2, 3), lt.nn.Linear(3, 2)), lt.ones({ 2 }), scratch.path()
    lt.trace(net, lt.input({ 2 })):save(folder)
    close(lt.load_graph(folder):with_outputs({ hidden = "0" })(x), { hidden = net[1](x) })
  end)

  it("gives an error or a result, and no crash, whatever value is edited", function()
    local values = {
      0,
      1,
      2,
      3,
      -1,
      9,
      2 ^ 40,
      math.maxinteger,
      0.5,
      true,
      false,
      "int64",
      "x",
      json.array(),
      { 1 },
      { size = { { 1, 1 } } },
    }
    local draw, refused = shuffle.generator(5), 0
    for _ = 1, 200 do
      local document = json.decode(text, "graph.json")
      local all = places(document, {})
      local place = all[draw(#all)]
      place[1][place[2]] = values[draw(#values + 1)]
      local loaded, graph = pcall(lt.load_graph, edited(json.encode(document)))
      if loaded then
        pcall(sample.decode, graph)
      else
        assert.matches("load_graph: .*graph.json", graph)
        assert.is_nil(graph:match("attempt to .*") or graph:match("bad argument.*"))
      end
      refused = refused + (loaded and 0 or 1)
    end
    assert.is_true(refused > 100)
  end)
end)
