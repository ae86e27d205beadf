--- Turning what a user gives into the ids to continue, and finding how many more may follow.

local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local options = require("lunatensor.generation.options")
local structure = require("lunatensor.generation.structure")

---@class lt.Prompt
---@field row integer its place in the caller's list
---@field place integer its reply's among all of the call's, which chooses its random numbers
---@field ids integer[] what the decoder has before the new tokens
---@field source? lt.EncoderInput
---@field budget integer the most new tokens
---@field runs_on boolean whether the reply continues the prompt's text, and is not a text of its own
---@field text? string the prompt, if it is a text that the reply continues
---@field conversation? { tools?: table[]|string } if a chat template wrote it
---@field structure? lt.Structure|false once it is known

local prompts = {}

local UNCUT = { truncation = false }

local function start_id(caller, model, name)
  local id = model.generation_config[name] or model.config[name]
  return id or errors.raise("%s: the decoder has no token to start from: the model has no %s", caller, name)
end

local function budget(model, length, chosen)
  local limit = expect.positions(model)
  if length >= limit then
    errors.raise(
      "%s: the prompt has %d tokens, which leaves none of the model's %d positions",
      chosen.caller,
      length,
      limit
    )
  end
  if chosen.max_length and not chosen.max_new_tokens and length >= chosen.max_length then
    local message = "%s: the prompt has %d tokens, and max_length is %d: give max_new_tokens"
    errors.raise(message, chosen.caller, length, chosen.max_length)
  end
  local wanted = chosen.max_new_tokens or chosen.max_length and chosen.max_length - length
  return math.min(wanted or math.max(options.DEFAULT_NEW_TOKENS, chosen.min_new_tokens or 0), limit - length)
end

--- The ids that ask for the next turn of a conversation. Special tokens that were typed into messages stay text.
---@param tokenizer lt.Tokenizer
---@param messages table[]
---@param extras { tools?: table, variables?: table }
---@param chosen? lt.Generation
---@return integer[]
function prompts.request(tokenizer, messages, extras, chosen)
  local continues = chosen and chosen.continue_final_message or nil
  local how = { add_generation_prompt = not continues, continue_final_message = continues, split_special_tokens = true }
  how.variables = extras.variables
  if extras.tools ~= nil then
    local caller, insists = chosen and chosen.caller or "prefill", chosen ~= nil and structure.insists(chosen)
    messages, how.tools = require("lunatensor.text.tools").show(caller, tokenizer, messages, extras.tools, insists)
  end
  return tokenizer:apply_chat_template(messages, how) --[[@as integer[] ]]
end

--- A prompt whose reply is a text of its own.
---@param model lt.Model
---@param ids integer[]
---@param chosen lt.Generation
---@return lt.Prompt
function prompts.of_ids(model, ids, chosen)
  local prompt = { row = 1, place = 1, ids = ids, runs_on = false }
  if models.is_encoder_decoder(model) then
    if #ids == 0 then errors.raise("%s: the prompt has no tokens", chosen.caller) end
    prompt.source = { inputs = { input_ids = memory.tensor({ ids }, "int64") }, length = #ids }
    prompt.ids = { start_id(chosen.caller, model, "decoder_start_token_id") }
  elseif #ids == 0 then
    prompt.ids = { start_id(chosen.caller, model, "bos_token_id") }
  end
  prompt.budget = budget(model, #prompt.ids, chosen)
  return prompt
end

---@param model lt.Model
---@param given lt.Row
---@param chosen lt.Generation
---@return lt.Prompt
function prompts.of_row(model, given, chosen)
  if type(given) == "table" and given.role then
    errors.raise("%s: a conversation goes in a table such as { messages = ... }", chosen.caller)
  end
  if type(given) == "table" and given.messages and not given.input_ids then
    local ids = prompts.request(expect.tokenizer(chosen.caller, model), given.messages, given, chosen)
    local prompt = prompts.of_ids(model, ids, chosen)
    prompt.runs_on = chosen.continue_final_message and not prompt.source
    prompt.conversation = { tools = given.tools }
    return prompt
  end
  if chosen.continue_final_message then
    errors.raise("%s: option 'continue_final_message' needs a prompt of messages", chosen.caller)
  end
  local prompt = prompts.of_ids(model, model.tensorizer:numberize(given, UNCUT).input_ids, chosen)
  if not prompt.source then
    prompt.runs_on, prompt.text = true, type(given) == "string" and given or given.text
  end
  return prompt
end

return prompts
