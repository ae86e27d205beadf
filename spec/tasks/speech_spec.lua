local audio = require("lunatensor.tasks.speech.audio")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local function tone(rate, seconds)
  return (lt.arange(math.floor(rate * seconds)):to("float32") * (2 * math.pi * 440 / rate)):sin() * 0.5
end

--- A WAV file of float32 samples [frames, channels].
local function wav(samples, rate)
  local path, data, channels = scratch.folder() .. "/sound.wav", samples:to_bytes(), samples:size(2)
  local format = string.pack("<I2I2I4I4I2I2", 3, channels, rate, 4 * channels * rate, 4 * channels, 32)
  files.write(path, string.pack("<c4s4", "RIFF", string.pack("<c4c4s4c4s4", "WAVE", "fmt ", format, "data", data)))
  return path
end

describe("audio", function()
  it("has the log-mel features of transformers", function()
    local sound = lt.tensor(tables.map(lt.arange(3000):totable(), function(i)
      return math.sin(2 * math.pi * (300 + 9000 * i / 16000) * i / 16000) * 0.5
    end))
    local features =
      audio.log_mel(sound, { feature_size = 80, sampling_rate = 16000, n_fft = 400, hop_length = 160 }, 30)
    local expected = lt.tensor(json.read("spec/fixtures/tasks/speech.json").features)
    tensors.assert_close(features:view({ -1 })[lt.arange(expected:size(1)) * 37], expected, 1e-3)
  end)

  it("is mixed to one channel and resampled, from a file or from samples", function()
    local sound = tone(44100, 0.5)
    local from_file = audio.samples(wav(lt.stack({ sound * 1.5, sound * 0.5 }, 2), 44100), nil, 16000)
    assert.equal(8000, from_file:size(1))
    tensors.assert_close(from_file:slice(1, 400, 7600), tone(16000, 0.5):slice(1, 400, 7600), 1e-3)
    tensors.assert_close(audio.samples(sound, 44100, 16000), from_file, 1e-5)
  end)
end)

describe("transcribe", function()
  local model

  -- Its windows last half a second. The ids past the tokenizer's are the end, the start, and so on.
  lazy_setup(function()
    local tokenizer = lt.tokenizer("./spec/fixtures/tokenizers/gpt2")
    local own = tokenizer.vocab_size
    local config = { model_type = "whisper", vocab_size = own + 33, d_model = 12, init_std = 0.3, num_mel_bins = 8 }
    config.encoder_layers, config.decoder_layers, config.encoder_ffn_dim, config.decoder_ffn_dim = 1, 1, 8, 8
    config.max_source_positions, config.max_target_positions = 25, 12
    lt.seed(1)
    model = lt.new(config, { tokenizer = tokenizer })
    model.generation_config = {
      eos_token_id = own,
      decoder_start_token_id = own + 1,
      lang_to_id = { ["<|en|>"] = own + 2, ["<|de|>"] = own + 3 },
      task_to_id = { transcribe = own + 4, translate = own + 5 },
      no_timestamps_token_id = own + 6,
    }
  end)

  it("covers a long clip with pieces in order, the same in a job, on two ranks and once saved", function()
    local options = { sampling_rate = 8000, return_timestamps = true }
    local heard, folder, before = model:transcribe(tone(8000, 1.7), options), scratch.path(), 0
    for _, chunk in ipairs(heard.chunks) do
      assert.is_true(chunk.timestamp[1] >= before and chunk.timestamp[2] >= chunk.timestamp[1])
      before = chunk.timestamp[1]
    end
    assert.is_true(before > 1 and tables.find({ "en", "de" }, heard.language) ~= nil)
    model:save(folder)
    local results, steps = tasks.interleave(function()
      return lt.load(folder, { shard = 2 }):transcribe(tone(8000, 1.7), options)
    end)
    assert.same(heard, results[1])
    assert.is_true(steps > 20)
  end)

  it("takes the language that it is given, and silence", function()
    for _, language in ipairs({ "en", "de" }) do
      assert.equal(language, model:transcribe({ 0, 0, 0 }, { sampling_rate = 16000, language = language }).language)
    end
  end)

  it("refuses sound that is missing, empty or broken", function()
    local rate, broken = { sampling_rate = 16000 }, scratch.folder({ ["a.wav"] = "RIFF, but no more" }) .. "/a.wav"
    for message, arguments in pairs({
      ["there is no file"] = { "absent.wav" },
      ["cannot read '"] = { broken },
      ["sound.wav' has no sound"] = { wav(lt.zeros({ 0, 1 }), 16000) },
      ["the audio has no sound"] = { {}, rate },
      ["need the option 'sampling_rate'"] = { { 0.1 } },
      ["has its own rate"] = { broken, rate },
      ["not finite"] = { { 0 / 0 }, rate },
      ["along one axis"] = { lt.zeros({ 2, 9 }), rate },
      ["no language 'xx' (it has: de en)"] = { { 0.1 }, { sampling_rate = 16000, language = "xx" } },
    }) do
      tensors.assert_raises(function()
        model:transcribe(arguments[1], arguments[2])
      end, message)
    end
    tensors.assert_raises(function()
      model:generate("Hello")
    end, "model:transcribe")
  end)
end)
