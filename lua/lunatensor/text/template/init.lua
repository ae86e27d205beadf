--- Chat templates: the part of Jinja that they use, set up as transformers sets it up.
---
--- A template comes from a stranger. It is parsed to a tree and interpreted over a copy of its variables, so it can
--- reach nothing of Lua's, and `budget` bounds what it may use.

local Budget = require("lunatensor.text.template.budget")
local check = require("lunatensor.util.check")
local interpreter = require("lunatensor.text.template.interpreter")
local lexer = require("lunatensor.text.template.lexer")
local parser = require("lunatensor.text.template.parser")
local values = require("lunatensor.text.template.values")

local template = {}

---@class lt.Template
---@field source string
---@field marks_generation boolean whether it has a `{% generation %}` block
---@field package body table[]
local Template = { __name = "chat template" }
Template.__index = Template

---@param source string
---@return lt.Template
function template.compile(source)
  check.argument("chat template", "the source", source, check.string)
  local body, marks_generation = parser.parse(lexer.tokenize(source))
  return setmetatable({ source = source, body = body, marks_generation = marks_generation }, Template)
end

---@class lt.ByteRange
---@field first integer
---@field last integer

---@param variables? table<string, any> strings, numbers, booleans, `json.null` and tables of them
---@return string text
---@return lt.ByteRange[] generated where in the text each `{% generation %}` block stands
function Template:render(variables)
  check.self("render", self, Template)
  variables = check.argument("render", "the variables", variables, check.default(check.table, {}))
  return interpreter.render(Budget.new(), self.body, values.import_variables(variables))
end

function Template:__tostring()
  return ("chat template (%d bytes)"):format(#self.source)
end

return template
