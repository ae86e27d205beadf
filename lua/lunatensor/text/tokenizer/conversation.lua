--- Turning a list of messages into text, through the tokenizer's chat template.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local folder = require("lunatensor.text.tokenizer.folder")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local conversation = {}

conversation.MESSAGES = check.list_of(check.kind("a table with a role", function(message)
  return type(message) == "table" and type(message.role) == "string"
end))

--- The chat templates by name. One that the user has set takes the place of all that the files had.
---@param tokenizer lt.Tokenizer
---@return table<string, string>
function conversation.sources(tokenizer)
  local loaded = tokenizer.folder.templates
  return tokenizer.chat_template == loaded.default and loaded or { default = tokenizer.chat_template }
end

--- The template for a conversation. As in transformers, one with tools takes "tool_use", if there is one.
---@param tokenizer lt.Tokenizer
---@param tools? any
---@return lt.Template
function conversation.template(tokenizer, tools)
  local sources = conversation.sources(tokenizer)
  local name = tools ~= nil and sources.tool_use and "tool_use" or "default"
  if sources[name] == nil then
    errors.raise(
      "%s has no chat template: it may be a base model. Set tokenizer.chat_template to give it one",
      tokenizer.name
    )
  end
  tokenizer.compiled_templates = tokenizer.compiled_templates or {}
  local compiled = assert(tokenizer.compiled_templates)
  if not compiled[name] or compiled[name].source ~= sources[name] then
    compiled[name] = require("lunatensor.text.template").compile(sources[name])
  end
  return compiled[name]
end

-- Marks the end of the last message while it is rendered, and keeps a template from trimming it.
local END_OF_FINAL = "<the final message goes on>"

--- The text up to the end of the last message's content.
local function render_unfinished(template, variables)
  local messages = variables.messages
  local last = messages[#messages]
  if variables.add_generation_prompt or type(last and last.content) ~= "string" then
    errors.raise("continue_final_message needs a last message whose content is a text, and no generation prompt")
  end
  messages[#messages] = tables.merge(last, { content = last.content .. END_OF_FINAL })
  return template:render(variables):match("^(.*)" .. END_OF_FINAL)
    or errors.raise("continue_final_message: the chat template leaves out the last message")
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
  variables = tables.merge(tokenizer.folder.extra_tokens, variables, options.variables)
  local template = conversation.template(tokenizer, options.tools)
  if options.continue_final_message then return render_unfinished(template, variables), {} end
  return template:render(variables)
end

local function literal(text)
  return (text:gsub("[][^$()%%.*+?-]", "%%%0"))
end

-- Qwen's `<think>` and `<tool_call>` steer the model, and yet are added tokens that are not flagged as special. Added
-- tokens in such brackets count as control tokens. The model writes them itself, and a system prompt may explain them.
local CONTROL_FORMS = { "<[^<>]+>", "%[[^][]+%]" }
local MAY_WRITE_CONTROL_TOKENS = { assistant = true, system = true, developer = true }

local function mark_special_tokens(text, tokenizer, mark)
  for _, token in ipairs(tokenizer.special_tokens) do
    if text:find(token, 1, true) then text = text:gsub(literal(token), mark .. "%0") end
  end
  return text
end

local function mark_control_tokens(text, tokenizer, mark)
  for _, form in ipairs(CONTROL_FORMS) do
    text = text:gsub(form, function(candidate)
      local token = tokenizer.parts.added[candidate]
      return token and not token.special and mark .. candidate or nil
    end)
  end
  return text
end

-- A copy of the value with `change` applied to its strings; the value itself if none changes.
local function map_strings(value, change)
  if type(value) == "string" then return change(value) end
  local copy
  for key, item in pairs(type(value) == "table" and value or {}) do
    local changed = map_strings(item, change)
    if type(item) ~= "number" and not rawequal(changed, item) then
      copy = copy
        or (json.has_order(value) and json.ordered(tables.merge(value), json.keys(value)) or tables.merge(value))
      copy[key] = changed
    end
  end
  return copy or value
end

-- The messages with `mark` before each token that must stay text; nil if there is none.
local function mark_messages(tokenizer, messages, mark)
  local any = false
  local marked = tables.map(messages, function(message)
    local copy = map_strings(message, function(text)
      if not MAY_WRITE_CONTROL_TOKENS[message.role] then text = mark_control_tokens(text, tokenizer, mark) end
      return mark_special_tokens(text, tokenizer, mark)
    end)
    any = any or not rawequal(copy, message)
    return copy
  end)
  return any and marked or nil
end

-- A string that the text lacks, and that neither `tojson` nor a change of case alters.
local function unused_mark(text)
  local used, number = {}, 1
  for digits in text:gmatch("%(#([0-9]+)#%)") do
    used[digits] = true
  end
  while used[("%d"):format(number)] do
    number = number + 1
  end
  return ("(#%d#)"):format(number)
end

--- Finds the special and control tokens that a message held and the template did not write. Returns a string as long
--- as `text`, the rendered messages, whose bytes are 1 where one starts; nil if there is none.
--- A template may act on such a token, as Qwen3's does on a user's turn that begins with `<tool_response>`. Then the
--- second result is the text that it gives when it doesn't see the token there, and the flags are for that text.
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param options lt.ChatTemplateOptions
---@param text string
---@return string? flags
---@return string? text
function conversation.typed_special_tokens(tokenizer, messages, options, text)
  local mark = unused_mark(text)
  local marked_messages = mark_messages(tokenizer, messages, mark)
  if not marked_messages then return nil end
  local marked, pieces, flags = conversation.render(tokenizer, marked_messages, options) .. mark, {}, {}
  for piece in marked:gmatch("(.-)" .. literal(mark)) do
    flags[#pieces + 1] = piece == "" and "" or (pieces[1] and "\1" or "\0") .. ("\0"):rep(#piece - 1)
    pieces[#pieces + 1] = piece
  end
  local plain = table.concat(pieces)
  return table.concat(flags), plain ~= text and plain or nil
end

return conversation
