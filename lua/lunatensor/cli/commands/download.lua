--- `lunatensor download`.

local arguments = require("lunatensor.cli.arguments")
local files = require("lunatensor.util.files")
local load = require("lunatensor.loading.load")
local peft = require("lunatensor.nn.adapters.peft")
local safetensors = require("lunatensor.io.safetensors")
local streams = require("lunatensor.cli.streams")

local download = { summary = "Put all that a model needs in the cache, and print its folder." }

function download.configure(parser)
  parser:argument("model", "A Hub name."):args("+")
  arguments.add_source(parser)
  arguments.add_json(parser)
end

--- Opens each part as `lt.load` does, but leaves the weights in their file.
local function fetch(name, options)
  local opened = load.open(name, options)
  load.small_files(opened)
  safetensors.open_checkpoint(opened.source):close()
  return (files.split(assert(opened.adapter and opened.adapter:path(peft.CONFIG) or opened.source:path("config.json"))))
end

function download.run(given)
  for _, name in ipairs(given.model) do
    local folder = fetch(name, arguments.source(given))
    streams.report(given, { model = name, folder = folder }, folder)
  end
end

return download
