--- The texts of a plot. They are the user's, and may be tokens with line breaks or broken UTF-8.

local compat = require("lunatensor.util.compat")

local labels = {}

local SHORT_FORMS = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
local CHARACTER = "[^\128-\191][\128-\191]*"

local function spelt_out(bytes)
  return SHORT_FORMS[bytes] or (bytes:gsub(".", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end))
end

local function shown(character)
  local is_control = character:find("^[%z\1-\31\127]") or character:find("^\194[\128-\159]")
  -- XML has no place for U+FFFE and U+FFFF either.
  local is_valid = compat.utf8.len(character) == 1 and not character:find("^\239\191[\190\191]")
  return (is_control or not is_valid) and spelt_out(character) or character
end

--- The text with each control character and invalid byte spelt out, so that it can neither break a file nor steer a
--- terminal.
---@param text string
---@return string
function labels.printable(text)
  return (text:gsub("^[\128-\191]+", spelt_out):gsub(CHARACTER, shown))
end

--- The characters of a printable text.
---@param text string
---@return string[]
function labels.characters(text)
  local characters = {}
  for character in text:gmatch(CHARACTER) do
    characters[#characters + 1] = character
  end
  return characters
end

--- A printable text, cut to that many characters.
---@param text string
---@param most integer
---@return string, integer length
function labels.shortened(text, most)
  local characters = labels.characters(text)
  if #characters <= most then return text, #characters end
  return table.concat(characters, "", 1, most - 1) .. "…", most
end

return labels
