--- Translates the regular expressions of tokenizer.json, which are Oniguruma's, into PCRE2's.

local errors = require("lunatensor.util.errors")
local newer = require("lunatensor.text.tokenizer.unicode_ranges")

local regex = {}

local function ranges(list)
  return (list:gsub("%s*([0-9a-f]+)%-([0-9a-f]+)", "\\x{%1}-\\x{%2}"))
end

local function with_newer(category)
  return "\\p{" .. category .. "}" .. ranges(newer[category])
end

-- PCRE2 before 10.40 lacks Unicode's boolean properties, so White_Space and Alphabetic are spelt out.
local SPACE = "9-d 20-20 85-85 a0-a0 1680-1680 2000-200a 2028-2029 202f-202f 205f-205f 3000-3000"
local NOT_SPACE = "0-8 e-1f 21-84 86-9f a1-167f 1681-1fff 200b-2027 202a-202e 2030-205e 2060-2fff 3001-10ffff"
local JOINERS_AND_ENCLOSED_LETTERS = "200c-200d 24b6-24e9 1f130-1f149 1f150-1f169 1f170-1f189"

local WORD = with_newer("L")
  .. with_newer("M")
  .. with_newer("Nd")
  .. "\\p{Nl}\\p{Pc}"
  .. ranges(JOINERS_AND_ENCLOSED_LETTERS)

-- Escapes that the two read differently, as the insides of a class.
local CLASSES = {
  ["\\s"] = ranges(SPACE),
  ["\\S"] = ranges(NOT_SPACE),
  ["\\w"] = WORD,
  ["\\h"] = "0-9a-fA-F",
  ["\\v"] = "\\x0b",
  ["\\p{L}"] = with_newer("L"),
  ["\\d"] = with_newer("Nd"),
  ["\\p{M}"] = with_newer("M"),
  ["\\p{N}"] = with_newer("N"),
}

local TOKENS =
  { "^\\[pP]%b{}", "^\\u[0-9a-fA-F][0-9a-fA-F][0-9a-fA-F][0-9a-fA-F]", "^\\x%b{}", "^\\.", "^%[:[a-z^]+:%]" }
local CLASS_TOKENS = { "^%[%^?", "^&&", "^." }
local OUTER_TOKENS = { "^%[%^?", "^{[0-9,]+}%+?", "^%(%?i?m", "^." }

local function first_match(source, position, patterns)
  for _, pattern in ipairs(patterns) do
    local token = source:match(pattern, position)
    if token then return token end
  end
end

-- Each gives nil for what PCRE2 cannot say.

local function inside_class(token, depth)
  if token == "[^" or token == "&&" or token == "\\W" then return nil end
  if token == "[" or (token == "]" and depth > 1) then return "" end
  return CLASSES[token] or token
end

local function outside_class(token)
  if token:find("^{.*}%+$") then return nil end
  if token == "\\W" then return "[^" .. WORD .. "]" end
  if CLASSES[token] then return "[" .. CLASSES[token] .. "]" end
  return (token:gsub("^{,", "{0,"):gsub("^(%(%?i?)m", "%1s"))
end

---@param source string
---@return string
function regex.translate(source)
  local parts, position, depth = {}, 1, 0
  while position <= #source do
    local token = first_match(source, position, TOKENS)
      or first_match(source, position, depth > 0 and CLASS_TOKENS or OUTER_TOKENS)
    local part
    if depth > 0 then
      part = inside_class(token, depth)
    else
      part = outside_class(token)
    end
    if not part then
      errors.raise("'%s' in the regular expression %s is not supported", token, errors.describe(source))
    end
    ---@cast part string
    parts[#parts + 1] = part:gsub("^\\u(.+)", "\\x{%1}")
    if token == "[" or token == "[^" then depth = depth + 1 end
    if token == "]" and depth > 0 then depth = depth - 1 end
    position = position + #token
  end
  return table.concat(parts)
end

return regex
