-- Mutates GGUF files at random, mostly in their headers. Each mutant must be refused with one of the library's own
-- messages, or else give a model that runs and a tokenizer that encodes.
-- Usage: lua5.4 spec/fuzz/gguf.lua SECONDS SEED
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local mutants = require("spec.support.mutants")
local tables = require("lunatensor.util.tables")

local pick = mutants.pick

local SAMPLES = tables.map({ "llama", "qwen2", "qwen3", "gemma3" }, function(name)
  return files.read(("spec/fixtures/gguf/%s.gguf"):format(name))
end)
local WORDS = { 0, 1, 2, 3, 6, 8, 9, 12, 14, 20, 23, 30, 32, 64, 256, 65536, 0x7f800000, 0x7fffffff, 0xffffffff }

local function overwrite(bytes, at, new)
  return bytes:sub(1, at) .. new .. bytes:sub(at + #new + 1)
end

--- The start and end of each key and tensor name.
local function names(bytes)
  local found = {}
  for first, past in bytes:sub(1, 20000):gmatch("\0\0\0\0\0\0\0()%l[%w_]*%.[%w_.]+()") do
    found[#found + 1] = { first, past - 1 }
  end
  return found[1] and found or { { 1, 4 } }
end

local MUTATIONS = {
  function(bytes, known) -- A type, count, size, offset or value: these are the words after a name.
    return overwrite(bytes, pick(known)[2] + 4 * math.random(0, 7), string.pack("<I4", pick(WORDS)))
  end,
  function(bytes, known)
    return overwrite(bytes, pick(known)[2] + 4, string.pack("<I4", pick(WORDS)))
  end,
  function(bytes, known) -- One name in place of another, which moves all that follows.
    local old, new = pick(known), pick(known)
    return bytes:sub(1, math.max(old[1] - 9, 0))
      .. string.pack("<s8", bytes:sub(new[1], new[2]))
      .. bytes:sub(old[2] + 1)
  end,
  function(bytes, known)
    return overwrite(bytes, math.random(0, known[#known][2] + 32), string.char(math.random(0, 255)))
  end,
  function(bytes, known) -- A key or tensor goes missing.
    return overwrite(bytes, pick(known)[1] - 1, "x")
  end,
  function(bytes)
    return overwrite(bytes, math.random(0, #bytes), string.char(math.random(0, 255)):rep(math.random(64)))
  end,
  function(bytes)
    return math.random(4) == 1 and bytes:sub(1, math.random(0, #bytes)) or bytes
  end,
}

local function mutant()
  local bytes = pick(SAMPLES)
  for _ = 1, math.random(2) do
    bytes = pick(MUTATIONS)(bytes, names(bytes))
  end
  return bytes
end

mutants.run(mutant, function(bytes)
  local options = { gguf_file = "m.gguf", precision = pick({ false, false, "float32", "int8", "int4" }) or nil }
  return lt.load({ ["m.gguf"] = lt.from_bytes(bytes, { #bytes }, "uint8") }, options)
end)
