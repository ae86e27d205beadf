--- How models write tool calls, and which way a chat template has.

local conversation = require("lunatensor.text.tokenizer.conversation")
local jobs = require("lunatensor.util.jobs")

--- A call is `opening`, a JSON object with the tool's name and its arguments, and `closing`.
---@class lt.ToolFormat
---@field name string
---@field arguments string the key of the arguments
---@field opening string
---@field closing string
---@field marker? string a call may follow text, and starts with this. Without it a reply is text or else one call
---@field tag? string a special token that may come first
---@field separator? string between several calls

local formats = {}

--- Qwen's, which comes from Hermes.
formats.TAGGED = {
  name = "tagged",
  arguments = "arguments",
  opening = "<tool_call>\n",
  closing = "\n</tool_call>",
  marker = "<tool_call>",
  separator = "\n",
}

formats.LLAMA = { name = "llama", arguments = "parameters", opening = "", closing = "", tag = "<|python_tag|>" }

--- For any model: plain.lua explains it in the prompt.
formats.PLAIN = { name = "plain", arguments = "arguments", opening = "", closing = "" }

local PROBE = { name = "probe_tool", description = "A probe." }
PROBE.parameters = { type = "object", properties = { x = { type = "integer", description = "A number." } } }
local CALL = { id = "probe0001", type = "function", ["function"] = { name = PROBE.name, arguments = { x = 1 } } }
local QUESTION = { role = "user", content = "?" }

local SIGNS = {
  ['<tool_call>{"name":"probe_tool","arguments":{"x":1}}</tool_call>'] = formats.TAGGED,
  ['<|end_header_id|>{"name":"probe_tool","parameters":{"x":1}}<|'] = formats.LLAMA,
}

-- The text without its white space, or nil if the template refuses the conversation.
local function rendered(tokenizer, messages)
  local tools = { { type = "function", ["function"] = PROBE } }
  local ok, text = pcall(conversation.render, tokenizer, messages, { tools = tools })
  jobs.pause() -- Raises again if the error was a job's cancelling.
  return ok and text:gsub("%s", "") or nil
end

---@class lt.TemplateTraits
---@field shows_tools boolean
---@field shows_system boolean
---@field format? lt.ToolFormat how it writes calls, if that is a way we know

--- What the chat template does with tools. It is found by rendering a call, since names of models and of templates say
--- little.
---@param tokenizer lt.Tokenizer
---@return lt.TemplateTraits
function formats.traits(tokenizer)
  local template = conversation.template(tokenizer, true) --[[@as { traits: lt.TemplateTraits? }]]
  if template.traits then return template.traits end
  local asked, briefed =
    rendered(tokenizer, { QUESTION }), rendered(tokenizer, { { role = "system", content = "probe_system" }, QUESTION })
  local traits = { shows_tools = ((asked or "") .. (briefed or "")):find(PROBE.name, 1, true) ~= nil }
  traits.shows_system = (briefed or ""):find("probe_system", 1, true) ~= nil
  local result = { role = "tool", tool_call_id = CALL.id, name = PROBE.name, content = "!" }
  local called = rendered(tokenizer, { QUESTION, { role = "assistant", content = "", tool_calls = { CALL } }, result })
  for sign, format in pairs(traits.shows_tools and called and SIGNS or {}) do
    if called and called:find(sign, 1, true) then traits.format = format end
  end
  template.traits = traits
  return traits
end

return formats
