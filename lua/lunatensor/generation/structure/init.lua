--- The structure of a reply: thinking, then text that a grammar may hold, or tool calls. All of it is one grammar, so
--- the matcher's care for the token budget also ends thinking in time, and starts no call that could not be finished.

local characters = require("lunatensor.text.grammar.characters")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local grammars = require("lunatensor.text.grammar")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local structure = {}

local THINK, END_THINK = "<think>", "</think>"

-- Those that are special tokens of a model count as text in its replies.
local MARKERS = { THINK, END_THINK, "<tool_call>", "</tool_call>", "<|python_tag|>" }

-- A template opens or closes the thinking within so many tokens of the prompt's end.
local PROMPT_END = 4

---@class lt.Structure
---@field apart boolean whether thinking and calls are left out of the text
---@field thinking? "open"|"optional" whether the prompt has begun the thinking, or the reply may
---@field content? "schema"|"regex"|"grammar" the option that holds the text
---@field format? lt.ToolFormat
---@field grammar? lt.Grammar its `parts` may have `content` and `calls`
---@field markers table<integer, string>

local function thinking_of(tokenizer, prompt)
  local added = tokenizer.parts.added
  if not (prompt.conversation and added[THINK] and added[END_THINK]) or prompt.runs_on then return nil end
  local last = tokenizer:decode(tables.slice(prompt.ids, math.max(#prompt.ids - PROMPT_END + 1, 1)))
  if last:find(END_THINK .. "%s*$") then return nil end
  return last:find(THINK .. "%s*$") and "open" or "optional"
end

local function special_markers(tokenizer)
  local markers = {}
  for _, marker in ipairs(MARKERS) do
    local token = tokenizer.parts.added[marker]
    if token and token.special then markers[token.id] = marker end
  end
  return markers
end

local function any_text(matcher)
  return matcher:repeated(matcher:characters(characters.ALL), 0)
end

local function text_without(matcher, marker)
  local any = any_text(matcher)
  return matcher:except(any, matcher:sequence({ any, marker, any }))
end

-- Text in which no call starts.
local function free_text(matcher, format)
  if format.marker then return text_without(matcher, format.marker) end
  local text = format.tag and text_without(matcher, format.tag) or any_text(matcher)
  return matcher:except(text, matcher:sequence({ "{", any_text(matcher) }))
end

local function with_calls(matcher, wanted, parts)
  local format, tools = wanted.format, require("lunatensor.text.tools")
  if wanted.choice == "none" then return parts.content or free_text(matcher, format) end
  local call = tools.call_expression(wanted.caller, matcher, format, wanted.tools)
  local more = wanted.parallel
    and format.separator
    and matcher:repeated(matcher:sequence({ format.separator, call }), 0)
  parts.calls = matcher:sequence({ call, more or "" })
  if wanted.choice ~= "auto" then return parts.calls end
  local text = parts.content or free_text(matcher, format)
  local before_calls = format.marker and not parts.content and text or ""
  return matcher:choice({ text, matcher:sequence({ before_calls, parts.calls }) })
end

local function after_thinking(matcher, thinking, body, parts)
  local thought = matcher:sequence({ text_without(matcher, END_THINK), END_THINK .. "\n\n" })
  if thinking == "open" then return matcher:sequence({ thought, body }) end
  while not matcher:settle() do
    jobs.pause()
  end
  parts.owns_marker = parts.content and matcher:read(parts.content, THINK) ~= nil
  if parts.owns_marker then return body end -- The marker is then text like any other.
  return matcher:sequence({ matcher:choice({ matcher:sequence({ THINK, thought }), "" }), body })
end

local function compile(tokenizer, plan, wanted, content)
  local function build(matcher)
    local parts = { content = content and content.build(matcher) }
    local body = wanted.format and with_calls(matcher, wanted, parts) or parts.content
    return plan.thinking and after_thinking(matcher, plan.thinking, body, parts) or body, parts
  end
  local key = { plan.thinking or "", content and content.key or "" }
  if wanted.format then
    table.insert(key, 1, json.encode({ wanted.format.name, wanted.choice, wanted.parallel, wanted.tools }))
  end
  local label = content and content.label or wanted.caller .. ": the format of tool calls"
  local source =
    { key = table.concat(key, "\n"), label = label, build = build, spelled = tables.sorted_keys(plan.markers) }
  return grammars.compile(tokenizer, source)
end

local function chosen_tool(caller, list, choice)
  local named = check.argument(caller, "the function of tool_choice", choice["function"] or choice, check.table)
  local name, names = check.argument(caller, "the name in tool_choice", named.name, check.string), {}
  for i, tool in ipairs(list) do
    if tool.name == name then return tool end
    names[i] = tool.name
  end
  errors.raise(
    "%s: tool_choice names %s, which is no tool%s",
    caller,
    errors.describe(name),
    check.suggest(name, names)
  )
end

local function wanted_calls(format, given, chosen)
  local caller, choice = chosen.caller, chosen.tool_choice or "auto"
  local wanted = { caller = caller, format = format, choice = choice, parallel = chosen.parallel_tool_calls ~= false }
  wanted.tools = require("lunatensor.text.tools").read(caller, given)
  if type(choice) == "table" then
    wanted.tools, wanted.choice, wanted.parallel = { chosen_tool(caller, wanted.tools, choice) }, "required", false
  end
  if wanted.choice == "required" and not wanted.tools[1] then
    errors.raise("%s: tool_choice asks for a call, and there are no tools", caller)
  end
  return wanted.tools[1] and wanted or { caller = caller }
end

--- Whether the options ask for tool calls that can be read, whatever the template's own format.
---@param chosen lt.Generation
---@return boolean
function structure.insists(chosen)
  return chosen.tool_choice ~= nil or chosen.parallel_tool_calls ~= nil
end

--- How many tokens at the end of the budget are not the grammar's.
---@param chosen lt.Generation
---@return integer
function structure.reserved(chosen)
  return chosen.forced_eos_token_id and 1 or 0
end

local function hold_to_grammar(plan, tokenizer, given_tools, format, chosen)
  local wanted = format and wanted_calls(format, given_tools, chosen) or { caller = chosen.caller }
  if not (wanted.format or plan.content) then return end
  if wanted.format or plan.thinking then plan.markers = special_markers(tokenizer) end
  local content = plan.content and grammars.source(chosen.caller, plan.content, chosen[plan.content])
  local grammar = compile(tokenizer, plan, wanted, content)
  plan.grammar, plan.format = grammar, wanted.format
  if grammar.parts.owns_marker then plan.thinking = nil end
end

local function expect_room(tokenizer, grammar, prompt, chosen)
  local cursor, room =
    grammars.cursor(tokenizer, grammar, not prompt.runs_on), prompt.budget - structure.reserved(chosen)
  if cursor.may_end or (room > 0 and cursor:mask(room):find("[^%z]")) then return end
  local needed = cursor:tokens_needed()
    or errors.raise("%s: this model's tokens cannot spell the shortest valid reply", chosen.caller)
  local message = "%s: the shortest valid reply takes %d tokens, and there is room for %d: raise max_new_tokens"
  errors.raise(message, chosen.caller, math.max(needed, room + 1), math.max(room, 0))
end

local function make_plan(model, prompt, chosen)
  local content = chosen.schema and "schema" or chosen.regex and "regex" or chosen.grammar and "grammar" or nil
  local given_tools, insists = prompt.conversation and prompt.conversation.tools, structure.insists(chosen)
  if insists and not given_tools and (chosen.tool_choice or "auto") ~= "auto" and chosen.tool_choice ~= "none" then
    errors.raise("%s: tool_choice asks for a call, and there are no tools", chosen.caller)
  end
  if not (content or prompt.conversation) or chosen.choices then return nil end
  local tokenizer = expect.tokenizer(chosen.caller, model)
  local format = given_tools and require("lunatensor.text.tools").format(tokenizer, insists)
  local plan = { content = content, thinking = thinking_of(tokenizer, prompt) }
  plan.markers = plan.thinking and special_markers(tokenizer) or {}
  plan.apart = content ~= nil or insists or chosen.separate_thinking or (format and format.name == "plain") or false
  if plan.apart then
    hold_to_grammar(plan, tokenizer, given_tools, format, chosen)
  elseif format and not chosen.stop_strings[1] then
    -- Tools that are merely handed to the template may have any schema, and the caller reads the calls from the text.
    local ok, problem = pcall(hold_to_grammar, plan, tokenizer, given_tools, format, chosen)
    if not ok and not errors.cause(problem):find("^" .. chosen.caller .. ": ") then error(problem, 0) end
  end
  if plan.grammar then expect_room(tokenizer, plan.grammar, prompt, chosen) end
  return (plan.grammar or plan.thinking) and plan or nil
end

--- The structure of the replies to a prompt, or nil if they are plain text. The prompt keeps it.
---@param model lt.Model
---@param prompt lt.Prompt
---@param chosen lt.Generation
---@return lt.Structure?
function structure.of(model, prompt, chosen)
  if prompt.structure == nil then prompt.structure = make_plan(model, prompt, chosen) or false end
  return prompt.structure or nil
end

--- A reply as a chat's history keeps it.
---@param prompt lt.Prompt
---@param reply lt.Reply
---@return lt.Message
function structure.message(prompt, reply)
  local message = { role = "assistant", content = reply.text }
  if not (prompt.structure and prompt.structure.apart) then return message end
  message.reasoning_content = reply.thinking
  message.tool_calls = reply.tool_calls and require("lunatensor.text.tools").for_message(reply.tool_calls)
  return message
end

structure.THINK, structure.END_THINK = THINK, END_THINK

return structure
