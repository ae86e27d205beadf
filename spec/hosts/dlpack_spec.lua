local host = require("spec.support.host")

local PRELUDE = [[
  require("spec.support.lua54")
  local SIX = string.pack("ffffff", 1, 2, 3, 4, 5, 6)
  local function text(x) return require("lunatensor.util.json").encode(lt.is_tensor(x) and x:to("int64"):totable() or x) end
  local function expect(wanted, x) assert(text(x) == wanted, text(x)) end
  local function refusal(f, ...)
    local accepted, message = pcall(f, ...)
    return assert(not accepted and message, "it was accepted")
  end
]]

local function run(code)
  return host.run(PRELUDE .. code)
end

describe("a tensor from a host", function()
  it("shares the host's memory both ways, and gives it back after its last use", function()
    run([=[
      local x, address = host.lend(SIX, { shape = { 2, 3 } })
      host.float_at(address, 0, 10)
      x:select(1, 2):mul_(2)
      expect("[[10,2,3],[8,10,12]]", x)
      assert(host.float_at(address, 5) == 12)
      collectgarbage()
      local handle, shared = host.borrow(x)
      x:close()
      assert(shared == address and host.loans() == 1)
      host.give_back(handle)
      assert(host.loans() == 0)
    ]=])
  end)

  it("is read anew by each call of a compiled function", function()
    run([=[
      local x, address = host.lend(SIX, { shape = { 3, 2 }, strides = { 1, 3 } })
      local sums = lt.compile(function() return x:sum(2) end)
      expect("[5,7,9]", sums())
      host.float_at(address, 3, 0)
      expect("[1,7,9]", sums())
    ]=])
  end)

  it("may have its axes in any order, repeat elements, start at an offset, or be empty", function()
    run([=[
      local turned, address = host.lend(SIX, { shape = { 3, 1, 2 }, strides = { 1, 99, 3 } })
      expect("[[[1,4]],[[2,5]],[[3,6]]]", turned)
      turned:select(1, 2):fill_(0)
      assert(host.float_at(address, 1) == 0 and host.float_at(address, 4) == 0)
      expect("[[1,2,3],[1,2,3]]", host.lend(SIX, { shape = { 2, 3 }, strides = { 0, 1 } }))
      expect("[5,6]", host.lend(SIX, { shape = { 2 }, offset = 16 }))
      expect("1", host.lend(SIX, { shape = {} }))
      assert(host.lend("", { shape = { 0, 4 }, strides = { 1, 7 } }):size(2) == 4)
    ]=])
  end)

  it("has each dtype, there and back", function()
    run([=[
      local types = { float32 = { 2, 32 }, float16 = { 2, 16 }, bfloat16 = { 4, 16 }, int64 = { 0, 64 },
        int32 = { 0, 32 }, uint8 = { 1, 8 }, bool = { 6, 8 } }
      for dtype, type in pairs(types) do
        local x = host.lend(lt.tensor({ 1, 0 }, dtype):to_bytes(), { shape = { 2 }, code = type[1], bits = type[2] })
        assert(x:dtype() == dtype)
        expect("[1,0]", x)
        local handle, _, layout = host.borrow(x)
        expect(text(type), layout.type)
        host.give_back(handle)
      end
    ]=])
  end)

  it("is refused with the reason, and given back, if the library cannot use it", function()
    run([=[
      for reason, layout in pairs({
        ["gaps or overlap"] = { shape = { 2, 2 }, strides = { 3, 1 } },
        ["elements of .* have gaps"] = { shape = { 2, 2 }, strides = { 1, 1 } },
        ["negative size or stride"] = { shape = { 2 }, strides = { -1 } },
        ["not aligned"] = { shape = { 2 }, offset = 1 },
        ["code 2, 64 bits"] = { shape = { 2 }, bits = 64 },
        ["must be kDLCPU"] = { shape = { 2 }, device = 2 },
        ["0 to 8 axes"] = { shape = { 1, 1, 1, 1, 1, 1, 1, 1, 1 } },
        ["cannot have more than"] = { shape = { 2 ^ 40, 2 ^ 40 } },
      }) do
        local message = refusal(host.lend, SIX, layout)
        assert(message:find(reason), message)
      end
      require("lunatensor.core").plan_failure(1)
      assert(refusal(host.lend, SIX, { shape = { 6 } }):find("out of memory"))
      collectgarbage()
      assert(host.loans() == 0)
    ]=])
  end)

  it("can hold a model's weights, which are then not copied", function()
    run([=[
      local files = require("spec.support.tiny").buffers("encoder")
      local function load(given)
        collectgarbage()
        local before, model = lt.memory().used, lt.load(given)
        collectgarbage()
        return lt.memory().used - before, model, model:embed("a sword"):to_bytes()
      end
      load(files)
      local copied, _, expected = load(files)
      local bytes = files["model.safetensors"]
      files["config.json"] = lt.from_bytes(files["config.json"], { #files["config.json"] }, "uint8")
      for offset = 0, 1 do
        files["model.safetensors"] = host.lend(("x"):rep(offset) .. bytes, { shape = { #bytes }, code = 1, bits = 8, offset = offset })
        local used, model, vector = load(files)
        assert(vector == expected)
        assert(offset == 1 or used < copied - model.config.vocab_size * model.config.hidden_size * 4)
      end
    ]=])
  end)
end)

describe("a tensor from a pointer", function()
  it("loads a model without a copy, and holds the memory's owner until nothing uses it", function()
    run([[
      local files = require("spec.support.tiny").buffers("chat")
      local expected, weights = lt.load(files):generate("a", { max_new_tokens = 4 }).text, files["model.safetensors"]
      local function collect() for _ = 1, 4 do collectgarbage() end end
      local model = (function()
        local owner, address = host.lend(weights, { shape = { #weights }, code = 1, bits = 8 })
        files["model.safetensors"] = lt.from_pointer(address, #weights, owner)
        return lt.load(files)
      end)()
      files = nil
      collect()
      assert(host.loans() == 1 and model:generate("a", { max_new_tokens = 4 }).text == expected)
      model = nil
      collect()
      assert(host.loans() == 0)
    ]])
  end)

  it("shares the memory, takes LuaJIT's pointers too, and refuses what is no pointer", function()
    run([[
      local owner, address = host.lend(SIX, { shape = { 6 } })
      local bytes = lt.from_pointer(jit and require("ffi").cast("char *", address) or address, 4, owner)
      host.float_at(address, 0, 2)
      expect("[0,0,0,64]", bytes)
      assert(refusal(lt.from_pointer, 4096, 4):find("must be a light userdata or an FFI pointer, not 4096"))
      assert(refusal(lt.from_pointer, io.stdout, 4):find("must be a light userdata"))
      assert(refusal(lt.from_pointer, address, -1):find("0 or more"))
      assert(not jit or refusal(lt.from_pointer, require("ffi").new("void *"), 1):find("from_pointer: the pointer"))
    ]])
  end)
end)

describe("a tensor shared with a host", function()
  it("is described by its strides, and sees the host's writes", function()
    run([=[
      local x = lt.arange(6):to("float32"):view({ 2, 3 })
      local handle, address, layout = host.borrow(x:slice(2, 2, 3):transpose(1, 2))
      expect('{"shape":[2,2],"strides":[1,3],"type":[2,32]}', layout)
      host.float_at(address, 3, 40)
      expect("[3,40,5]", x:select(1, 2))
      host.give_back(handle)
    ]=])
  end)

  it("outlives its Lua state", function()
    run([=[
      local handle, address = host.guest('return require("lunatensor").full({ 1000 }, 7) + 1')
      assert(host.float_at(address, 999) == 8)
      host.give_back(handle)
    ]=])
  end)

  it("must be an open tensor with one plain buffer", function()
    run([=[
      local closed, model = lt.ones({ 2 }), lt.load(require("spec.support.tiny").folder("chat"))
      closed:close()
      assert(refusal(host.borrow, 3):find("expected a tensor, not 3"))
      assert(refusal(host.borrow, closed):find("closed"))
      assert(refusal(host.borrow, model.lm_head.weight):find("packed"))
      host.give_back((host.borrow(model.lm_head.weight:clone())))
      assert(refusal(host.borrow, model:shard(2).lm_head.weight):find("sharded"))
      assert(refusal(lt.trace, host.borrow, lt.input({ 2 })):find("while tracing"))
    ]=])
  end)
end)
