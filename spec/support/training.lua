--- Small models and rows to train, and what spec/oracle/training.py got from PyTorch.

local Order = require("lunatensor.data.order")
local batching = require("lunatensor.data.batching")
local checkpoints = require("spec.support.checkpoints")
local json = require("lunatensor.util.json")
local learner = require("lunatensor.train.learner")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")

local training = { FIXTURES = "spec/fixtures/training/" }

training.HEADS = { bert = "sequence_classification", gpt2 = "causal_lm", llama = "causal_lm" }

--- The oracle's checkpoint, with every dropout at that rate, and the case that it comes from.
---@param variant string
---@param dropout? number 0 by default
---@param options? table for `lt.load`
function training.checkpoint(variant, dropout, options)
  local case = checkpoints.case(variant, training.HEADS[variant])
  for name, value in pairs(case.config) do
    if type(value) == "number" and name:find("drop") then case.config[name] = dropout or 0 end
  end
  return lt.load(checkpoints.write(case), options), case
end

local function runs()
  return lt.safetensors.load(training.FIXTURES .. "runs.safetensors")
end

--- The rows that a variant was trained on; or the expected "schedules" or "metrics".
---@param name string
function training.stored(name)
  return json.decode(select(2, runs())[name])
end

--- PyTorch's losses and last weights.
---@param variant string
---@param run "adamw"|"sgd"|"trainer"
function training.expected(variant, run)
  local prefix, tensors = variant .. "/" .. run, runs()
  return { losses = tensors[prefix .. "/losses"], weights = tensors[prefix .. "/weights"] }
end

--- All of a module's parameters in one tensor.
function training.weights(model)
  return checkpoints.joined(model:parameters())
end

--- The values of one field in a run's log.
function training.logged(progress, field)
  local values = {}
  for _, entry in ipairs(progress.log_history) do
    values[#values + 1] = entry[field]
  end
  return values
end

--- A trainer of the oracle's checkpoint on the oracle's rows, with the oracle's settings unless others are given.
---@param variant string
---@param options? table
function training.trainer(variant, options)
  local settings = { max_steps = 20, batch_size = 4, learning_rate = 3e-3, warmup_steps = 3, weight_decay = 0.1 }
  local model = options and options.model or training.checkpoint(variant)
  local given = { model = model, train = training.stored(variant), adam_epsilon = 1e-4, logging_steps = 1 }
  return lt.trainer(tables.merge(settings, given, options))
end

local Net = lt.nn.module("Net")

function Net:init()
  self.up, self.dropout, self.down = lt.nn.Linear(2, 8), lt.nn.Dropout(0.2), lt.nn.Linear(8, 2)
end

function Net:forward(batch)
  local logits = self.down(self.dropout(self.up(batch.x):tanh()))
  return { logits = logits, loss = lt.cross_entropy(logits, batch.labels) }
end

--- A module that classifies points, always with the same first weights.
function training.net()
  lt.seed(1)
  return Net()
end

--- Points, each labelled with the side of a line that it is on.
---@param count integer
function training.points(count)
  local rows = {}
  for i = 1, count do
    local x, y = math.sin(i * 1.7), math.cos(i * 2.9)
    rows[i] = { x = { x, y }, label = x > y and "below" or "above" }
  end
  return rows
end

--- A quick trainer of a new `net`: 4 steps an epoch, of which the last is short.
---@param options? table
function training.net_trainer(options)
  local settings = { model = training.net(), train = training.points(14), batch_size = 4, learning_rate = 0.05 }
  return lt.trainer(tables.merge(settings, options))
end

--- Callbacks that stop a run after that step.
---@param step integer
function training.stop_at(step)
  local function on_step_end(trainer)
    if trainer.progress.global_step == step then trainer:stop() end
  end
  return { { on_step_end = on_step_end } }
end

local SMALL = { hidden_size = 16, num_hidden_layers = 1, num_attention_heads = 2, intermediate_size = 16 }
local SIZES = { t5 = { d_model = 16, num_layers = 1, num_heads = 2, d_kv = 8, d_ff = 16, decoder_start_token_id = 0 } }
SIZES.qwen2 = tables.merge(SMALL, { num_key_value_heads = 2, max_position_embeddings = 256 })

--- A new, small model that reads text.
---@param family string one with a tokenizer among the fixtures
---@param options? table for `lt.new`
---@param config? table
function training.reader(family, options, config)
  local tokenizer = lt.tokenizer("spec/fixtures/tokenizers/" .. family)
  local fields =
    tables.merge(SIZES[family] or SMALL, { model_type = family, vocab_size = tokenizer.vocab_size }, config)
  lt.seed(1)
  return lt.new(fields, tables.merge({ tokenizer = tokenizer }, options))
end

--- All the rows as the one batch that a trainer with those options would make of them.
---@param model lt.Module
---@param rows lt.Row[]
---@param given? table
---@param epoch? integer
function training.batch_of(model, rows, given, epoch)
  local data =
    batching.prepare(rows, "train", learner(model), trainer_options.read(tables.merge({ model = model }, given)))
  return data:batch(Order.all(#data.lengths), 0, epoch or 0)
end

--- The labels that are not ignored.
---@param labels integer[]
function training.counted(labels)
  local kept = {}
  for _, label in ipairs(labels) do
    if label ~= -100 then kept[#kept + 1] = label end
  end
  return kept
end

return training
