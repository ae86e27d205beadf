--- A position in a list of tokens, for the parser.

local Budget = require("lunatensor.text.template.budget")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")

local MAX_DEPTH = 100

---@class lt.TemplateCursor
---@field token lt.TemplateToken the next one to read
---@field package tokens lt.TemplateToken[]
---@field package position integer
---@field package depth integer
local Cursor = {}
Cursor.__index = Cursor

---@param tokens lt.TemplateToken[]
---@return lt.TemplateCursor
function Cursor.new(tokens)
  local cursor = { tokens = tokens, token = tokens[1], position = 1, depth = 0 }
  return setmetatable(cursor, Cursor)
end

function Cursor:fail(format, ...)
  Budget.fail_at(self.token.line, format, ...)
end

---@param wanted string
function Cursor:unexpected(wanted)
  self:fail("expected %s, not %s", wanted, self.token.kind == "end" and "the end" or errors.describe(self.token.value))
end

--- Moves on, and returns the value of the token that it leaves.
---@return any
function Cursor:take()
  local value = self.token.value
  self.position = math.min(self.position + 1, #self.tokens)
  self.token = self.tokens[self.position]
  jobs.pause()
  return value
end

--- The next token, or one further `ahead`, if it is a name or a symbol.
---@param ahead? integer
---@return string?
function Cursor:word(ahead)
  local token = self.tokens[self.position + (ahead or 0)]
  return token and (token.kind == "name" or token.kind == "symbol") and token.value or nil
end

--- Takes the next token if it is that name or symbol.
---@param word string
---@return string?
function Cursor:accept(word)
  return self:word() == word and self:take() or nil
end

---@param word string
function Cursor:expect(word)
  if not self:accept(word) then self:unexpected("'" .. word .. "'") end
end

---@return string
function Cursor:name()
  if self.token.kind ~= "name" then self:unexpected("a name") end
  return self:take()
end

--- Calls `read_item` for each of the items, separated by commas, that stand before `closer`.
---@param closer string
---@param read_item fun()
function Cursor:items(closer, read_item)
  while not self:accept(closer) do
    read_item()
    if not self:accept(",") then return self:expect(closer) end
  end
end

--- Returns `read(self, ...)`, one level deeper.
---@param read function
---@param ... any
---@return any
function Cursor:descend(read, ...)
  if self.depth == MAX_DEPTH then self:fail("it nests more than %d deep", MAX_DEPTH) end
  self.depth = self.depth + 1
  local node = read(self, ...)
  self.depth = self.depth - 1
  return node
end

return Cursor
