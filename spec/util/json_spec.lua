local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local function refusal(text, options)
  return select(2, pcall(json.decode, text, "a.json", options))
end

describe("json.decode", function()
  it("keeps integers and floats apart #needs_integers", function()
    local list = json.decode("[3, 3.0, 1e2, 9007199254740993, 1000000000000000019884624838656]")
    assert.same({ 3, 3.0, 100.0, 9007199254740993, 1e30 }, list)
    for i, kind in ipairs({ "integer", "float", "float", "integer", "float" }) do
      assert.equal(kind, math.type(list[i]))
    end
  end)

  it("takes a byte-order mark, and Python's NaN and Infinity", function()
    local value = json.decode('\239\187\191{"a": [NaN,Infinity, -Infinity, "NaN"], "b": Infinity}')
    assert.is_true(value.a[1] ~= value.a[1])
    assert.same({ math.huge, -math.huge, "NaN", math.huge }, { value.a[2], value.a[3], value.a[4], value.b })
    assert.equal(-math.huge, json.decode("-Infinity"))
  end)

  it("drops null from objects unless asked, and never from arrays", function()
    assert.is_nil(next(json.decode('{"a": null}')))
    assert.equal(json.null, json.decode('{"a": null}', "", { keep_null = true }).a)
    assert.equal(json.null, json.decode("[null, 1]")[1])
  end)

  it("reads escapes", function()
    assert.equal('\0é😀\\ud800"', json.decode([["\u0000\u00e9\ud83d\uDE00\\ud800\""]]))
  end)

  it("names the file, the line and the cause", function()
    assert.matches("a.json, line 3: not valid JSON: ", refusal('{\n"a": 1,\n}'), 1, true)
    assert.matches("line 2: .*ends too soon", refusal('{\n"a": "b'))
    assert.matches("line 2: .*UTF%-8", refusal('[\n"\192\128"]'))
    assert.matches("surrogate", refusal([["\ud800 "]]))
    assert.matches("surrogate", refusal([["\udc00"]]))
    assert.matches("UTF%-16", refusal("\255\254{\0}\0"))
    assert.matches("200 deep", refusal(("["):rep(100000)))
    assert.matches("line 7: .*'a' appears twice", refusal('{"a":1,"a":2}', { unique_keys = true, first_line = 7 }))
    for _, text in ipairs({ "", "1 2", "[1NaN]", "{NaN:1}", "[1,]", "nul", '"\\', "-", "[--Infinity]", '1 "a' }) do
      assert.matches("not valid JSON", refusal(text))
    end
  end)

  it("pauses inside a job", function()
    local text = '{"list": [' .. ('{"a": [1, "two"]},'):rep(20000) .. "3]}"
    local job, steps = lt.job(function()
      return json.decode(text)
    end), 0
    while not job:step(0) do
      steps = steps + 1
    end
    assert.is_true(steps > 5)
    assert.equal(text:gsub(" ", ""), json.encode(job:result()))
  end)
end)

describe("json.encode", function()
  it("sorts keys, and keeps empty arrays and objects apart", function()
    assert.equal('{"a":[],"b":{},"c":[null]}', json.encode(json.decode('{"c":[null],"b":{},"a":[]}')))
    assert.equal('{"0":"no","1":"yes"}', json.encode({ [0] = "no", "yes" }))
  end)

  it("keeps the order of keys when asked", function()
    local text = '{"z": 1, "a": {"y": 2, "b": [3, 4]}}'
    assert.equal(text, json.encode(json.decode(text, "", { ordered = true }), { spaces = true }))
  end)

  it("indents as Python does", function()
    assert.equal('{\n  "a": [\n    1\n  ],\n  "b": {}\n}', json.encode({ a = { 1 }, b = {} }, { indent = 2 }))
  end)

  it("writes floats as Python does", function()
    local floats = tables.map({ 1, 0.1, 1e-5, 1e16, 100, -0.0, 5e-324, 1 / 3, math.huge }, json.float)
    assert.equal("[1.0,0.1,1e-05,1e+16,100.0,-0.0,5e-324,0.3333333333333333,Infinity]", json.encode(floats))
  end)

  it("gives back every float and string", function()
    math.randomseed(1)
    for _ = 1, 500 do
      local float = (math.random() - 0.5) * 10 ^ math.random(-30, 30)
      local text = utf8.char(math.random(0, 127), math.random(0, 0xd7ff), math.random(0xe000, 0x10ffff))
      local back = json.decode(json.encode({ json.float(float), text }))
      assert.same({ float, text }, back)
      assert.matches("[.e]", json.encode(json.field(back, 1)))
    end
  end)

  it("writes the floats that it read as floats, from a merged copy too", function()
    local text = '{"a":1.0,"b":1,"c":[2,2.0,{"d":-0.0}]}'
    local value = json.decode(text)
    assert.same({ text, text }, { json.encode(value), json.encode(tables.merge({ a = 5 }, value)) })
    assert.equal('{"a":5}', json.encode(tables.merge(json.decode('{"a":1.0}'), { a = 5 })))
  end)

  it("refuses what JSON cannot hold", function()
    local cycle = {}
    cycle[1] = cycle
    for _, value in ipairs({ cycle, print, "\255", { [true] = 1 } }) do
      assert.error_matches(function()
        json.encode(value)
      end, "cannot write .* as JSON")
    end
  end)
end)
