--- `lt.state`: the processes of a job, how they share a model, and the seed of their work.

local all_reduce = require("lunatensor.parallel.all_reduce")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local mpi = require("lunatensor.parallel.mpi")
local placement = require("lunatensor.tensor.sharding.placement")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

---@class lt.StateOptions
---@field backend? "threads"|"mpi"
---@field tensor_parallel? integer the ranks that share one model
---@field seed? integer

---@class lt.State
---@field backend "threads"|"mpi"
---@field tensor_parallel integer
---@field seed integer
---@field rank integer of this process, from 0
---@field world_size integer the number of processes: 1 on threads
---@field is_main boolean
---@field replicas integer copies of the model, which share the data
---@field replica integer the one that this process works on, from 0
local State = { __name = "state" }

local state = {}

local MOST_RANKS = 1024

--- The kind of a number of ranks, for `check`. Each has a piece of every tensor, so far more would only hang.
---@type lt.Kind
state.RANKS = {
  expected = "an integer from 1 to " .. MOST_RANKS,
  accept = function(value)
    value = check.positive_integer.accept(value)
    return value and value <= MOST_RANKS and value or nil
  end,
}

--- The options of a state, for `check`. They have no defaults here, so that a trainer can tell which were given.
state.OPTIONS = {
  backend = check.one_of({ "threads", "mpi" }),
  tensor_parallel = state.RANKS,
  seed = check.integer,
}

state.kind = check.kind("a state", function(value)
  return getmetatable(value) == State
end)

---@type table<lt.State, table>
local fields_of = setmetatable({}, { __mode = "k" })

local configured

local function fields(self)
  return fields_of[self] or errors.raise("this state was forgotten by lt.state.reset(): configure another")
end

---@class lt.State
local methods = {}

function State:__index(key)
  return methods[key] or fields(self)[key]
end

function State.__newindex(_, key)
  errors.raise("a state's %s cannot be changed: make another", errors.describe(key))
end

function State:__tostring()
  if not fields_of[self] then return "state (reset)" end
  local form = "state on %s: process %d of %d, tensor_parallel %d, replicas %d, seed %d"
  return form:format(self.backend, self.rank, self.world_size, self.tensor_parallel, self.replicas, self.seed)
end

local function expect(caller, self)
  check.self(caller, self, State)
  return fields(self)
end

---@class lt.StateGroups
---@field world lt.Group all processes
---@field model lt.Group the ranks of this replica
---@field data lt.Group this process and its counterparts in the other replicas

--- The groups that a state's process belongs to.
---@param self lt.State
---@return lt.StateGroups
function state.groups(self)
  return fields(self)._groups
end

--- Waits until every process has called it.
function methods:barrier()
  groups.exchange("barrier", expect("barrier", self)._groups.world)
end

---@class lt.ShareOptions
---@field by? "process"|"replica" the processes of a replica must give their model the same inputs

local SHARE_OPTIONS = { by = check.default(check.one_of({ "process", "replica" }), "process") }

local function sharers(caller, self, list, options)
  local own = expect(caller, self)
  check.argument(caller, "its argument", list, check.list)
  return check.options(caller, options, SHARE_OPTIONS).by == "replica" and own._groups.data or own._groups.world
end

