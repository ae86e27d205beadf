--- The tokens that an embedder reads for each row: with its prompt, and through the chat template if it wants messages.

local batches = require("lunatensor.tasks.batches")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local embed_inputs = {}

local function cased(text, checkpoint)
  return checkpoint.lowers and core.lowercase(text) or text
end

--- A prompt is the system message.
local function templated(tokenizer, chat, prompt, text)
  local function message(role, content)
    return { role = role, content = chat.structured and { { type = "text", text = content } } or content }
  end
  local messages = prompt ~= "" and { message("system", prompt) } or {}
  messages[#messages + 1] = message("user", text)
  local options = { add_generation_prompt = chat.add_generation_prompt, variables = chat.variables }
  return tokenizer:apply_chat_template(messages, options)
end

--- The tokens that the template writes after any text: those with which two unlike texts both end.
local function closing_tokens(tokenizer, chat, prompt)
  local one, other, count = templated(tokenizer, chat, prompt, "0"), templated(tokenizer, chat, prompt, "1 2 3 4"), 0
  while count < #one and one[#one - count] == other[#other - count] do
    count = count + 1
  end
  return count < math.min(#one, #other) and tables.slice(one, #one - count + 1) or {}
end

local function prepared(model, row, prompt, checkpoint)
  jobs.pause()
  local text = type(row) == "string" and row or row.text
  if type(text) ~= "string" or (type(row) == "table" and row.input_ids) then
    return prompt == "" and row or errors.raise("embed: a prompt can only go before a text")
  end
  if checkpoint.chat then
    if type(row) == "table" and row.pair then
      errors.raise("embed: this checkpoint reads messages, and takes no pair")
    end
    local tokenizer = expect.tokenizer("embed", model)
    return { input_ids = templated(tokenizer, checkpoint.chat, cased(prompt, checkpoint), cased(text, checkpoint)) }
  end
  text = cased(prompt .. text, checkpoint)
  return type(row) == "string" and text or tables.merge(row, { text = text })
end

--- A pooling at the last token needs the template's own ending, so a row that was cut gets it back.
local function restore_closing(model, rows, prompt, chat)
  local closing
  for _, row in ipairs(chat.restore_suffix and rows or {}) do
    closing = closing or row.truncated > 0 and closing_tokens(model.tensorizer.tokenizer, chat, prompt)
    for back = 0, row.truncated > 0 and math.min(#closing, #row.input_ids) - 1 or -1 do
      row.input_ids[#row.input_ids - back] = closing[#closing - back]
    end
  end
end

--- How many tokens a prompt takes at the start of a row, without the special one that would end it.
local function prompt_length(model, prompt, checkpoint, settings)
  local tokenizer = expect.tokenizer("embed", model)
  local ids = model.tensorizer:numberize(cased(prompt, checkpoint), settings).input_ids
  local is_special = ids[1] and tokenizer:decode({ ids[#ids] }, { skip_special_tokens = true }) == ""
  return #ids - (is_special and 1 or 0)
end

--- The numberized rows, and how many tokens at the start of each the pooling leaves out.
---@param model lt.Model
---@param checkpoint lt.Embedder
---@param given lt.Row[]
---@param prompt string
---@param max_length? integer
---@return lt.NumberizedRow[], integer
function embed_inputs.numberize(model, checkpoint, given, prompt, max_length)
  local settings = tables.merge(checkpoint.tensorizer)
  settings.max_length = max_length or settings.max_length and math.min(settings.max_length, expect.positions(model))
  local rows = tables.map(given, function(row)
    return prepared(model, row, prompt, checkpoint)
  end)
  rows = batches.numberize("embed", model, rows, settings)
  if checkpoint.chat then restore_closing(model, rows, prompt, checkpoint.chat) end
  if prompt == "" or checkpoint.chat or not checkpoint.skips_prompt then return rows, 0 end
  local skipped = prompt_length(model, prompt, checkpoint, settings)
  for i, row in ipairs(rows) do
    if #row.input_ids <= skipped then errors.raise("embed: item %d has no tokens after the prompt", i) end
  end
  return rows, skipped
end

return embed_inputs
