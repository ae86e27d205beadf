-- The modules of `make dist` on other platforms. make/platforms.mk builds them, and sets the variables.
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tiny = require("spec.support.tiny")

local MODEL = (os.getenv("MODEL") or "") ~= "" and os.getenv("MODEL")

local function shell(format, ...)
  local output, succeeded = process.start(format:format(...))()
  assert(succeeded, output)
  return (output:gsub("\r", ""))
end

--- Runs job.lua, and checks that its first reply is this machine's own.
local function run_job(launch, platform, suffix, path_of)
  local folder = scratch.folder()
  local source = MODEL and shell("%s/bin/lunatensor download %s", process.BUILD, MODEL):match("([^\n]*)\n$")
    or tiny.folder("chat")
  files.make_folder(folder .. "/größe 模型")
  shell("cp -rL %s %s", process.quote(source), process.quote(folder .. "/größe 模型/base"))
  local module = ("%s/%s-%s/?.%s"):format(os.getenv("DIST"), os.getenv("LUA_NAME"), platform, suffix)
  local form = "env LUA_PATH= LUA_CPATH=%s %s spec/platforms/job.lua %s %d"
  local output = shell(form, process.quote(module), launch, process.quote(path_of(folder)), MODEL and 4 or 2)
  local reply = lt.load(source):chat():say("Who goes there?", { max_new_tokens = 8, do_sample = false })
  assert.matches("\nreply: " .. table.concat(reply.ids, " ") .. "\n.*\ndone\n", output)
  if MODEL then print(output) end
  return output
end

describe("#windows under Wine", function()
  local wine = "WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8 WINEPREFIX="
  for _, isa in ipairs({ "avx2", "avx512" }) do
    it("chats, trains, saves and reloads with " .. isa, function()
      if isa == "avx512" and lt.info().isa ~= isa then return pending("this processor lacks it") end
      local prefix = process.quote(files.real_path(os.getenv("VENDOR")) .. "/wine")
      local launch = ("LUNATENSOR_ISA=%s %s%s wine %s"):format(isa, wine, prefix, os.getenv("WINDOWS_LUA"))
      local output = run_job(launch, "windows-x86_64", "dll", function(folder)
        return "Z:" .. folder:gsub("/", "\\")
      end)
      assert.matches("blis_kernel: none\nisa: " .. isa, output)
    end)
  end

  it("needs only Lua's DLL and those of Windows", function()
    local form =
      "x86_64-w64-mingw32-objdump -p %s/%s-windows-x86_64/lunatensor.dll | sed -n 's/.*DLL Name: //p' | sort -f"
    local names = shell(form, os.getenv("DIST"), os.getenv("LUA_NAME"))
    assert.matches("^bcrypt.dll\nKERNEL32.dll\nlua5%d.dll\nmsvcrt.dll\n$", names)
  end)
end)

describe("#arm under qemu", function()
  -- A Raspberry Pi 4 has the first, which lacks the int8 dot product, and a Pi 5 the second.
  for _, processor in ipairs(MODEL and { "cortex-a76" } or { "cortex-a72", "cortex-a76" }) do
    it("chats, trains, saves and reloads on a " .. processor, function()
      local root = os.getenv("VENDOR") .. "/arm64"
      local launch = ("qemu-aarch64 -cpu %s -L %s %s/usr/bin/%s"):format(processor, root, root, os.getenv("LUA_NAME"))
      assert.matches("isa: neon", run_job(launch, "linux-arm64", "so", tostring))
    end)
  end
end)
