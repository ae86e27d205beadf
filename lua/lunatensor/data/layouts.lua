--- The layouts in which training data is published, turned into the rows that `targets` reads. A layout is known by
--- the names of its fields. A field that says what to learn is honoured or refused, and never passed over.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local layouts = {}

local OBJECTS = check.list_of(check.kind("a table with fields", json.is_object))
local OPTIONAL_TEXT = check.default(check.string, "")
local SHAREGPT_ROLES = { human = "user", gpt = "assistant", observation = "tool" }
for _, role in ipairs({ "system", "user", "assistant", "tool" }) do
  SHAREGPT_ROLES[role] = role
end

local function field(row, name, kind)
  return check.argument("trainer", "its " .. name, row[name], kind)
end

--- The row with the fields of `own` in place of its text and target.
local function replaced(row, own)
  local copy = tables.merge(row)
  copy.text, copy.target = nil, nil
  return tables.merge(copy, own)
end

--- OpenAI allows a list of parts in place of a string.
local function joined_parts(parts)
  return table.concat(tables.map(parts, function(part)
    if type(part) == "table" and type(part.text) == "string" then return part.text end
    local kind = errors.describe(type(part) == "table" and part.type or part)
    return errors.raise("a message has a part that is not text, but %s", kind)
  end))
end

local function from_sharegpt(message)
  local role = SHAREGPT_ROLES[message.from]
  if not role then
    local known = table.concat(tables.sorted_keys(SHAREGPT_ROLES), ", ")
    errors.raise("a message is from %s, which is none of %s", errors.describe(message.from), known)
  end
  return { role = role, content = field(message, "value", check.string), weight = message.weight }
end

local function messages_of(row, name)
  return tables.map(field(row, name, OBJECTS), function(message)
    if message.role == nil and message.from ~= nil then return from_sharegpt(message) end
    local own = json.ordered(tables.merge(message), json.keys(message))
    if json.is_array(own.content) then own.content = joined_parts(own.content) end
    -- Tables with columns write a null for each turn that calls no tool, which some templates would take for a call.
    if own.tool_calls == json.null then own.tool_calls = nil end
    return own
  end)
end

local function from_messages(row, name)
  local messages = messages_of(row, name)
  if type(row.system) == "string" and row.system ~= "" and messages[1] and messages[1].role ~= "system" then
    table.insert(messages, 1, { role = "system", content = row.system })
  end
  local own = tables.merge(row, { messages = messages })
  if own.tools == "" then own.tools = nil end
  return own
end

--- The assistant's turns within a prompt are context, and only the completion is learnt.
local function from_completion(row)
  if row.label == false then
    errors.raise("its completion is labelled false, so it should not be learnt: filter it out")
  end
  if type(row.prompt) ~= "table" then
    local text = field(row, row.prompt == nil and row.text and "text" or "prompt", check.string)
    return replaced(row, { text = text, target = field(row, "completion", check.string) })
  end
  local context = tables.map(messages_of(row, "prompt"), function(message)
    if message.role == "assistant" then message.weight = 0 end
    return message
  end)
  return replaced(row, { messages = tables.extend(context, messages_of(row, "completion")) })
end

--- A chat model learns it as a turn, as it will be asked. Any other gets the request as its text.
local function from_alpaca(row, task)
  local request, input = field(row, "instruction", check.string), field(row, "input", OPTIONAL_TEXT)
  local output, tokenizer = field(row, "output", check.string), task.tensorizer.tokenizer
  local history, messages = field(row, "history", check.default(check.list_of(check.list_of(check.string)), {})), {}
  request = input == "" and request or request .. "\n\n" .. input
  if task.head == "causal_lm" and tokenizer and tokenizer.chat_template then
    for _, turn in ipairs(tables.extend(history, { { request, output } })) do
      tables.extend(messages, { { role = "user", content = turn[1] }, { role = "assistant", content = turn[2] } })
    end
    return from_messages(replaced(row, { messages = messages }), "messages")
  end
  if history[1] or field(row, "system", OPTIONAL_TEXT) ~= "" then
    errors.raise("its system or history needs a model with a chat template")
  end
  return replaced(row, { text = task.head == "causal_lm" and request .. "\n\n" or request, target = output })
end

--- Some data sets have each example written out whole as `text`, beside its parts.
local function is_written_out(row)
  local function holds(part)
    return type(part) == "string" and row.text:find(part, 1, true) ~= nil
  end
  return type(row.text) == "string" and holds(row.prompt or row.instruction) and holds(row.completion or row.output)
end

