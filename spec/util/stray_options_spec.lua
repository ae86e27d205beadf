local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

describe("a table of options where a call has none", function()
  it("is refused, by functions and by the methods of every kind of object", function()
    local model, stray = lt.load(tiny.folder("chat")), { inplace = true }
    for _, call in ipairs({
      { lt.seed, 1, stray },
      { lt.state.reset, stray },
      { lt.ones({ 1 }).clone, lt.ones({ 1 }), stray },
      { lt.size(1).value, lt.size(1), stray },
      { model.eval, model, stray },
      { model.unshard, model, stray },
      { model.advance, model, 0, stray },
      { model.tokenizer.save, model.tokenizer, scratch.path(), stray },
      { model.tensorizer.save, model.tensorizer, scratch.path(), stray },
      { model:chat().undo, model:chat(), stray },
      { lt.job(print).step, lt.job(print), 0, stray },
    }) do
      tensors.assert_raises(function()
        call[1](table.unpack(call, 2))
      end, "takes no options there, and was given 'inplace'")
    end
  end)

  it("is told apart from the values that Lua's calls pass by accident", function()
    local x = lt.ones({ 1 })
    assert.equal(1, x:clone(3, "text", {}, { 1, 2 }, x, { weight = x }):item())
  end)
end)
