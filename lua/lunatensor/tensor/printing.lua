--- Tensors as text.

local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local join = require("lunatensor.tensor.ops.join")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

--- A tensor of more than MOST elements shows only EDGE at each end of an axis.
local MOST, EDGE = 200, 3

local function element_text(value, dtype)
  if not dtypes.is_float[dtype] then return tostring(value) end
  return value ~= value and "nan" or (("%.6g"):format(value):gsub("[^%w+-]+", "."))
end

--- The elements to show, as a flat list of texts of one width; and which axes were cut.
local function excerpt(x)
  local cut, long = {}, shapes.count(x._shape) > MOST
  if x._packing then x = x:clone() end
  for axis, length in ipairs(x._shape) do
    cut[axis] = long and length > 2 * EDGE
    if cut[axis] then x = join.cat({ x:slice(axis, 1, EDGE), x:slice(axis, -EDGE) }, axis) end
  end
  local width = 0
  local texts = tables.map(x:reshape({ -1 }):totable(), function(value)
    local text = element_text(value, x._dtype)
    width = #x._shape > 1 and math.max(width, #text) or 0
    return text
  end)
  return tables.map(texts, function(text)
    return (" "):rep(width - #text) .. text
  end), x._shape, cut
end

local function elements_text(x)
  if shapes.count(x._shape) == 0 then return "[]" end
  local texts, shape, cut = excerpt(x)
  local shown = 0
  local function nest(axis)
    if axis > #shape then
      shown = shown + 1
      return texts[shown]
    end
    local parts = {}
    for i = 1, shape[axis] do
      parts[i] = nest(axis + 1)
    end
    if cut[axis] then table.insert(parts, EDGE + 1, "...") end
    local gap = axis == #shape and " " or ("\n"):rep(math.min(#shape - axis, 2)) .. (" "):rep(axis)
    return "[" .. table.concat(parts, "," .. gap) .. "]"
  end
  return nest(1)
end

--- Why the elements cannot be shown, if they cannot. Fetching those of other processes would wait for all of them.
local function obstacle(x)
  if x._closed or (x._base and x._base._closed) then return "closed" end
  if x._trace or scope.current().trace then return "traced" end
  if sharding.spans_processes(x) then return "sharded over processes" end
end

function Tensor:__tostring()
  local header, reason = "tensor " .. self._dtype .. " " .. shapes.text(self._shape), obstacle(self)
  if reason then return header .. " (" .. reason .. ")" end
  local elements = scope.outside(elements_text, views.read(scope.current(), self))
  return header .. (elements:find("\n") and "\n" or " ") .. elements
end
