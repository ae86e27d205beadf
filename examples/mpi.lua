-- GPT-2 across processes. Some of them share each copy of the model, and the copies share the prompts.
--
--     mpiexec -n 4 lua5.4 examples/mpi.lua 2
--
-- The argument is how many processes share a copy.

local lt = require("lunatensor")

local state = lt.state.configure({ backend = "mpi", tensor_parallel = tonumber(arg[1]) or 1 })
local model = lt.load("openai-community/gpt2", { shard = state })
state:print(state)

local prompts, by_replica = { "The old wizard", "At the north gate", "The dragon's hoard" }, { by = "replica" }
local lines = {}
for i, prompt in ipairs(state:split(prompts, by_replica)) do
  lines[i] = prompt .. model:generate(prompt, { max_new_tokens = 16, temperature = 0 }).text
end
state:print(table.concat(state:gather(lines, by_replica), "\n"))
