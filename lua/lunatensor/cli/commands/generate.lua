--- `lunatensor generate`.

local arguments = require("lunatensor.cli.arguments")
local streams = require("lunatensor.cli.streams")

local generate = { summary = "Continue a prompt." }

function generate.configure(parser)
  arguments.add_model(parser)
  parser:argument("prompt", "By default, all of standard input."):args("?")
  arguments.add_generation(parser)
  arguments.add_json(parser)
end

function generate.run(given)
  local options = arguments.begin_generation(given) -- A missing file should be told before a long download.
  local model = arguments.load(given)
  streams.report_reply(given, model:stream(given.prompt or streams.read_all(), options))
end

return generate
