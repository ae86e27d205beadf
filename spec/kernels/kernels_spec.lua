--- Reports the cases of the C programs that make/kernels.mk builds from this folder.

local process = require("spec.support.process")

local FOLDER = process.BUILD .. "/kernels/"

local PROGRAMS = {
  { title = "kernels on this processor", file = "native" },
  { title = "kernels under SIMDe", file = "avx512" },
  { title = "kernels under QEMU", file = "neon", runner = "qemu-aarch64 -cpu max " },
  -- The same code again, to see that nothing assumes the dot product instructions.
  {
    title = "kernels under QEMU's Cortex-A53",
    file = "neon",
    runner = "qemu-aarch64 -cpu cortex-a53 ",
    only = "saturate",
  },
}

local function report(program)
  local command = (program.runner or "") .. process.quote(FOLDER .. program.file) .. " " .. (program.only or "")
  local output, succeeded = process.start(command)()
  for verdict, name, reason in output:gmatch("(%a* ?ok) ([^#\n]+)([^\n]*)\n") do
    it((name:gsub("_", " ")), function()
      assert(verdict == "ok", reason)
    end)
  end
  it("run to the end", function()
    assert(succeeded and output:find("^ok"), output)
  end)
end

for _, program in ipairs(PROGRAMS) do
  if (program.file == "native") ~= (os.getenv("EMULATED_KERNELS") ~= nil) then
    describe(program.title, function()
      report(program)
    end)
  end
end
