-- Lua 5.4 beside another Lua, OTHER_LUA, whose build is in OTHER_BUILD. `make test-luajit` sets both.
local files = require("lunatensor.util.files")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tiny = require("spec.support.tiny")

local function run(lua, build, words)
  local form = "env LUA_PATH=%s LUA_CPATH='%s/lib/?.so' %s %s"
  return process.start(form:format(process.quote(package.path), build, lua, words))()
end

describe("#luas", function()
  local other_lua, other_build = os.getenv("OTHER_LUA"), os.getenv("OTHER_BUILD")

  it("give the same bytes for a chat, an embedding and ten training steps, and open each other's files", function()
    local script = ("spec/hosts/runs/same_bytes.lua %s %s "):format(tiny.folder("chat"), tiny.folder("encoder"))
    local ours, theirs = scratch.folder(), scratch.folder()
    local expected = { run(process.LUA, process.BUILD, script .. ours) }
    assert(expected[2], expected[1])
    assert.same(expected, { run(other_lua, other_build, script .. theirs .. " " .. ours) })
    assert.same(expected, { run(process.LUA, process.BUILD, script .. scratch.folder() .. " " .. theirs) })
    for _, name in ipairs({ "model/model.safetensors", "model/config.json", "chat" }) do
      assert(files.read(files.join(ours, name)) == files.read(files.join(theirs, name)), name)
    end
  end)

  it("refuse each other's modules plainly, at require", function()
    local words = "-e 'require(\"lunatensor\")'"
    assert.matches("built for another Lua than this one, which is Lua 5.4", (run(process.LUA, other_build, words)))
    assert.matches("built for another Lua", (run(other_lua, process.BUILD, words)))
    assert.matches("needs Lua 5.4, Lua 5.5 or LuaJIT 2.1, not Lua 5.1", (run("lua5.1", other_build, words)))
  end)
end)
