--- Notices when a model's weights, or an adapter's, have changed: keys and values from before are then of no use.

local class = require("lunatensor.tensor.class")
local fields = require("lunatensor.nn.fields")
local lora = require("lunatensor.nn.adapters.lora")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

---@class lt.WeightsWatch
---@field tensors lt.Tensor[] in a fixed order
---@field private roots table a module, or a plain table of them
---@field private changes? integer `scope.changes` when they were listed
---@field private revisions integer[]
---@field private version integer
local Watch = {}
Watch.__index = Watch

---@param roots table a model, without its adapters; or an adapter's parts
---@return lt.WeightsWatch
function Watch.new(roots)
  return setmetatable({ roots = roots, tensors = {}, revisions = {}, version = 0 }, Watch)
end

local function list_tensors(container, found, seen)
  for _, value in fields.named(container) do
    if type(value) == "table" and not seen[value] and getmetatable(value) ~= lora.Switch then
      seen[value] = true
      if class.is(value) then found[#found + 1] = value end
      if fields.is_container(value) then list_tensors(value, found, seen) end
    end
  end
  return found
end

--- A number that grows when one of the tensors has been written, moved or replaced.
---@return integer
function Watch:check()
  local before = self.tensors
  if self.changes ~= scope.changes then
    self.tensors, self.changes = list_tensors(self.roots, {}, { [self.roots] = true }), scope.changes
  end
  local same = #before == #self.tensors
  for i, x in ipairs(self.tensors) do
    same = same and rawequal(x, before[i]) and class.revision(x) == self.revisions[i]
  end
  if not same then
    self.version, self.revisions = self.version + 1, tables.map(self.tensors, class.revision)
  end
  return self.version
end

return Watch
