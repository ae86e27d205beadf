--- Tools for a model whose template has none: the conversation is rewritten with only the roles that any template has.

local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local SPACED = { spaces = true }

local function as_text(value)
  return type(value) == "string" and value or json.encode(value, SPACED)
end

local SCALARS = { string = true, integer = true, number = true, boolean = true }

-- Such as "count (integer, from 1, up to 9: how many)". Nil for an argument that words would not do justice to.
local function in_words(name, schema)
  if type(schema) ~= "table" then return nil end
  local choices = json.is_array(schema.enum) and table.concat(tables.map(schema.enum, as_text), " or ")
  local facts = { choices or SCALARS[schema.type] and schema.type or nil }
  if not facts[1] then return nil end
  facts[#facts + 1] = schema.format and as_text(schema.format)
  facts[#facts + 1] = schema.minimum and "from " .. as_text(schema.minimum)
  facts[#facts + 1] = schema.maximum and "up to " .. as_text(schema.maximum)
  return ("%s (%s%s)"):format(
    name,
    table.concat(facts, ", "),
    schema.description and ": " .. as_text(schema.description) or ""
  )
end

-- Small models recite a schema that they are shown, so simple arguments are told in words.
local function arguments_of(tool)
  local properties, told = tool.parameters.properties, {}
  for i, name in ipairs(json.is_object(properties) and json.keys(properties) or { false }) do
    told[i] = name and in_words(name, properties[name])
    if not told[i] then return "JSON with the schema " .. as_text(tool.parameters) end
  end
  return told[1] and table.concat(told, ", ") or "no arguments"
end

local function description(tools)
  local lines = { "You can use these tools:" }
  for _, tool in ipairs(tools) do
    local purpose = tool.description and tool.description .. " " or ""
    lines[#lines + 1] = ("- %s: %sIt takes %s."):format(tool.name, purpose, arguments_of(tool))
  end
  lines[#lines + 1] =
    'To use one, reply with only {"name": its name, "arguments": an object}. Otherwise reply in words.'
  return table.concat(lines, "\n")
end

local function with_calls_written(message, names)
  local lines = { message.content ~= "" and message.content ~= json.null and message.content or nil }
  for _, call in ipairs(message.tool_calls) do
    local called = call["function"] or call
    names[call.id or true] = called.name
    lines[#lines + 1] = ('{"name": %s, "arguments": %s}'):format(
      json.encode(called.name),
      as_text(called.arguments or {})
    )
  end
  return { role = message.role, content = table.concat(lines, "\n") }
end

--- The messages, with the tools described after the system message, and calls and results as ordinary turns.
---@param messages table[]
---@param tools lt.Tool[]
---@param shows_system boolean whether the template takes a system message
---@return table[]
return function(messages, tools, shows_system)
  local rewritten, names = {}, {}
  for i, message in ipairs(messages) do
    if message.role == "tool" then
      local name = message.name or names[message.tool_call_id or true]
      local content = ("The tool%s gave: %s"):format(name and " " .. name or "", as_text(message.content))
      if i > 1 and messages[i - 1].role == "tool" then content = table.remove(rewritten).content .. "\n" .. content end
      rewritten[#rewritten + 1] = { role = "user", content = content }
    else
      rewritten[#rewritten + 1] = tables.is_list(message.tool_calls) and with_calls_written(message, names) or message
    end
  end
  local first = rewritten[1]
  if not tools[1] then return rewritten end
  if first and first.role == "system" then
    rewritten[1] = tables.merge(first, { content = as_text(first.content) .. "\n\n" .. description(tools) })
  elseif first and first.role == "user" and not shows_system then
    rewritten[1] = tables.merge(first, { content = description(tools) .. "\n\n" .. as_text(first.content) })
  else
    table.insert(rewritten, 1, { role = "system", content = description(tools) })
  end
  return rewritten
end
