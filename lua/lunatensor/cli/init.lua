--- The `lunatensor` command. Each subcommand is a file in commands/, with a `summary`, a `configure` that adds its
--- arguments to an argparse command, and a `run` that takes them parsed.

local cli = {}

local COMMANDS = {
  "repl",
  "generate",
  "chat",
  "embed",
  "classify",
  "transcribe",
  "train",
  "quantize",
  "serve",
  "trace",
  "download",
  "info",
}
local FAILURE, BAD_USAGE, INTERRUPTED = 1, 2, 130

local function command(name)
  return require("lunatensor.cli.commands." .. name)
end

local function new_parser()
  local parser = require("argparse")("lunatensor", "Runs, traces and fine-tunes Hugging Face transformers.")
  parser:command_target("command"):help_max_width(100):usage_max_width(100)
  parser:epilog("'lunatensor COMMAND --help' tells more. A model is a Hub name, a folder or a GGUF file.")
  parser:flag("--version", "Show the version and exit."):action(function()
    print("lunatensor " .. require("lunatensor.util.runtime").VERSION)
    os.exit(0, true)
  end)
  for _, name in ipairs(COMMANDS) do
    command(name).configure(parser:command(name, command(name).summary))
  end
  return parser
end

--- A message may quote a user's file, whose control characters a terminal would obey.
local function complain(message)
  local line = message:gsub("%s*\n%s*", " "):gsub("[%z\1-\31\127]", "?"):gsub("\194[\128-\159]", "?")
  io.stderr:write("lunatensor: ", line, "\n")
end

local function run(words)
  require("lunatensor.terminal").catch_interrupts()
  local parser = new_parser()
  if #words == 0 then
    io.stderr:write(parser:get_help(), "\n")
    return BAD_USAGE
  end
  local understood, arguments = parser:pparse(words)
  if not understood then
    complain(arguments .. " (try --help)")
    return BAD_USAGE
  end
  if arguments.threads then require("lunatensor").set_threads(arguments.threads) end
  command(arguments.command).run(arguments)
  return 0
end

--- Runs a command line, and returns the exit status.
---@param words string[]
---@return integer
function cli.main(words)
  local ok, result = pcall(run, words)
  if ok then return result end
  -- The library may be what failed to load, so this uses none of it.
  local message = tostring(result):gsub("^[^\n]-:%d+: ", "", 1)
  complain(message)
  return message:find("interrupted$") and INTERRUPTED or FAILURE
end

return cli
