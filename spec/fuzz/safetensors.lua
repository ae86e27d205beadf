-- Mutates a safetensors file at random. Each mutant must be refused with a message that names it, or else load, read
-- the same from a mapping and from a string, and survive being saved.
-- Usage: lua5.4 spec/fuzz/safetensors.lua SECONDS SEED
local files = require("lunatensor.util.files")
local mutants = require("spec.support.mutants")
local safetensors = require("lunatensor.io.safetensors")
local scratch = require("spec.support.scratch")
local source = require("lunatensor.io.source")

local seconds, seed = tonumber(arg[1] or 10), math.tointeger(arg[2] or 1)
math.randomseed(seed)

local SAMPLE = files.read("spec/fixtures/sample.safetensors")
local NUMBERS = { "0", "1", "2", "3", "-1", "1e3", "0.5", "4294967296", "9007199254740992", "9223372036854775807" }
local VALUES = { "null", "[]", "{}", '""', "true", "[0,0]", "[1,1,1,1,1,1,1,1,1]", "[0,70368744177664,9]", "[[1]]" }
local DTYPES = { '"F32"', '"I32"', '"F16"', '"BF16"', '"I64"', '"F64"', '"U8"', '"BOOL"', '"F4"', '"\\u0000"' }

local pick, replace_one = mutants.pick, mutants.replace_one

local function splice(text, inserted)
  local at = math.random(0, #text)
  return text:sub(1, at) .. inserted .. text:sub(at + 1 + math.random(0, 2))
end

local HEADER_MUTATIONS = {
  function(text)
    return replace_one(text, "%d+", NUMBERS)
  end,
  function(text)
    return replace_one(text, "%b[]", VALUES)
  end,
  function(text)
    return replace_one(text, '{"[^{}]*}', VALUES)
  end,
  function(text)
    return replace_one(text, '"%u+%d*"', DTYPES)
  end,
  function(text)
    return text .. (" "):rep(math.random(7))
  end,
  function(text)
    return splice(text, string.char(math.random(0, 255)))
  end,
}

local function mutant()
  local text, after = string.unpack("<s8", SAMPLE)
  for _ = 1, math.random(3) do
    text = pick(HEADER_MUTATIONS)(text)
  end
  local bytes, roll = string.pack("<s8", text) .. SAMPLE:sub(after), math.random(10)
  if roll == 1 then return bytes:sub(1, math.random(0, #bytes)) end
  if roll == 2 then return string.pack("<i8", pick({ math.random(0), math.random(0, #bytes) })) .. bytes:sub(9) end
  return roll == 3 and splice(bytes, string.char(math.random(0, 255))) or bytes
end

-- The file that saving its tensors would give, or nil if it is refused.
local function rewrite(name)
  local tensors, pieces = {}, {}
  local ok, message = pcall(function()
    local reader = safetensors.open_in(source.open(name), "mutant")
    for _, key in ipairs(reader.names) do
      tensors[key] = reader:tensor(key)
    end
    reader:close()
  end)
  if not ok then return assert(message:find("/mutant", 1, true), message) and nil end
  safetensors.stream(tensors, nil, function(bytes)
    pieces[#pieces + 1] = bytes
  end)
  return table.concat(pieces)
end

local folder, finish, count, accepted = scratch.folder(), os.time() + seconds, 0, 0
while os.time() < finish do
  local bytes = mutant()
  files.remove(folder .. "/mutant")
  files.append(folder .. "/mutant", bytes)
  local ok, message = pcall(function()
    local saved = rewrite(folder)
    assert(saved == rewrite({ mutant = bytes }), "a mapping and a string differ")
    assert(not saved or saved == rewrite({ mutant = saved }), "saving changes it")
    accepted = accepted + (saved and 1 or 0)
  end)
  count = count + 1
  if not ok then error(("seed %d, mutant %d: %s\n%q"):format(seed, count, message, bytes)) end
end
print(("%d mutants, %d accepted"):format(count, accepted))
