--- Copying the tensors of a safetensors file into a run's own, in place, so that no second copy of them is held.

local changes = require("lunatensor.tensor.changes")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local safetensors = require("lunatensor.io.safetensors")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.StoredCopy
---@field name string in the file
---@field shape lt.Shape that it must have there
---@field target lt.Tensor
---@field place? fun(stored: lt.Tensor): lt.Tensor gives the part that `target` holds

local stored_tensors = {}

local function check_fit(reader, path, copies)
  for _, copy in ipairs(copies) do
    local entry = reader.entries[copy.name] or errors.raise("%s has no tensor '%s'", path, copy.name)
    if not shapes.same(entry.shape, copy.shape) then
      local message = "%s: '%s' has the shape %s, not %s"
      errors.raise(message, path, copy.name, shapes.text(entry.shape), shapes.text(copy.shape))
    end
  end
end

local function copy_all(reader, copies)
  for _, copy in ipairs(copies) do
    local stored = reader:tensor(copy.name)
    copy.target:copy_(copy.place and copy.place(stored) or stored)
    memory.release_pages(stored)
  end
end

--- Checks every name and shape before it writes the first tensor.
---@param path string
---@param copies lt.StoredCopy[]
---@param inspect? fun(reader: table) raises if the file is otherwise unfit
function stored_tensors.copy(path, copies, inspect)
  local reader = safetensors.open(path)
  errors.finally(function()
    if inspect then inspect(reader) end
    check_fit(reader, path, copies)
    local targets = tables.map(copies, function(copy)
      return copy.target
    end)
    changes.writing(targets, jobs.uncancellable, copy_all, reader, copies)
  end, function()
    reader:close()
  end)
end

return stored_tensors
