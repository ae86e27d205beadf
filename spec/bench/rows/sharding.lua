-- Our cases for the rows of sharding.py.
local lt = require("lunatensor")
local mpi = require("lunatensor.parallel.mpi")

local cases = {}

local function load(given)
  local state = lt.state.new({ backend = given.backend, tensor_parallel = given.ranks })
  return lt.load(given.model, { shard = state }), state
end

local function generate(model, ids, count)
  return model:generate({ input_ids = ids }, { max_new_tokens = count, temperature = 0, eos_token_id = {} }).ids
end

function cases.generate(given)
  local model = load(given)
  return function()
    return generate(model, given.ids, given.count)
  end
end

--- Gives the peak resident bytes of each process, from its start to the end of a reply.
function cases.peaks(given)
  return function()
    local model, state = load(given)
    generate(model, given.ids, given.count)
    local status = assert(io.open("/proc/self/status"))
    local kibibytes = status:read("*a"):match("VmHWM:%s*(%d+)")
    status:close()
    return state:gather({ 1024 * tonumber(kibibytes) })
  end
end

--- Gives the rounds of messages that one more token costs, and the most bytes that a process sends for it.
function cases.traffic(given)
  local model, state = load(given)
  local function cost(count)
    local rounds, bytes = mpi.join("traffic").traffic()
    generate(model, given.ids, count)
    local rounds_after, bytes_after = mpi.join("traffic").traffic()
    return rounds_after - rounds, bytes_after - bytes
  end
  return function()
    local rounds, bytes = cost(1)
    local more_rounds, more_bytes = cost(2)
    return { rounds = more_rounds - rounds, bytes = math.max(table.unpack(state:gather({ more_bytes - bytes }))) }
  end
end

return cases
