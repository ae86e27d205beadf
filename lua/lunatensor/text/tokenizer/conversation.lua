--- Turning a list of messages into text, through the tokenizer's chat template.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local folder = require("lunatensor.text.tokenizer.folder")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local conversation = {}

conversation.MESSAGES = check.list_of(check.kind("a table with a role", function(message)
  return type(message) == "table" and type(message.role) == "string"
end))

---@type table<lt.Tokenizer, lt.Template>
local compiled = setmetatable({}, { __mode = "k" })

---@param tokenizer lt.Tokenizer
---@return lt.Template
function conversation.template(tokenizer)
  if tokenizer.chat_template == nil then
    errors.raise(
      "%s has no chat template: it may be a base model. Set tokenizer.chat_template to give it one",
      tokenizer.name
    )
  end
  if not compiled[tokenizer] or compiled[tokenizer].source ~= tokenizer.chat_template then
    compiled[tokenizer] = require("lunatensor.text.template").compile(tokenizer.chat_template)
  end
  return compiled[tokenizer]
end

--- The text, and where its `{% generation %}` blocks are.
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param options lt.ChatTemplateOptions
---@return string
---@return lt.ByteRange[]
function conversation.render(tokenizer, messages, options)
  local variables = { messages = json.array(tables.slice(messages, 1)), documents = json.null }
  variables.add_generation_prompt = options.add_generation_prompt or false
  variables.tools = options.tools or json.null
  if type(options.tools) == "string" then
    variables.tools = json.decode(variables.tools, "the tools", { ordered = true, keep_null = true })
  end
  for _, role in ipairs(folder.ROLES) do
    variables[role .. "_token"] = tokenizer[role .. "_token"]
  end
  return conversation.template(tokenizer):render(tables.merge(variables, options.variables))
end

local function literal(text)
  return (text:gsub("[][^$()%%.*+?-]", "%%%0"))
end

-- A copy of the value with `mark` before each special token in its strings; the value itself if it has none.
local function mark_special_tokens(value, tokens, mark)
  if type(value) == "string" then
    for _, token in ipairs(tokens) do
      if value:find(token, 1, true) then value = value:gsub(literal(token), mark .. "%0") end
    end
    return value
  end
  local copy
  for key, item in pairs(type(value) == "table" and value or {}) do
    local marked = mark_special_tokens(item, tokens, mark)
    if not rawequal(marked, item) then
      copy = copy
        or (json.has_order(value) and json.ordered(tables.merge(value), json.keys(value)) or tables.merge(value))
      copy[key] = marked
    end
  end
  return copy or value
end

--- A string as long as `text`, the rendered messages, whose bytes are 1 where a special token starts that a
--- message held and the template did not write. Nil if there is none.
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param options lt.ChatTemplateOptions
---@param text string
---@return string?
function conversation.typed_special_tokens(tokenizer, messages, options, text)
  local code = 0xf0000 -- private use
  while text:find(compat.utf8.char(code), 1, true) do
    code = code + 1
  end
  local mark = compat.utf8.char(code)
  local marked_messages = mark_special_tokens(messages, tokenizer.special_tokens, mark)
  if marked_messages == messages then return nil end
  local marked = conversation.render(tokenizer, marked_messages, options)
  if marked:gsub(mark, "") ~= text then
    errors.raise("a message holds a special token that the chat template acts on, so it cannot be kept as plain text")
  end
  local flags, position = {}, 1
  for start, after in marked:gmatch("()" .. mark .. "()") do
    flags[#flags + 1] = start > position and (#flags > 0 and "\1" or "\0") .. ("\0"):rep(start - position - 1) or ""
    position = after
  end
  return table.concat(flags) .. (position <= #marked and "\1" .. ("\0"):rep(#marked - position) or "")
end

return conversation
