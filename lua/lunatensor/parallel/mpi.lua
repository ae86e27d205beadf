--- Joining the MPI job that started this process.

local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local placement = require("lunatensor.tensor.sharding.placement")
local runtime = require("lunatensor.util.runtime")

local mpi = {}

local DEFAULT_PATIENCE = 10

--- Where the launchers say how many processes they started.
local SIZE_VARIABLES = { "PMI_SIZE", "OMPI_COMM_WORLD_SIZE" }

---@type lt.MpiWorld?
local joined

---@return lt.mpi
local function load_module(caller)
  local built, module = pcall(require, "lunatensor.mpi")
  if built then return module end
  local message = "%s: the backend 'mpi' needs lunatensor.mpi, which is built where MPICH or Open MPI is installed: %s"
  return errors.raise(message, caller, (tostring(module):gsub(":\n\tno .*", ""):gsub("\n\t", " ")))
end

local function patience(caller)
  local text = core.environment("LUNATENSOR_MPI_TIMEOUT") or ""
  local seconds = text == "" and DEFAULT_PATIENCE or tonumber(text:match("^%d+$"))
  if seconds and seconds > 0 then return seconds end
  errors.raise("%s: LUNATENSOR_MPI_TIMEOUT must be a positive integer of seconds, not '%s'", caller, text)
end

--- How many processes an MPI launcher says that it started, which is 1 without one; and the variable that says so.
---@return number, string?
function mpi.launched()
  for _, name in ipairs(SIZE_VARIABLES) do
    local started = tonumber(core.environment(name) or "")
    if started and started > 1 then return started, name end
  end
  return 1
end

--- Under another MPI's launcher, each process believes that it is the only one.
local function check_launcher(caller, world)
  local started, name = mpi.launched()
  if world.size > 1 or started == 1 then return end
  local message = "%s: the launcher started %s processes (%s), but MPI sees only this one: "
    .. "use the mpiexec of the MPI that lunatensor.mpi was built with"
  errors.raise(message, caller, started, name)
end

--- Joins at the first call. The process stays in the job until it exits, and shares its machine's cores with the
--- others there.
---@param caller string
---@return lt.MpiWorld
function mpi.join(caller)
  if joined then return joined end
  local world, problem = load_module(caller).join(patience(caller))
  if not world then return errors.raise("%s: %s", caller, problem) end
  check_launcher(caller, world)
  core.set_transport(world.transport)
  joined, groups.world = world, placement.processes(0, 1, world.size, world.rank)
  runtime.suggest_threads(math.max(1, math.floor(world.processors / world.neighbours)))
  return world
end

return mpi
