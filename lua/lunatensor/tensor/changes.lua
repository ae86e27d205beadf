--- Changing many tensors as one, and reading many as one, while other jobs use them.
---
--- A change builds its new values aside, and `commit` swaps them in without allocating or pausing. Work that must write
--- in place over several steps of a job, as an optimizer does, says so with `writing`. Long readers, such as a save,
--- use `reading`: they keep the memory that they began with, and a writer moves to a copy (copy on write).

local class = require("lunatensor.tensor")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

local changes = {}

--- Each write in progress, with its job. Both sets are weak, so that a job that is dropped holds nothing up.
---@type table<table, lt.Job>
local writes = setmetatable({}, { __mode = "kv" })

--- What a reader holds of a tensor: a stand-in, the memory that the two share, and how often that had been written.
---@alias lt.Held { stand_in: lt.Tensor, memory: any, writes: integer }

---@type table<table<lt.Tensor, lt.Held>, true>
local readers = setmetatable({}, { __mode = "k" })

local function paused_writer()
  for _, job in pairs(writes) do
    if jobs.is_paused(job) then return job end
  end
end

--- Returns when no other job is in the middle of a write. It steps such a job itself, since the caller may be the
--- very code that would otherwise do so. That job's error stays its own, for its next `step`.
function changes.settle()
  for job in paused_writer do
    pcall(job.step, job, 0)
    jobs.soft_pause()
  end
end

--- Whether a tensor has to stay in the memory that it has: a host sees it, or it is a view.
local function is_fixed(x)
  return x._shared or x._base
end

local function memory_of(x)
  return x._pieces or x._native
end

--- Another tensor with the same memory, which stays usable when the first is rebound or closed.
local function stand_in(x)
  local twin = class.new({})
  class.take_contents(twin, x)
  if x._pieces then
    twin._pieces = tables.map(x._pieces, stand_in)
  else
    twin._native = x._packing and packing.as_bytes(x)._native or x._native:view(x._dtype, x._shape, x._strides, 0)
  end
  return twin
end

local function hold(tensors)
  local held = {}
  for _, x in ipairs(tensors) do
    views.handle(scope.current(), x) -- Raises if it is closed, and brings a view up to date.
    held[x] = held[x] or { stand_in = stand_in(x), memory = memory_of(x), writes = class.write_count(x) }
  end
  return held
end

--- Calls `body`, with a stand-in for each tensor that keeps the values of one moment. `verify` raises if
--- a write that did not go through this module has reached one of them.
---@param caller string
---@param tensors lt.Tensor[]
---@param body fun(stand_ins: table<lt.Tensor, lt.Tensor>, verify: function)
function changes.reading(caller, tensors, body)
  changes.settle()
  local held, stand_ins = scope.outside(hold, tensors), {}
  for x, each in pairs(held) do
    stand_ins[x] = each.stand_in
  end
  local function verify()
    for x, each in pairs(held) do
      if memory_of(x) == each.memory and class.write_count(x) ~= each.writes then
        errors.raise("%s: a tensor was written to in between the steps of this job", caller)
      end
    end
  end
  readers[held] = true
  errors.finally(body, function()
    readers[held] = nil
    for _, x in pairs(stand_ins) do
      x:close()
    end
  end, stand_ins, verify)
end

local function is_being_read(x)
  for held in pairs(readers) do
    if held[x] and held[x].memory == memory_of(x) then return not is_fixed(x) end
  end
end

--- Copying pauses, and a reader may begin meanwhile, so it goes round until a whole pass has found nothing.
local function leave_readers(tensors)
  local copied = next(readers) ~= nil
  while copied do
    copied = false
    for _, x in ipairs(tensors) do
      if is_being_read(x) then
        class.rebind(x, scope.outside(ops.copy, x))
        copied = true
      end
    end
  end
end

--- Calls `body(...)`, which writes to the tensors in place. Readers and changes see all of that or none.
---@param tensors lt.Tensor[]
---@param body function
---@param ... any
---@return any ...
function changes.writing(tensors, body, ...)
  if scope.current().overlay then return body(...) end -- Under a trace or a tape nothing is written yet.
  leave_readers(tensors)
  local write = {}
  writes[write] = jobs.running()
  return errors.finally(body, function()
    writes[write] = nil
  end, ...)
end

--- New values for some tensors, which they take all at once.
---@class lt.Change
---@field package caller string
---@field package values table<lt.Tensor, lt.Tensor>
---@field package revisions table<lt.Tensor, integer>
local Change = { __name = "change" }
Change.__index = Change

---@param caller string
---@return lt.Change
function changes.new(caller)
  changes.settle()
  return setmetatable({ caller = caller, values = {}, revisions = {} }, Change)
end

--- Says that a new value is about to be made from this tensor's present one, so `commit` must find it unchanged.
---@param x lt.Tensor
function Change:depend(x)
  self.revisions[x] = self.revisions[x] or class.revision(x)
end

--- Stages a new tensor, dense and used by nothing else, as the whole of `x`: its placement too.
---@param x lt.Tensor
---@param value lt.Tensor
function Change:replace(x, value)
  self.values[x] = value
end

--- Stages new elements for `x`, which keeps its placement, and goes on sharing memory with its base or a host.
---@param x lt.Tensor
---@param value lt.Tensor new, dense, and used by nothing else
function Change:set(x, value)
  local base = x._base
  if base and value._dtype == x._dtype then
    views.check_writable(self.caller, x)
    self:depend(base)
    x, value = base, scope.outside(ops.update, self.values[base] or base, value, { chain = x._chain })
  end
  self.values[x] = placement.same(value._placement, x._placement) and value or packing.place(value, x._placement)
end

--- Gives the tensors their new values, or raises and changes none. Nothing pauses between the first and the return.
---@param last_check? function is called after the last pause, and may raise
function Change:commit(last_check)
  local in_place = {}
  for x, value in pairs(self.values) do
    local fits = x._shared and x._dtype == value._dtype and not (value._packing or value._pieces)
    in_place[x] = fits and value:to_bytes() or nil
  end
  changes.settle()
  if last_check then last_check() end
  for x, revision in pairs(self.revisions) do
    if class.revision(x) ~= revision then
      errors.raise("%s: the weights were changed by other work in between the steps of this job", self.caller)
    end
  end
  for x in pairs(self.values) do
    if x._closed then errors.raise("%s: the tensor is closed", self.caller) end
  end
  for x, value in pairs(self.values) do
    if in_place[x] then
      x._native:write_bytes(0, in_place[x], 0, #in_place[x])
      views.note_write(x)
    else
      class.rebind(x, value)
    end
  end
end

return changes
