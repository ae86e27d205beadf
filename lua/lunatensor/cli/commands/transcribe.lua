--- `lunatensor transcribe`.

local arguments = require("lunatensor.cli.arguments")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local transcribe = { summary = "Print what is said in each sound file." }

function transcribe.configure(command)
  arguments.add_model(command)
  arguments.add_json(command)
  command:argument("files", "WAV, FLAC, Ogg or MP3 files, at any sampling rate."):args("+")
  command:option("--language", "A code such as en or de. By default it is detected."):argname("CODE")
  command:flag("--translate", "Write English, whatever is spoken.")
  command:flag("--timestamps", "Print each piece on a line, after its start and end in seconds.")
end

local function lines_of(transcript)
  local lines = tables.map(transcript.chunks or { transcript }, function(piece)
    local times = piece.timestamp and ("%.2f\t%.2f\t"):format(piece.timestamp[1], piece.timestamp[2]) or ""
    return times .. streams.field((piece.text:gsub("^ ", "")))
  end)
  return table.concat(lines, "\n")
end

function transcribe.run(given)
  local model = arguments.load(given)
  local options =
    { language = given.language, task = given.translate and "translate" or nil, return_timestamps = given.timestamps }
  for _, path in ipairs(given.files) do
    local transcript = model:transcribe(path, options)
    streams.report(given, tables.merge(transcript, { file = path }), lines_of(transcript))
  end
end

return transcribe
