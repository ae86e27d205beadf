--- `lt.state`: the processes of a job, how they share a model, and the seed of their work.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local placement = require("lunatensor.tensor.placement")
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
---@field _model_group lt.Group the ranks of this replica
---@field _data_group lt.Group this process and its counterparts in the other replicas
local State = { __name = "state" }

local state = {}

--- The options of a state, for `check`. They have no defaults here, so that a trainer can tell which were given.
state.OPTIONS = {
  backend = check.one_of({ "threads" }),
  tensor_parallel = check.positive_integer,
  seed = check.integer,
}

state.kind = check.kind("a state", function(value) return getmetatable(value) == State end)

---@type table<lt.State, table>
local fields_of = setmetatable({}, { __mode = "k" })

local configured

local function fields(self)
  return fields_of[self] or errors.raise("this state was forgotten by lt.state.reset(): configure another")
end

local methods = {}

function State:__index(key) return methods[key] or fields(self)[key] end

function State.__newindex(_, key) errors.raise("a state's %s cannot be changed: make another", errors.describe(key)) end

function State:__tostring()
  if not fields_of[self] then return "state (reset)" end
  local form = "state on %s: process %d of %d, tensor_parallel %d, replicas %d, seed %d"
  return form:format(self.backend, self.rank, self.world_size, self.tensor_parallel, self.replicas, self.seed)
end

local function expect(caller, self)
  check.self(caller, self, State)
  return fields(self)
end

--- Waits until every process has called it.
function methods:barrier() expect("barrier", self) end

--- This process's share of a list. The shares follow each other, and the first ones may have one item more.
---@generic T
---@param list T[]
---@return T[]
function methods:split(list)
  local own = expect("split", self)
  check.argument("split", "its argument", list, check.list)
  local range = placement.even({ size = own.world_size, ranks = {} }, 1, #list).ranges[own.rank + 1][1]
  return range and tables.slice(list, range.offset + 1, range.offset + range.count) or {}
end

--- Every process's list, joined in rank order.
---@generic T
---@param list T[]
---@return T[]
function methods:gather(list)
  expect("gather", self)
  return tables.slice(check.argument("gather", "its argument", list, check.list), 1)
end

--- Calls `f(...)` on the main process, and after that on the others.
---@param f function
---@param ... any
---@return any ...
function methods:main_first(f, ...)
  expect("main_first", self)
  return check.argument("main_first", "its argument", f, check.callable)(...)
end

--- Prints on the main process only.
---@param ... any
function methods:print(...)
  if expect("print", self).is_main then print(...) end
end

local function create(caller, options)
  options = check.options(caller, options, state.OPTIONS)
  local own = tables.merge({ backend = "threads", tensor_parallel = 1, seed = 42 }, options)
  own.rank, own.world_size, own.is_main, own.replica, own.replicas = 0, 1, true, 0, 1
  own._model_group, own._data_group = placement.threads(own.tensor_parallel), placement.threads(1)
  local self = setmetatable({}, State)
  fields_of[self] = own
  return self
end

state.public = {}

--- A state that is not registered.
---@param options? lt.StateOptions
---@return lt.State
function state.public.new(options) return create("state.new", options) end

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

---@return lt.State?
function state.public.configured() return configured end

--- Forgets the configured state. Nothing else does.
function state.public.reset()
  if configured then fields_of[configured] = nil end
  configured = nil
end

return state
