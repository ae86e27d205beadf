-- Our side of reopen_trained.py: trains small models and adapters, and saves each with its logits under a folder.
local lt = require("lunatensor")
local training = require("spec.support.training")

for variant in pairs(training.HEADS) do
  for _, kind in ipairs({ "model", "adapter" }) do
    local model, case = training.checkpoint(variant, 0.1)
    local folder = ("%s/%s-%s"):format(arg[1], variant, kind)
    if kind == "adapter" then
      model:save(folder .. "/base")
      model = lt.load(folder .. "/base"):add_adapter("trained", { rank = 3, alpha = 5, dropout = 0.1 })
    end
    training.trainer(variant, { model = model, tensor_parallel = 2, learning_rate = 0.02, output_dir = folder }):train()
    if kind == "adapter" then
      model:save_adapter("trained", folder .. "/saved")
    else
      model:save(folder .. "/saved")
    end
    local inputs = { input_ids = case.inputs.input_ids:slice(1, 1, 1) }
    lt.safetensors.save(folder .. "/ours.safetensors", { ids = inputs.input_ids, logits = model(inputs).logits })
  end
end
