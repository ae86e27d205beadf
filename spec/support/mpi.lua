--- Running Lua as an MPI job, with this build of the library.

local process = require("spec.support.process")

local mpi = {}

--- Every script starts with these.
local PRELUDE = 'local lt = require("lunatensor") require("spec.support.lua54") '

local ENVIRONMENT = {
  LUNATENSOR_THREADS = "1",
  LUNATENSOR_MPI_TIMEOUT = "60",
  -- Open MPI refuses both by default.
  OMPI_ALLOW_RUN_AS_ROOT = "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = "1",
  OMPI_MCA_rmaps_base_oversubscribe = "1",
  LSAN_OPTIONS = "detect_leaks=0", -- MPI never frees some of its own memory.
}

--- The words that go before a command, to run it on that many processes and stop it if it hangs.
---@param ranks integer
---@param environment? table<string, string>
---@return string
function mpi.launcher(ranks, environment)
  local words = { "env" }
  for _, variables in ipairs({ ENVIRONMENT, environment or {} }) do
    for name, value in pairs(variables) do
      words[#words + 1] = process.quote(name .. "=" .. value)
    end
  end
  return ("%s timeout --verbose 120 mpiexec -n %d"):format(table.concat(words, " "), ranks)
end

--- Runs a chunk on that many processes, to its end. A job that hangs is stopped, and fails the spec.
---@param ranks integer
---@param code string may use `lt`
---@param environment? table<string, string>
---@return string output
---@return boolean succeeded
function mpi.run(ranks, code, environment)
  local command = ("%s %s </dev/null"):format(mpi.launcher(ranks, environment), process.command(PRELUDE .. code))
  local output, succeeded = process.start(command)()
  assert(not output:find("timeout: sending signal"), "the job hung:\n" .. output)
  return output, succeeded
end

return mpi
