--- Finding the assistant's turns in a rendered conversation. A template says where they are only if it has
--- `{% generation %}` blocks, so for the others they are found by rendering parts and variants of the conversation.

local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

-- A content that neither begins nor ends as a real one does.
local STAND_IN = "\1\2"

local function common_start(a, b)
  local length = 0
  while length < #a and a:byte(length + 1) == b:byte(length + 1) do
    length = length + 1
  end
  return length
end

local function common_end(a, b)
  return common_start(a:reverse(), b:reverse())
end

--- The range of `text` that changes when message `index` is another.
local function changed_range(render, messages, index, text, other_message)
  local others = tables.slice(messages, 1)
  others[index] = other_message
  local other = render(others)
  local before = common_start(text, other)
  return before + 1, #text - common_end(text:sub(before + 1), other:sub(before + 1))
end

--- The message with another name in its first tool call, or nil if it calls none.
local function with_other_call(message)
  local calls = json.is_array(message.tool_calls) and tables.slice(message.tool_calls, 1) or {}
  local call = type(calls[1]) == "table" and calls[1]
  if not call then return nil end
  local function renamed(object)
    return json.ordered(tables.merge(object, { name = STAND_IN }), json.keys(object))
  end
  calls[1] = call["function"] and tables.merge(call, { ["function"] = renamed(call["function"]) }) or renamed(call)
  return tables.merge(message, { tool_calls = calls })
end

local function first_special_end(tokenizer, text)
  local nearest, last = math.huge, nil
  for _, token in ipairs(tokenizer.special_tokens) do
    local start = text:find(token, 1, true)
    if start and start < nearest then
      nearest, last = start, start + #token - 1
    end
  end
  return last
end

--- Many templates write the past otherwise than the present, say without reasoning or with the tools moved. There a
--- turn is found by what it says. A call is what `text` shares with `through` around the tool's name, and a reply is its
--- content and what closes it, up to the first special token.
local function rewritten_turn(tokenizer, render, messages, index, texts)
  local text, through, calling = texts.whole, texts.through, with_other_call(messages[index])
  if calling and changed_range(render, messages, index, text, calling) > #text then calling = nil end -- Not written.
  local other = calling or { role = "assistant", content = STAND_IN }
  local first, last = changed_range(render, messages, index, text, other)
  local own_first, own_last = changed_range(render, tables.slice(messages, 1, index), index, through, other)
  if calling then
    local opening = through:sub(common_start(texts.prompt or "", through) + 1, own_first - 1)
    local after = common_start(through:sub(own_first), text:sub(first))
    return first - common_end(opening, text:sub(1, first - 1)), first + after - 1
  end
  local closing = through:sub(own_last + 1)
  local following = text:sub(last + 1, last + #closing)
  return first, last + (first_special_end(tokenizer, following) or common_start(closing, following))
end

--- A turn begins where the prompt for it ends, and ends where the conversation would if it were the last.
local function turn_range(tokenizer, render, messages, index, text)
  local prompt = index > 1 and render(tables.slice(messages, 1, index - 1), true)
  local through = index == #messages and text or render(tables.slice(messages, 1, index))
  local first = prompt and text:sub(1, #prompt) == prompt and #prompt + 1
  local last = text:sub(1, #through) == through and #through
  if first and last then return { first = first, last = last } end
  local from, to =
    rewritten_turn(tokenizer, render, messages, index, { whole = text, through = through, prompt = prompt })
  return { first = first or from, last = last or to }
end

--- In OpenAI's format for fine-tuning, an assistant's turn with the weight 0 is only context.
local function is_learnt(message, index)
  local weight = message.weight
  if weight == nil or weight == json.null or weight == 1 then return true end
  if weight == 0 then return false end
  errors.raise("tensorizer: the weight of message %d must be 0 or 1, not %s", index, errors.describe(weight))
end

local function without_overlap(ranges, turn)
  local kept = {}
  for _, range in ipairs(ranges) do
    if range.last < turn.first or range.first > turn.last then kept[#kept + 1] = range end
  end
  return kept
end

--- The conversation's text, and the ranges of it that are to be learnt.
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param options lt.ChatTemplateOptions
---@return string, lt.ByteRange[]
return function(tokenizer, messages, options)
  local function render(list, prompted)
    return (conversation.render(tokenizer, list, tables.merge(options, { add_generation_prompt = prompted })))
  end
  local text, ranges = conversation.render(tokenizer, messages, options)
  local marked = ranges[1] ~= nil
  for index, message in ipairs(messages) do
    if message.role == "assistant" and is_learnt(message, index) ~= marked then
      local turn = turn_range(tokenizer, render, messages, index, text)
      ranges = marked and without_overlap(ranges, turn) or tables.extend(ranges, { turn })
    end
  end
  return text, ranges
end
