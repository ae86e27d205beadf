-- Writes what training_examples.py needs into a folder: each example's rows, settings and first adapter, and the event
-- files of a run that was resumed from an earlier checkpoint.
--   lua5.4 spec/oracle/training_examples.lua FOLDER

local json = require("lunatensor.util.json")
local run_example = require("spec.support.training_examples")
local tables = require("lunatensor.util.tables")
local training = require("spec.support.training")

local folder, found = assert(arg[1], "give a folder"), {}

local options = { output_dir = folder .. "/run", report_to = "tensorboard", logging_steps = 2, save_steps = 4 }
options.eval, options.eval_steps = training.points(5), 4
training.net_trainer(tables.merge(options, { callbacks = training.stop_at(7) })):train()
found.log = training.net_trainer(options):train({ resume = folder .. "/run/checkpoint-4" }).log_history

for _, name in ipairs({ "train_contrastive", "train_dpo" }) do
  found[name] = {}
  found[name].losses = run_example(name, function(given)
    local own = found[name]
    own.model, own.rows = given.model.name, tables.slice(given.train, 1)
    own.epochs, own.batch_size, own.learning_rate = given.epochs, given.batch_size, given.learning_rate
    local _, adapter = given.model:list_adapters()
    if adapter then given.model:save_adapter(adapter, folder .. "/" .. name) end
  end)
end
json.write(folder .. "/runs.json", found)
