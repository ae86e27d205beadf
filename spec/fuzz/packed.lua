-- Mutates a packed model's file at random. Each mutant must be refused with one of the library's own messages, or else
-- give a model that runs, whatever its bytes do to the kernels' assumptions.
-- Usage: lua5.4 spec/fuzz/packed.lua SECONDS SEED
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local mutants = require("spec.support.mutants")

local pick = mutants.pick

local FOLDER = "spec/fixtures/packed-v1/"
local SAMPLE, CONFIG = files.read(FOLDER .. "model.safetensors"), files.read(FOLDER .. "config.json")
local REPLACEMENTS = {
  { "%d+", { "0", "1", "2", "16", "31", "32", "33", "288", "320", "544", "-1", "0.5", "9007199254740992" } },
  { "int[48][%l_]*", { "int8", "int4", "int4_uneven", "int4_affine", "float32", "bfloat16_dot", "int3" } },
  { "false", { "true", "null", "0" } },
  { "%b[]", { "[]", "[32]", "[32,32]", "[64,32]", "[1,1,1]", "{}" } },
}

local function mutant()
  local header, after = string.unpack("<s8", SAMPLE)
  local data, replacement, roll = SAMPLE:sub(after), pick(REPLACEMENTS), math.random(8)
  if roll == 1 then return SAMPLE:sub(1, math.random(0, #SAMPLE)) end
  if roll <= 4 then
    local at, count = math.random(0, #data - 2048), math.random(2048)
    data = data:sub(1, at)
      .. string.char(pick({ 0, 127, 255, math.random(255) })):rep(count)
      .. data:sub(at + count + 1)
  else -- The layouts are in the metadata, which comes first.
    local metadata, rest = header:match('^(.-"},)(.*)$')
    header = mutants.replace_one(metadata, replacement[1], replacement[2]) .. rest
  end
  return string.pack("<s8", header) .. data
end

mutants.run(mutant, function(bytes)
  local contents = { ["config.json"] = CONFIG, ["model.safetensors"] = lt.from_bytes(bytes, { #bytes }, "uint8") }
  return lt.load(contents, { precision = pick({ false, false, "float32", "int8" }) or nil })
end)
