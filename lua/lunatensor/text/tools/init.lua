--- Tools: their definitions, how a conversation shows them to a model, and the grammar and the reading of its calls.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local formats = require("lunatensor.text.tools.formats")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local schemas = require("lunatensor.text.grammar.schema")
local tables = require("lunatensor.util.tables")

local tools = {}

local EXACT = { ordered = true, keep_null = true }
local NO_PARAMETERS = { type = "object", properties = {} }

---@class lt.Tool
---@field name string
---@field description? string
---@field parameters table the schema of its arguments

---@class lt.ToolCall
---@field id string what the message with its result gives as `tool_call_id`
---@field name string the tool's
---@field arguments table valid under the tool's `parameters`

local function present(value)
  return value ~= json.null and value or nil
end

--- Reads tools as transformers and OpenAI write them, with or without the `{ type = "function" }` around each.
---@param caller string
---@param given table[]|string a list, or its JSON
---@return lt.Tool[]
function tools.read(caller, given)
  if type(given) == "string" then given = json.decode(given, caller .. ": the tools", EXACT) end
  local taken = {}
  return jobs.map(check.argument(caller, "the tools", given, check.list_of(check.table)), function(entry)
    check.argument(caller, "a tool's type", entry.type or "function", check.one_of({ "function" }))
    local tool = check.argument(caller, "a tool's function", entry["function"] or entry, check.table)
    local name = check.argument(caller, "a tool's name", tool.name, check.string)
    if taken[name] then errors.raise("%s: two tools are named %s", caller, errors.describe(name)) end
    taken[name] = true
    local about = "the tool " .. errors.describe(name)
    local description, parameters = present(tool.description), present(tool.parameters) or NO_PARAMETERS
    check.argument(caller, "the description of " .. about, description or "", check.string)
    check.argument(caller, "the parameters of " .. about, parameters, check.table)
    return { name = name, description = description, parameters = schemas.ordered(parameters, caller .. ": " .. about) }
  end)
end

--- The format in which calls are asked for and read. A template that shows tools in a format of its own keeps it, and
--- then there is none, unless the caller `insists` on calls that can be read.
---@param tokenizer lt.Tokenizer
---@param insists boolean
---@return lt.ToolFormat?
function tools.format(tokenizer, insists)
  local traits = formats.traits(tokenizer)
  return traits.format or (insists or not traits.shows_tools) and formats.PLAIN or nil
end

--- What to give the chat template, so that the model sees the tools.
---@param caller string
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param given table[]|string the tools
---@param insists boolean as for `tools.format`
---@return table[] messages
---@return (table[]|string)? tools
function tools.show(caller, tokenizer, messages, given, insists)
  if tools.format(tokenizer, insists) ~= formats.PLAIN then return messages, given end
  local rewrite = require("lunatensor.text.tools.plain")
  return rewrite(messages, tools.read(caller, given), formats.traits(tokenizer).shows_system), nil
end

--- The expression for one call of any of the tools.
---@param caller string
---@param matcher lt.Matcher
---@param format lt.ToolFormat
---@param list lt.Tool[]
---@return lt.Language
function tools.call_expression(caller, matcher, format, list)
  local alternatives = jobs.map(list, function(tool)
    local label = ("%s: the schema of the tool %s"):format(caller, errors.describe(tool.name))
    local arguments = schemas.compile(matcher, json.encode(tool.parameters), label, true)
    if arguments == 0 then errors.raise("%s allows no object", label) end
    return matcher:sequence({ ('{"name": %s, "%s": '):format(json.encode(tool.name), format.arguments), arguments, "}" })
  end)
  local tag = matcher:choice({ format.tag or "", "" })
  return matcher:sequence({ tag, format.opening, matcher:choice(alternatives), format.closing })
end

--- The calls in a text that the grammar of calls has matched. Each is one line of JSON.
---@param format lt.ToolFormat
---@param text string
---@param id_prefix string
---@return lt.ToolCall[]
function tools.read_calls(format, text, id_prefix)
  local calls = {}
  for line in text:gmatch("{[^\n]*") do
    local call = json.decode(line, "the tool call", EXACT)
    calls[#calls + 1] = { id = id_prefix .. #calls + 1, name = call.name, arguments = call[format.arguments] }
  end
  return calls
end

--- Calls as chat templates take them in a message.
---@param calls lt.ToolCall[]
---@return table[]
function tools.for_message(calls)
  return tables.map(calls, function(call)
    local arguments = json.decode(json.encode(call.arguments), "the tool call", EXACT)
    return { id = call.id, type = "function", ["function"] = { name = call.name, arguments = arguments } }
  end)
end

return tools
