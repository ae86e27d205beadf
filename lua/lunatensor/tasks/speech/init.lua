--- `model:transcribe`: speech to text with Whisper, greedily, in windows of 30 s that follow its own timestamps.

local Engine = require("lunatensor.generation.engine")
local ReplyWriter = require("lunatensor.generation.reply_writer")
local adapters = require("lunatensor.nn.adapters")
local audio = require("lunatensor.tasks.speech.audio")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local generation_options = require("lunatensor.generation.options")
local json = require("lunatensor.util.json")
local replies = require("lunatensor.generation.replies")
local speech_tokens = require("lunatensor.tasks.speech.tokens")
local tables = require("lunatensor.util.tables")

local speech = {}

local PREPROCESSOR = "preprocessor_config.json"

-- The encoder's second convolution halves the frames.
local FRAMES_A_STEP = 2

---@class lt.Transcript
---@field text string
---@field language string its code, such as "en"
---@field chunks? { text: string, timestamp: number[] }[] with `return_timestamps`: pieces, each with its start and end in seconds
local Transcript = { __name = "transcript" }

function Transcript:__tostring()
  return self.text
end

---@class lt.TranscribeOptions
---@field sampling_rate? number of the samples; a file has its own
---@field language? string a code such as "en" or "de"; by default the generation config's, or else it is detected in the first 30 s
---@field task? "transcribe"|"translate" the latter writes English
---@field return_timestamps? boolean fill in `chunks`

local OPTIONS = {
  sampling_rate = audio.RATE,
  language = check.string,
  task = check.one_of({ "transcribe", "translate" }),
  return_timestamps = check.default(check.boolean, false),
}

local function spectrogram_settings(model)
  local stored = json.decode(model.files[PREPROCESSOR] or "{}", PREPROCESSOR)
  local settings = { feature_size = model.config.num_mel_bins, sampling_rate = 16000, n_fft = 400, hop_length = 160 }
  for name, supported in tables.sorted_pairs(tables.merge(settings, { dither = 0, padding_value = 0 })) do
    local value = check.argument("transcribe", PREPROCESSOR, stored, check.table)[name]
    if value ~= nil and value ~= supported then configs.refuse(PREPROCESSOR, name, value, tostring(supported)) end
  end
  return settings
end

--- The rules do all that the checkpoint's generation config asks of Whisper, so the engine is shown only its end token.
local function engine_options(model, tokens, rules, adapter)
  local plain = { config = model.config, generation_config = { eos_token_id = tokens.finish } }
  local chosen = generation_options.resolve("transcribe", plain --[[@as lt.Model]], { logits_processor = { rules } })
  chosen.pinned = adapter
  return chosen
end

--- The prefix, with its language, and the ids that follow it for one window of features [frames, mel bins].
local function write_window(model, tokens, window, prefix, options)
  local config, known = model.config, tables.slice(prefix, 1, (tables.find(prefix, false) or #prefix + 1) - 1)
  local features = create.zeros({ 1, config.num_mel_bins, FRAMES_A_STEP * config.max_source_positions })
  features:select(1, 1):slice(2, 1, window:size(1)):copy_(window:transpose(1, 2))
  local chosen = engine_options(model, tokens, tokens:rules(prefix, options.timestamps), options.adapter)
  local prompt = { row = 1, place = 1, ids = known, runs_on = false, budget = config.max_target_positions - #known }
  prompt.source = { inputs = { input_features = features }, length = config.max_source_positions }
  local writer = ReplyWriter.new(model, prompt, chosen)
  local _, sequence = Engine.of(model):run(chosen.pinned, function(task)
    replies.write(task, writer, chosen)
  end)
  assert(sequence):close()
  features:close()
  local ids = tables.extend(tables.slice(known, 1), writer.ids)
  return tables.slice(ids, 1, #prefix), tables.slice(ids, #prefix + 1)
end

local function language_of(tokens, prefix)
  for code, id in pairs(tokens.languages) do
    if id == prefix[2] then return code end
  end
  return "en"
end

--- What is said in a sound file, or in samples from -1 to 1.
---@param model lt.Model
---@param sound string|lt.Tensor|number[] the path of a file (WAV, FLAC, Ogg, MP3 and more), or one channel of samples
---@param options? lt.TranscribeOptions
---@return lt.Transcript
function speech.transcribe(model, sound, options)
  expect.model("transcribe", model, "seq2seq_lm")
  if not model.config.num_mel_bins then
    errors.raise("transcribe: needs a speech model, not %s", model.config.model_type)
  end
  options = check.options("transcribe", options, OPTIONS)
  local tokenizer, tokens, settings =
    expect.tokenizer("transcribe", model), speech_tokens.of(model), spectrogram_settings(model)
  local how = { adapter = adapters.pin("transcribe", model) }
  local samples = audio.samples(sound, options.sampling_rate, settings.sampling_rate)
  local width = FRAMES_A_STEP * model.config.max_source_positions
  local features = audio.log_mel(samples, settings, width)
  local heard = math.min(math.ceil(samples:size(1) / settings.hop_length), features:size(1))
  how.timestamps = options.return_timestamps or heard > width
  local prefix, seek, ids, chunks = tokens:prefix(options.language, options.task, how.timestamps), 0, {}, {}
  local function seconds(step)
    return (seek + FRAMES_A_STEP * step) * settings.hop_length / settings.sampling_rate
  end
  while seek < heard do
    local written
    prefix, written =
      write_window(model, tokens, features:slice(1, seek + 1, math.min(seek + width, features:size(1))), prefix, how)
    local pieces, resume = tokens:pieces(written, math.floor(math.min(heard - seek, width) / FRAMES_A_STEP))
    for _, piece in ipairs(pieces) do
      chunks[#chunks + 1] =
        { text = tokenizer:decode(piece.ids), timestamp = { seconds(piece.first), seconds(piece.last) } }
      tables.extend(ids, piece.ids)
    end
    seek = seek + (how.timestamps and resume and FRAMES_A_STEP * resume or width)
  end
  local transcript = { text = tokenizer:decode(ids), language = language_of(tokens, prefix) }
  transcript.chunks = options.return_timestamps and chunks or nil
  return setmetatable(transcript, Transcript)
end

return speech
