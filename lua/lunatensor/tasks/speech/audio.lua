--- Sound as a model wants it: one channel, at its sampling rate, and as a log-mel spectrogram.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")
local join = require("lunatensor.tensor.ops.join")
local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

local audio = {}

local FLOAT = 4
-- Each of these takes well under a millisecond, after which a job can pause.
local SAMPLES_AT_ONCE, FRAMES_AT_ONCE = 8192, 100

--- A sampling rate, for `check`.
audio.RATE = check.kind("a sampling rate from 1,000 to 768,000", function(rate)
  return type(rate) == "number" and rate >= 1000 and rate <= 768000
end)

local function native()
  local built, module = pcall(require, "lunatensor.audio")
  return built and module
    or errors.raise(
      "transcribe: this build has no lunatensor.audio: install libsndfile, soxr and KISS FFT, and build again"
    )
end

local function succeed(label, result, ...)
  if not result then errors.raise("transcribe: cannot read %s: %s", label, (...)) end
  return result, ...
end

--- All that `read` gives until it gives "", at another rate.
local function collect(label, read, from, to)
  local resampler, pieces = from ~= to and succeed(label, native().resampler(from, to)), {}
  local function add(piece)
    pieces[#pieces + 1] = piece ~= "" and memory.from_bytes(piece, { math.floor(#piece / FLOAT) }, "float32") or nil
    jobs.pause()
    return piece ~= ""
  end
  for piece in
    function()
      local next_piece = succeed(label, read())
      return next_piece ~= "" and next_piece or nil
    end
  do
    add(resampler and succeed(label, resampler:push(piece)) or piece)
  end
  while resampler and add((succeed(label, resampler:push()))) do
    jobs.pause()
  end
  if resampler then resampler:close() end
  if not pieces[1] then errors.raise("transcribe: %s has no sound in it", label) end
  return join.cat(pieces)
end

local function from_file(path, rate)
  if not files.is_file(path) then errors.raise("transcribe: there is no file '%s'", path) end
  local label = "'" .. path .. "'"
  local file, own_rate = succeed(label, native().open(path))
  return errors.finally(function()
    check.argument("transcribe", "the rate of " .. label, own_rate, audio.RATE)
    return collect(label, function()
      return file:read()
    end, own_rate, rate)
  end, function()
    file:close()
  end)
end

local function from_samples(given, own_rate, rate)
  if not own_rate then errors.raise("transcribe: samples need the option 'sampling_rate'") end
  local samples = class.is(given) and given or memory.tensor(given, "float32")
  if samples:rank() ~= 1 or not dtypes.is_float[samples:dtype()] then
    errors.raise("transcribe: the samples must be floats from -1 to 1, along one axis")
  end
  local done = 0
  return collect("the audio", function()
    local first = done + 1
    done = math.min(done + SAMPLES_AT_ONCE, samples:size(1))
    return first <= done and samples:slice(1, first, done):to("float32"):to_bytes() or ""
  end, own_rate, rate)
end

--- The samples of a file, a tensor or a list, as float32 at that rate.
---@param given string|lt.Tensor|number[]
---@param own_rate? number of a tensor or a list
---@param rate number
---@return lt.Tensor
function audio.samples(given, own_rate, rate)
  local is_file = type(given) == "string"
  if not (is_file and check.path.accept(given) or class.is(given) or tables.is_list(given)) then
    errors.raise("transcribe: expected a sound file's path or samples, not %s", errors.describe(given))
  end
  if is_file and own_rate then
    errors.raise("transcribe: a file has its own rate, so 'sampling_rate' is only for samples")
  end
  local samples = is_file and from_file(given, rate) or from_samples(given, own_rate, rate)
  if not samples:isfinite():all():item() then errors.raise("transcribe: some samples are not finite") end
  return samples
end

-- Slaney's mel scale is linear up to 1,000 Hz, which is 15 mels, and logarithmic above.
local KNEE, KNEE_MELS, LOG_STEP, HIGHEST = 1000, 15, math.log(6.4) / 27, 8000

local function hertz(mels)
  return mels < KNEE_MELS and mels * KNEE / KNEE_MELS or KNEE * math.exp(LOG_STEP * (mels - KNEE_MELS))
end

--- Triangles of equal area, evenly spaced in mels: [mel bins, frequencies].
local function mel_filters(settings)
  local step = (KNEE_MELS + math.log(HIGHEST / KNEE) / LOG_STEP) / (settings.feature_size + 1)
  local rows = {}
  for bin = 1, settings.feature_size do
    local low, peak, high = hertz((bin - 1) * step), hertz(bin * step), hertz((bin + 1) * step)
    rows[bin] = {}
    for i = 0, math.floor(settings.n_fft / 2) do
      local frequency = i * settings.sampling_rate / settings.n_fft
      local height = math.min((frequency - low) / (peak - low), (high - frequency) / (high - peak))
      rows[bin][i + 1] = math.max(height, 0) * 2 / (high - low)
    end
    jobs.pause()
  end
  return memory.tensor(rows, "float32")
end

--- As preprocessor_config.json has them.
---@class lt.SpectrogramSettings
---@field feature_size integer mel bins
---@field sampling_rate integer
---@field n_fft integer the samples in a frame
---@field hop_length integer the samples from one frame to the next

--- Whisper's features, [frames, mel bins]. Silence is added so that there are at least `least_frames`.
---@param samples lt.Tensor
---@param settings lt.SpectrogramSettings
---@param least_frames integer
---@return lt.Tensor
function audio.log_mel(samples, settings, least_frames)
  local size, hop, half = settings.n_fft, settings.hop_length, math.floor(settings.n_fft / 2)
  samples = join.cat({ samples, create.zeros({ math.max(least_frames * hop - samples:size(1), 0) }) })
  -- Frames are centred on their times, so the sound is mirrored at both ends.
  local mirrored = join.cat({ samples:slice(1, 2, half + 1):flip(1), samples, samples:slice(1, -half - 1, -2):flip(1) })
  local frames, filters, pieces = math.floor(samples:size(1) / hop), mel_filters(settings), {}
  for first = 0, frames - 1, FRAMES_AT_ONCE do
    local count = math.min(FRAMES_AT_ONCE, frames - first)
    local sound = mirrored:slice(1, first * hop + 1, (first + count - 1) * hop + size):to_bytes()
    local powers = memory.from_bytes(native().power_spectra(sound, size, hop), { count, half + 1 }, "float32")
    pieces[#pieces + 1] = powers:linear(filters)
  end
  local levels = join.cat(pieces):clamp(1e-10):log() / math.log(10)
  return (levels:maximum(levels:max() - 8) + 4) / 4 -- It keeps 80 dB below the loudest, and lies near -1 to 1.
end

return audio
