local complete = require("lunatensor.cli.complete")
local help = require("lunatensor.cli.help")
local inspect = require("lunatensor.cli.inspect")
local lt = require("lunatensor")
local tiny = require("spec.support.tiny")

describe("printing in the REPL", function()
  it("writes tables as Lua, and objects as they print", function()
    local value = { name = "a\255", list = { 1, 2.5 }, ["a b"] = true, size = lt.size(3), empty = {} }
    value.self = value
    local expected = '{ ["a b"] = true, empty = {}, list = { 1, 2.5 }, name = "a\\255", self = <cycle>, size = %s }'
    assert.equal(expected:format(lt.size(3)), inspect(value))
  end)

  it("wraps a long list, and says how much it leaves out", function()
    assert.matches("^{\n  0, 1, 2, [^\n]*,\n  %d+, .* 99,\n  ... %(50 more%),\n}$", inspect(lt.arange(150):totable()))
  end)
end)

describe("completion", function()
  local environment = setmetatable({ lt = lt, x = lt.ones({ 1 }) }, { __index = _G })

  it("offers globals, fields and methods, also those that are not loaded yet", function()
    environment.model = lt.load(tiny.folder("chat"))
    assert.same({ "print" }, complete(environment, "pri"))
    assert.same({ "f(lt.load", "f(lt.load_graph" }, complete(environment, "f(lt.loa"))
    assert.same({ "x:matmul" }, complete(environment, "x:matm"))
    assert.same({ "model:generate" }, complete(environment, "model:gen"))
    assert.same({ "model:add_adapter" }, complete(environment, "model:add_a"))
    assert.same({ "model.tokenizer:encode" }, complete(environment, "model.tokenizer:enc"))
  end)

  it("offers nothing for a path that leads nowhere", function()
    assert.same({}, complete(environment, "absent.a.b"))
  end)
end)

describe("help", function()
  it("tells of a function by its name or its value, with its options", function()
    assert.matches("^lt.load%(name, options%?%) %-> lt.Model\n.*options.precision%?: lt.Precision", help("load"))
    assert.equal(help("lt.load"), help(lt.load))
    assert.matches("options.max_new_tokens", help("chat:say"))
    assert.matches("^tensor:slice%(axis, first, last%?, step%?%)", help(lt.ones({ 1 }).slice))
    assert.matches("tensor.tanh", help("tanh"))
    assert.matches("^state:barrier%(%)", help("barrier"))
  end)

  it("lists the names of the library and of an object", function()
    assert.matches("lt.trainer.*Objects:.*chat", help())
    assert.matches("job:cancel.* job:step", help(lt.job(print)))
    assert.matches("model:generate", help(lt.load(tiny.folder("chat"))))
  end)

  it("gives the arguments and options of a method that is made from a table", function()
    assert.matches("^tensor:sum%(axes%?, options%?%) %-> lt.Tensor\n.*options.keep", help("sum"))
  end)

  it("lists a table of functions", function()
    assert.matches("lt.nn.Linear%(", help(lt.nn))
    assert.equal(help(lt.optim), help("optim"))
  end)

  it("suggests the nearest name", function()
    assert.error_matches(function()
      help("generat")
    end, "'generate'")
  end)
end)