--- This process's share of a list. The shares follow each other, and the first ones may have one item more.
---@generic T
---@param list T[]
---@param options? lt.ShareOptions
---@return T[]
function methods:split(list, options)
  local group = sharers("split", self, list, options)
  local range = placement.even(group, 1, #list).ranges[group.ranks[1] + 1][1]
  return range and tables.slice(list, range.offset + 1, range.offset + range.count) or {}
end

--- Every process's list, joined in rank order.
---@generic T
---@param list T[]
---@param options? lt.ShareOptions
---@return T[]
function methods:gather(list, options)
  local group, joined = sharers("gather", self, list, options), {}
  for _, part in ipairs(groups.exchange("gather", group, list)) do
    tables.extend(joined, part)
  end
  return joined
end

---@class lt.ReduceOptions: lt.ShareOptions
---@field op? "sum"|"mean"|"max"|"min" the sum by default

local REDUCE_OPTIONS =
  tables.merge(SHARE_OPTIONS, { op = check.default(check.one_of({ "sum", "mean", "max", "min" }), "sum") })

--- Combines every process's value, element by element and in rank order, and gives each of them the result.
---@generic T
---@param value T a number, a tensor, or a table of them such as gradients
---@param options? lt.ReduceOptions
---@return T
function methods:all_reduce(value, options)
  local own = expect("all_reduce", self)
  options = check.options("all_reduce", options, REDUCE_OPTIONS)
  local by_replica = options.by == "replica"
  return all_reduce(value, by_replica and own._groups.data or own._groups.world, options.op, by_replica)
end

---@class lt.BroadcastOptions
---@field from? integer the rank of the process whose value it is; 0 by default

--- One process's value, on all of them. What the others give is not read.
---@param value any booleans, numbers, strings, tensors, and tables of them
---@param options? lt.BroadcastOptions
---@return any
function methods:broadcast(value, options)
  local own = expect("broadcast", self)
  local rank = check.kind(("a rank from 0 to %d"):format(own.world_size - 1), function(from)
    return check.count.accept(from) and from < own.world_size
  end)
  local from = check.options("broadcast", options, { from = check.default(rank, 0) }).from
  local letter = { from = from }
  if from == own.rank then letter.value = value end
  local letters = groups.exchange("broadcast", own._groups.world, letter)
  for position, other in ipairs(letters) do
    if other.from ~= letters[1].from then
      errors.raise(
        "broadcast: rank 0 takes it from rank %d, but rank %d from %d",
        letters[1].from,
        position - 1,
        other.from
      )
    end
  end
  return letters[from + 1].value
end

--- Calls `f(...)` on the main process, and after that on the others. If it raises on the main one, all raise.
---@param f function
---@param ... any
---@return any ...
function methods:main_first(f, ...)
  local own, results = expect("main_first", self), nil
  check.argument("main_first", "its argument", f, check.callable)
  if own.world_size == 1 then return f(...) end
  groups.on_main("main_first", own._groups.world, function(...)
    results = compat.pack(f(...))
  end, ...)
  if results then return compat.unpack(results, 1, results.n) end
  return groups.alone("main_first", f, ...)
end

--- Prints on the main process only.
---@param ... any
function methods:print(...)
  if expect("print", self).is_main then print(...) end
end

stray_options.guard_all(methods)

local function on_threads(own)
  own._groups.world, own._groups.data = placement.threads(1), placement.threads(1)
  own._groups.model = placement.threads(own.tensor_parallel)
end

--- Neighbouring processes share a model, since they have the most traffic and launchers put them on one machine.
local function on_processes(caller, own)
  local world, width = mpi.join(caller), own.tensor_parallel
  groups.agree(caller, groups.world, "the options", ("tensor_parallel %d\nseed %d"):format(width, own.seed))
  if world.size % width ~= 0 then
    local message = "%s: tensor_parallel is %d, which does not divide the number of processes, %d (see mpiexec -n)"
    errors.raise(message, caller, width, world.size)
  end
  local replica, column = math.floor(world.rank / width), world.rank % width
  own._groups.world = groups.world
  own._groups.model = placement.processes(replica * width, 1, width, column)
  own._groups.data = placement.processes(column, width, math.floor(world.size / width), replica)
end

local function create(caller, options)
  options = check.options(caller, options, state.OPTIONS)
  local own = tables.merge({ backend = "threads", tensor_parallel = 1, seed = 42 }, options)
  own._groups = {}
  if own.backend == "mpi" then
    on_processes(caller, own)
  else
    on_threads(own)
  end
  own.rank, own.world_size = own._groups.world.ranks[1], own._groups.world.size
  own.replica, own.replicas, own.is_main = own._groups.data.ranks[1], own._groups.data.size, own.rank == 0
  local self = setmetatable({}, State)
  fields_of[self] = own
  return self
end

state.public = {}

--- A state that is not registered.
---@param options? lt.StateOptions
---@return lt.State
function state.public.new(options)
  return create("state.new", options)
end

--- Makes the state that `configured` gives. Asking again gives the same one, and raises if an option differs.
---@param options? lt.StateOptions
---@return lt.State
function state.public.configure(options)
  if not configured then configured = create("state.configure", options) end
  for name, value in tables.sorted_pairs(check.options("state.configure", options, state.OPTIONS)) do
    if configured[name] ~= value then
      local message = "state.configure: %s is already %s, not %s: call lt.state.reset() first"
      errors.raise(message, name, errors.describe(configured[name]), errors.describe(value))
    end
  end
  return configured
end

--- The state that `configure` made, or nil.
---@return lt.State?
function state.public.configured()
  return configured
end

--- Forgets the configured state. Nothing else does.
function state.public.reset()
  if configured then fields_of[configured] = nil end
  configured = nil
end

return state
