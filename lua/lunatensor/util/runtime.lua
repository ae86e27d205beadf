--- The host's controls: threads, memory, and what the library runs on.

local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local tables = require("lunatensor.util.tables")

local runtime = {}

runtime.VERSION = "0.1.0"

local Fields = {}

function Fields:__tostring()
  local lines = tables.map(tables.sorted_keys(self), function(name)
    return name .. ": " .. self[name]
  end)
  return table.concat(lines, "\n")
end

--- The version, the instruction set and BLIS kernel that were chosen, and the number of threads.
---@return { version: string, isa: string, blis_kernel: string, threads: integer }
function runtime.info()
  local isa, blis_kernel = core.processor()
  return setmetatable(
    { version = runtime.VERSION, isa = isa, blis_kernel = blis_kernel, threads = core.threads() },
    Fields
  )
end

local threads_chosen = false

--- Sets how many threads work on an op, the caller's own included. Results don't depend on it.
---@param count integer
function runtime.set_threads(count)
  core.threads(check.argument("set_threads", "the count", count, check.positive_integer))
  threads_chosen = true
end

--- Lowers the number of threads to this, unless the user has chosen one.
---@param count integer
function runtime.suggest_threads(count)
  if threads_chosen or (core.environment("LUNATENSOR_THREADS") or "") ~= "" then return end
  core.threads(math.min(count, core.threads()))
end

--- Native memory, in bytes. Mapped files are not counted.
---@return { used: integer, peak: integer, limit: integer? }
function runtime.memory()
  local used, peak, _, limit = core.memory()
  return setmetatable({ used = used, peak = peak, limit = limit }, Fields)
end

--- Makes an allocation that would pass this many bytes of native memory raise. nil or `math.huge` lifts the limit.
---@param bytes? number
function runtime.set_memory_limit(bytes)
  if bytes == nil or bytes == math.huge then return core.set_memory_limit(nil) end
  core.set_memory_limit(
    math.floor(math.min(check.argument("set_memory_limit", "the limit", bytes, check.positive), 2 ^ 62))
  )
end

return runtime
