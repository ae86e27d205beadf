-- The Lua half of saved_models.py: saves models that were sharded and trained, each with a batch and its outputs.
--     saved_models.lua FOLDER [NAME ...]
local checkpoints = require("spec.support.checkpoints")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local loss_and_gradients = lt.value_and_grad(function(model, batch)
  return model(batch).loss
end)

local function save(model, name, batch)
  local folder, kept = files.join(arg[1], name), {}
  model:save(folder)
  for key, x in pairs(batch) do
    kept["input/" .. key] = x
  end
  for key, x in pairs(model(batch)) do
    kept["output/" .. key] = x
  end
  lt.safetensors.save(files.join(folder, "expected.safetensors"), kept)
end

local function save_tiny(case)
  local name, model = case.variant .. "." .. case.head, lt.load(checkpoints.write(case), { shard = 2 })
  if case.gradients then
    lt.optim.adamw(model, { learning_rate = 0.05 }):step((select(2, loss_and_gradients(model, case.inputs))))
  end
  save(model, name, case.inputs)
  if case.head == "base" and case.variant == case.config.model_type then
    local sizes = tables.merge(case.config, { initializer_range = 0.3 })
    local fresh = lt.new(sizes, { head = "sequence_classification", labels = { "a", "b", "c", "d" } })
    save(fresh, case.variant .. ".new", checkpoints.case(case.variant, "sequence_classification").inputs)
  end
end

local function save_real(name)
  local model = lt.load(name)
  local batch = model.tensorizer({ "The old wizard opened the north gate of London.", "A sword!" })
  batch.position_ids, batch.token_type_ids = nil, nil
  batch.decoder_input_ids = model.config.is_encoder_decoder and batch.input_ids or nil
  save(model, (name:gsub("/", "--")), batch)
  model:close()
end

for i = 2, #arg do
  save_real(arg[i])
end
for _, entry in ipairs(#arg == 1 and checkpoints.all() or {}) do
  save_tiny(checkpoints.case(entry.variant, entry.head))
end
