--- Lua 5.4's `utf8`, for LuaJIT. Like it, this refuses surrogates, overlong forms and codes beyond U+10FFFF.

local utf8 = { charpattern = "[%z\1-\127\194-\244][\128-\191]*" }

local byte, char, floor = string.byte, string.char, math.floor

local LEAST_CODE = { 0x80, 0x800, 0x10000 } -- by the number of continuation bytes

--- The code at a position and the position after it, or nil.
local function decode(text, position)
  local code = byte(text, position)
  if code < 0x80 then return code, position + 1 end
  local more = code >= 0xf0 and 3 or code >= 0xe0 and 2 or 1
  if code < 0xc0 or code >= 0xf8 then return nil end
  code = code % 2 ^ (6 - more)
  for i = position + 1, position + more do
    local continuation = byte(text, i) or 0
    if continuation < 0x80 or continuation >= 0xc0 then return nil end
    code = code * 64 + continuation - 0x80
  end
  if code < LEAST_CODE[more] or code > 0x10ffff or (code >= 0xd800 and code < 0xe000) then return nil end
  return code, position + more + 1
end

local function absolute(text, position)
  return position < 0 and #text + position + 1 or position
end

local function continuation(code, shift)
  return 0x80 + floor(code / 2 ^ shift) % 64
end

function utf8.char(code, ...)
  if ... then return utf8.char(code) .. utf8.char(...) end
  if code < 0x80 then return char(code) end
  if code < 0x800 then return char(0xc0 + floor(code / 2 ^ 6), continuation(code, 0)) end
  if code < 0x10000 then return char(0xe0 + floor(code / 2 ^ 12), continuation(code, 6), continuation(code, 0)) end
  return char(0xf0 + floor(code / 2 ^ 18), continuation(code, 12), continuation(code, 6), continuation(code, 0))
end

function utf8.len(text, first, last)
  local position, count = absolute(text, first or 1), 0
  last = absolute(text, last or -1)
  while position <= last do
    local code, after = decode(text, position)
    if not code then return nil, position end
    position, count = after, count + 1
  end
  return count
end

function utf8.codepoint(text, first, last)
  first = absolute(text, first or 1)
  last = absolute(text, last or first)
  if first > last then return end
  local code, after = decode(text, first)
  return code or error("invalid UTF-8 code", 2), utf8.codepoint(text, after, last)
end

function utf8.codes(text)
  local after = 1
  return function()
    if after > #text then return nil end
    local position, code, next_position = after, decode(text, after)
    after = next_position or error("invalid UTF-8 code", 2)
    return position, code
  end
end

return utf8