local function for_generator(row, task)
  if row.input_ids ~= nil then return row end
  if row.messages ~= nil then return from_messages(row, "messages") end
  if row.target ~= nil or task.head == "causal_lm" and is_written_out(row) then return row end
  if row.completion ~= nil then return from_completion(row) end
  if row.instruction ~= nil and row.output ~= nil then return from_alpaca(row, task) end
  if row.conversations ~= nil and row.text == nil then return from_messages(row, "conversations") end
  return row
end

--- The position of the byte that follows so many characters.
local function byte_after(passage, characters)
  local position = 1
  for _ = 1, math.min(characters, #passage) do
    position = passage:match("^.[\128-\191]*()", position) or position
  end
  return position
end

--- The first answer, and its place: SQuAD counts characters from 0, and `answer_start` bytes from 1.
local function squad_answer(answers, passage)
  local first = answers[1] or answers
  local text, start = first.text, first.answer_start
  if type(text) == "table" then
    text, start = text[1], type(start) == "table" and start[1] or nil
  elseif text == nil and next(answers) ~= nil then
    errors.raise("its answers must have the field 'text'")
  end
  if text == nil or start == nil then return text or "" end
  return text, byte_after(passage, check.argument("trainer", "its answer_start", start, check.count))
end

local function for_answers(row)
  if row.start_positions then return row end
  local own = tables.merge({ text = row.question, pair = row.context, answer = row.answers }, row)
  if type(own.answer) == "table" then
    own.answer, own.answer_start = squad_answer(own.answer, field(own, "pair", check.string))
  end
  return own
end

--- SQuAD's own files nest questions in paragraphs, and those in articles.
local function from_article(article)
  local rows = {}
  for _, paragraph in ipairs(field(article, "paragraphs", OBJECTS)) do
    for _, question in ipairs(field(paragraph, "qas", OBJECTS)) do
      rows[#rows + 1] = for_answers(tables.merge(question, { context = paragraph.context }))
    end
  end
  return rows
end

--- Only the role "assistant" is learnt, so a row that calls it something else would teach nothing.
local function check_roles(messages)
  local has_assistant, unknown = false, nil
  for _, message in ipairs(messages) do
    local role = tostring(message.role)
    if role ~= "assistant" and role:lower():find("^%W*assistant%W*$") then
      errors.raise("a message has the role %s, but only 'assistant' is learnt", errors.describe(role))
    end
    has_assistant, unknown = has_assistant or role == "assistant", SHAREGPT_ROLES[role] ~= role and role or unknown
  end
  if unknown and not has_assistant then
    errors.raise("it has the role %s, and no 'assistant', whose turns are what is learnt", errors.describe(unknown))
  end
end

--- Refuses what a language model's own loss would pass over.
local function check_honoured(row, head)
  if row.input_ids ~= nil then return end
  if row.chosen ~= nil and row.rejected ~= nil then
    errors.raise("it has 'chosen' and 'rejected', which need a loss of your own, and the option 'text_fields'")
  end
  if head == "masked_lm" and (type(row.target) == "string" or row.completion ~= nil) then
    errors.raise("a masked language model cannot learn its %s", row.completion == nil and "target" or "completion")
  end
  if head == "causal_lm" and row.messages and (row.target ~= nil or row.completion ~= nil and not row.prompt) then
    errors.raise("a row of messages cannot have a target or a completion: make that the assistant's last message")
  end
  if head == "causal_lm" and row.messages then check_roles(row.messages) end
  if head ~= "seq2seq_lm" and not row.words and tables.is_list(row.labels) and check.to_integer(row.labels[1]) then
    errors.raise("its labels are ids, which need input_ids beside them")
  end
end

--- The rows that a row stands for: itself, unless it is in one of the layouts that this head can learn from.
---@param row table
---@param task lt.LearningTask
---@return table[]
function layouts.rows(row, task)
  local head = task.head
  if head == "question_answering" then return row.paragraphs and from_article(row) or { for_answers(row) } end
  if head == "token_classification" and row.tokens and not (row.words or row.input_ids) then
    return { replaced(row, { words = row.tokens, labels = row.labels or row.ner_tags or row.tags }) }
  end
  -- A loss of the user's own may read `target` as a number.
  if task.takes_all and row.target ~= nil and type(row.target) ~= "string" and head == "causal_lm" then
    return { replaced(row, { text = row.text }) }
  end
  if head == "causal_lm" or head == "seq2seq_lm" then row = for_generator(row, task) end
  if head:find("_lm$") and not task.takes_all then check_honoured(row, head) end
  return { row }
end

return layouts
