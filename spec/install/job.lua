-- What an installed library must be able to do. It runs in a scratch folder.
local lt = require("lunatensor")

local gradient = lt.compile(lt.value_and_grad(function(x) return (x * x):sum() end))
local _, grads = gradient(lt.tensor({ 1, 2 }))
lt.safetensors.save("grads.safetensors", { grads = grads })
assert(lt.safetensors.load("grads.safetensors").grads:totable()[2] == 4)
assert(require("lunatensor.http"))
