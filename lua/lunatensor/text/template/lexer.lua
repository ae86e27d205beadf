--- A template's source to tokens, with white space trimmed as by Jinja's `trim_blocks` and `lstrip_blocks`.

local Budget = require("lunatensor.text.template.budget")
local compat = require("lunatensor.util.compat")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local strings = require("lunatensor.text.template.strings")

local lexer = {}

local MAX_SOURCE_BYTES = 1024 * 1024

---@class lt.TemplateToken
---@field kind "text"|"name"|"string"|"number"|"symbol"|"end" a tag's own brackets are symbols
---@field value any
---@field line integer

local CLOSERS = { ["{{"] = "}}", ["{%"] = "%}" }
local BRACE_DEPTH = { ["{"] = 1, ["}"] = -1 }
local SYMBOLS = { "^[=!<>]=", "^//", "^%*%*", "^[-+*/%%~<>=.,:|()%[%]{}]" }
local NUMBERS = { "^%d+%.%d+[eE][-+]?%d+", "^%d+[eE][-+]?%d+", "^%d+%.%d+", "^%d+" }
local ESCAPES = { a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v", ["\n"] = "" }
ESCAPES["\\"], ESCAPES["'"], ESCAPES['"'] = "\\", "'", '"'
local HEX_DIGITS = { x = 2, u = 4, U = 8 }

local Scanner = {}
Scanner.__index = Scanner

function Scanner:fail(format, ...)
  Budget.fail_at(self.line, format, ...)
end

function Scanner:move_to(position)
  self.line = self.line + select(2, self.source:sub(self.position, position - 1):gsub("\n", ""))
  self.position = position
end

function Scanner:emit(kind, value, length)
  self.tokens[#self.tokens + 1] = { kind = kind, value = value, line = self.line }
  self:move_to(self.position + length)
  jobs.pause()
end

function Scanner:match_any(patterns)
  for _, pattern in ipairs(patterns) do
    local found = self.source:match(pattern, self.position)
    if found then return found end
  end
end

--- What the escape with its backslash at `position` stands for, and the position after it.
function Scanner:escape(position)
  local letter, octal =
    self.source:sub(position + 1, position + 1), self.source:match("^[0-7][0-7]?[0-7]?", position + 1)
  if ESCAPES[letter] then return ESCAPES[letter], position + 2 end
  if octal then return compat.utf8.char(tonumber(octal, 8)), position + 1 + #octal end
  if letter == "N" then self:fail("the escape \\N is not supported") end
  if not HEX_DIGITS[letter] then return "\\", position + 1 end
  local digits = self.source:match("^" .. ("%x"):rep(HEX_DIGITS[letter]), position + 2)
  local code = digits and tonumber(digits, 16)
  if not code or code > 0x10FFFF or (code >= 0xD800 and code <= 0xDFFF) then self:fail("bad escape \\%s", letter) end
  return compat.utf8.char(code), position + 2 + #digits
end

function Scanner:string(quote)
  local parts, position = {}, self.position + 1
  while true do
    local stop = self.source:find("[\\" .. quote .. "]", position)
    if not stop then self:fail("a string is never closed") end
    parts[#parts + 1] = self.source:sub(position, stop - 1)
    if self.source:sub(stop, stop) == quote then
      return self:emit("string", table.concat(parts), stop + 1 - self.position)
    end
    parts[#parts + 1], position = self:escape(stop)
  end
end

function Scanner:number(numeral)
  -- `pairs.0.1` is two lookups.
  if self.tokens[#self.tokens].value == "." then numeral = numeral:match("^%d+") end
  if numeral:find("^%d+$") and #numeral > 15 then self:fail("the integer %s is too large", numeral:sub(1, 40)) end
  local number = tonumber(numeral) or self:fail("a number is too long")
  ---@cast number number
  self:emit("number", numeral:find("[.eE]") and json.float(number) or number, #numeral)
end

--- Reads one token inside a tag, and returns it if it is a symbol.
function Scanner:token()
  local name, quote = self:match_any({ "^[A-Za-z_][A-Za-z0-9_]*" }), self:match_any({ "^['\"]" })
  if name then return self:emit("name", name, #name) end
  if quote then return self:string(quote) end
  local numeral, symbol = self:match_any(NUMBERS), self:match_any(SYMBOLS)
  if numeral then return self:number(numeral) end
  if not symbol then self:fail("unexpected character '%s'", self:match_any({ "^.[\128-\191]?[\128-\191]?" })) end
  self:emit("symbol", symbol, #symbol)
  return symbol
end

function Scanner:trim_after(closer, sign)
  if sign == "-" then
    self:move_to(strings.skip(self.source, self.position))
  elseif sign == "" and closer ~= "}}" and self:match_any({ "^\n" }) then
    self:move_to(self.position + 1)
  end
end

function Scanner:tag(opener, opening_sign)
  local closer, line, braces = CLOSERS[opener], self.line, 0
  self:emit("symbol", opener, #opener + #opening_sign)
  while true do
    self:move_to(strings.skip(self.source, self.position))
    if self.position > #self.source then Budget.fail_at(line, "'%s' is never closed by '%s'", opener, closer) end
    local sign, found = self.source:match("^([-+]?)([%%}]})", self.position)
    if found == closer and braces <= 0 then
      self:emit("symbol", closer, #sign + #closer)
      return self:trim_after(closer, sign)
    end
    braces = braces + (BRACE_DEPTH[self:token()] or 0)
  end
end

function Scanner:comment(opening_sign)
  local first = self.position + 2 + #opening_sign
  local stop = self.source:find("#}", first, true)
  if not stop then self:fail("'{#' is never closed by '#}'") end
  self:move_to(stop + 2)
  self:trim_after("#}", stop > first and self.source:match("^[-+]", stop - 1) or "")
end

--- The text before a tag, without the white space that the tag removes.
function Scanner:trim_before(text, opener, sign)
  if sign == "+" or (sign == "" and opener == "{{") then return text end
  local last = strings.skip_back(text, #text)
  if sign == "-" then return text:sub(1, last) end
  local line_start = text:match("^.*\n()", last + 1)
  if line_start then return text:sub(1, line_start - 1) end
  local starts_line = self.position == 1 or self.source:sub(self.position - 1, self.position - 1) == "\n"
  return last == 0 and starts_line and "" or text
end

--- Reads the text up to the next tag, and that tag.
function Scanner:advance()
  local start, _, opener, sign = self.source:find("({[{%%#])([-+]?)", self.position)
  local text = self.source:sub(self.position, (start or 0) - 1)
  self:emit("text", start and self:trim_before(text, opener, sign) or text, #text)
  if opener == "{#" then
    self:comment(sign)
  elseif opener then
    self:tag(opener, sign)
  end
end

---@param source string
---@return lt.TemplateToken[]
function lexer.tokenize(source)
  if #source > MAX_SOURCE_BYTES then Budget.fail_at(1, "it is longer than %d bytes", MAX_SOURCE_BYTES) end
  source = source:gsub("\r\n?", "\n"):gsub("\n$", "")
  local scanner = setmetatable({ source = source, position = 1, line = 1, tokens = {} }, Scanner)
  while scanner.position <= #source do
    scanner:advance()
  end
  scanner:emit("end", nil, 0)
  return scanner.tokens
end

return lexer
