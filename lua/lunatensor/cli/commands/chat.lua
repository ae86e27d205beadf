--- `lunatensor chat`.

local arguments = require("lunatensor.cli.arguments")
local editor = require("lunatensor.cli.editor")
local streams = require("lunatensor.cli.streams")

local chat = { summary = "Talk to an instruction-tuned model, a line a turn." }

local WELCOME = "Chatting with %s. Ctrl-C drops a turn, and Ctrl-D leaves.\n"

function chat.configure(parser)
  arguments.add_model(parser)
  parser:option("--system", "The system message."):argname("TEXT")
  arguments.add_generation(parser)
  arguments.add_json(parser)
end

function chat.run(given)
  local options = arguments.begin_generation(given)
  local conversation, read = arguments.load(given):chat({ system = given.system }), editor.new("chat")
  editor.converse(WELCOME:format(given.model), function()
    local line = read("> ")
    if line and line:find("%S") then streams.report_reply(given, conversation:stream(line, options)) end
    return line ~= nil
  end)
end

return chat
