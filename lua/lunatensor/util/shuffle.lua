--- Seeded shuffles. They leave `math.random` alone, and give the same order on every platform.

local jobs = require("lunatensor.util.jobs")

local shuffle = {}

-- L'Ecuyer's pair of multiplicative generators. Every product stays below 2^53, so floats would do as well.
local MODULUS_A, MULTIPLIER_A = 2147483563, 40014
local MODULUS_B, MULTIPLIER_B = 2147483399, 40692
local DIGIT = 4194304

--- Multiplying the states by each other keeps neighbouring seeds from giving related streams.
local function absorb(a, b, seed)
  for _ = 1, 6 do
    local digit = seed % DIGIT
    seed = math.floor((seed - digit) / DIGIT)
    a = (a + digit) * (b % DIGIT + 1) % (MODULUS_A - 1) + 1
    b = (b * MULTIPLIER_B + a) % (MODULUS_B - 1) + 1
  end
  return a, b
end

--- A function that draws an integer from 1 to `n`, for `n` up to 2^31 - 86.
---@param ... integer the seed, and whatever else tells this stream from others, such as an epoch
---@return fun(n: integer): integer
function shuffle.generator(...)
  local a, b = 1234567891, 987654321
  for i = 1, select("#", ...) do
    a, b = absorb(a, b, (select(i, ...)))
  end
  return function(n)
    local span = MODULUS_A - 1
    local drawn
    repeat
      a, b = a * MULTIPLIER_A % MODULUS_A, b * MULTIPLIER_B % MODULUS_B
      drawn = (a - b) % span
    until drawn < span - span % n
    return drawn % n + 1
  end
end

--- The numbers 1 to `count` in a random order.
---@param count integer
---@param ... integer as for `generator`
---@return integer[]
function shuffle.permutation(count, ...)
  local draw, order = shuffle.generator(...), {}
  for i = 1, count do
    local other = draw(i)
    order[i] = order[other]
    order[other] = i
    if i % 1024 == 0 then jobs.pause() end
  end
  return order
end

return shuffle
