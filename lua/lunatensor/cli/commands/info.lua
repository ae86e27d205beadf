--- `lunatensor info`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local lt = require("lunatensor")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local info = { summary = "Show what the library runs on, or the memory that a model needs." }

function info.configure(parser)
  parser:argument("model", "A Hub name or a folder. Only its config is read."):args("?")
  arguments.add_source(parser)
  arguments.add_precision(parser)
  arguments.add_number(parser, "--max-length", check.positive_integer, "Tokens of a prompt and its reply.")
  arguments.add_json(parser)
end

function info.run(given)
  local options = tables.merge(arguments.source(given), arguments.pick(given, { "precision", "max_length" }))
  streams.report(given, given.model and lt.estimate(given.model, options) or lt.info())
end

return info
