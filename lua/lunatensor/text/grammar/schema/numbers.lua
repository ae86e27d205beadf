--- Numbers within bounds, as sets of decimal texts.

local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local numbers = {}

local NOTHING, EMPTY = 0, 1

-- Unbounded digits would let a model fill its budget with them. So many fit a 64-bit integer, and name any double.
local MOST_DIGITS = 18

-- Decimals of this many digits stay apart when they are read as doubles.
local DISTINCT_DIGITS = 15

-- Each remainder is a state of the matcher.
local LARGEST_DIVISOR = 100000

-- The digits of a magnitude before and after the point, with no needless zero but the one of "0.5".
local function decimal(number)
  local whole, fraction, exponent = json.encode(number):match("^-?(%d+)%.?(%d*)e?(.*)")
  local digits, point = whole .. fraction, #whole + (tonumber(exponent) or 0)
  digits = ("0"):rep(1 - point) .. digits .. ("0"):rep(point - #digits)
  point = math.max(point, 1)
  return digits:sub(1, point), (digits:sub(point + 1):gsub("0+$", ""))
end

--- A finite number without an exponent, and without a point if it is whole.
---@param number number
---@return string
function numbers.text(number)
  local whole, fraction = decimal(number)
  return (number < 0 and "-" or "") .. whole .. (fraction ~= "" and "." .. fraction or "")
end

local function digit_from(matcher, least)
  return least <= 9 and matcher:characters({ 48 + least, 57 }) or NOTHING
end

local function digits(matcher, least, most)
  return matcher:repeated(digit_from(matcher, 0), least, most)
end

-- The unsigned decimals that are more than the bound's magnitude, or equal to it if `or_equal`.
local function above(matcher, bound, or_equal)
  local whole, fraction = decimal(bound)
  local anything = matcher:repeated(matcher:characters({ 46, 46, 48, 57 }), 0)
  local function compare(text, rest, padded)
    for i = #text, 1, -1 do
      local higher = digit_from(matcher, text:byte(i) - 47)
      local greater = matcher:sequence({ higher, padded and digits(matcher, #text - i) or EMPTY, anything })
      rest = matcher:choice({ matcher:sequence({ text:sub(i, i), rest }), greater })
    end
    return rest
  end
  local beyond = or_equal and anything or matcher:sequence({ anything, digit_from(matcher, 1), anything })
  local from_point = matcher:sequence({ ".", compare(fraction, beyond) })
  if or_equal and fraction == "" then from_point = matcher:repeated(from_point, 0, 1) end
  local longer = matcher:sequence({ digits(matcher, #whole + 1), anything })
  return matcher:choice({ longer, compare(whole, from_point, true) })
end

local function gcd(a, b)
  return b == 0 and a or gcd(b, a % b)
end

local function with_decimals(matcher, whole, least, most)
  local fraction = most > 0 and matcher:sequence({ ".", digits(matcher, math.max(least, 1), most) }) or NOTHING
  return matcher:sequence({ whole, matcher:repeated(fraction, math.min(least, 1), 1) })
end

-- A multiple of 0.25 with two decimals has digits that make a multiple of 25; with one, of 5.
local function multiples(compiler, part, whole, most_decimals)
  local matcher, before, after = compiler.matcher, decimal(part.multipleOf)
  local divisor, forms = tonumber(before .. after), {}
  if divisor > LARGEST_DIVISOR or #after > DISTINCT_DIGITS then
    compiler.document:fail(part, "'multipleOf' cannot be enforced with digits that make over %d", LARGEST_DIVISOR)
  end
  for decimals = 0, math.min(#after, most_decimals) do
    local scaled = divisor / gcd(divisor, 10 ^ (#after - decimals))
    forms[#forms + 1] = matcher:both(with_decimals(matcher, whole, decimals, decimals), matcher:multiple(scaled))
  end
  return matcher:choice(forms)
end

---@class lt.Bound
---@field value number
---@field open? boolean the value itself is left out

local function tightest(parts, keyword, exclusive_keyword, upper)
  local bound
  for _, part in ipairs(parts) do
    for _, name in ipairs({ keyword, exclusive_keyword }) do
      local value, open = part[name], name == exclusive_keyword
      if
        value
        and (not bound or (value == bound.value and open) or (value ~= bound.value and value < bound.value == upper))
      then
        bound = { value = value, open = open }
      end
    end
  end
  return bound
end

-- Next to an open bound, a longer fraction could be read as the bound itself.
local function most_decimals(bounds)
  local most = MOST_DIGITS
  for _, bound in pairs(bounds) do
    local whole, fraction = decimal(bound.value)
    local significant = bound.value % 1 == bound.value and #fraction:match("^0*") or -#whole
    if bound.open and bound.value ~= 0 then most = math.min(most, math.max(DISTINCT_DIGITS + significant, 0)) end
  end
  for _, bound in pairs(bounds) do
    most = math.max(most, #select(2, decimal(bound.value)))
  end
  return most
end

-- The unsigned decimals between two bounds, whose signs are ignored.
local function magnitudes(compiler, parts, low, high, decimals)
  local matcher = compiler.matcher
  local most = math.max(MOST_DIGITS, #decimal(low.value) + 1)
  if high then most = math.min(most, #decimal(high.value)) end
  local whole = matcher:choice({ "0", matcher:sequence({ digit_from(matcher, 1), digits(matcher, 0, most - 1) }) })
  local texts = with_decimals(matcher, whole, 0, decimals)
  if low.value ~= 0 or low.open then texts = matcher:both(texts, above(matcher, low.value, not low.open)) end
  if high then texts = matcher:except(texts, above(matcher, high.value, high.open)) end
  for _, part in ipairs(parts) do
    if part.multipleOf then texts = matcher:both(texts, multiples(compiler, part, whole, decimals)) end
  end
  return texts
end

--- Whether a keyword narrows the numbers.
---@param parts table[]
---@return boolean
function numbers.are_narrowed(parts)
  for _, part in ipairs(parts) do
    if part.minimum or part.maximum or part.exclusiveMinimum or part.exclusiveMaximum or part.multipleOf then
      return true
    end
  end
  return false
end

--- The numbers that the parts allow. Only unbounded ones may have an exponent.
---@param compiler lt.SchemaCompiler
---@param parts table[]
---@param fractions boolean
---@return lt.Language
function numbers.lower(compiler, parts, fractions)
  local matcher = compiler.matcher
  local low, high =
    tightest(parts, "minimum", "exclusiveMinimum", false), tightest(parts, "maximum", "exclusiveMaximum", true)
  local decimals, signs = fractions and most_decimals({ low, high }) or 0, {}
  if not high or high.value >= 0 then
    signs[1] = magnitudes(compiler, parts, low and low.value >= 0 and low or { value = 0 }, high, decimals)
  end
  if not low or low.value < 0 then
    local nearest = high and high.value < 0 and high or { value = 0, open = high ~= nil and high.value == 0 }
    tables.extend(signs, { matcher:sequence({ "-", magnitudes(compiler, parts, nearest, low, decimals) }) })
  end
  local texts = matcher:choice(signs)
  if not fractions or numbers.are_narrowed(parts) then return texts end
  local exponent = { matcher:choice({ "e", "E" }), matcher:choice({ "+", "-", EMPTY }), digits(matcher, 1, 2) }
  return matcher:sequence({ texts, matcher:repeated(matcher:sequence(exponent), 0, 1) })
end

return numbers
