--- Flattening nested tables of tensors and sizes, like JAX's pytrees: into a list of leaves, and a skeleton from which
--- the same structure can be built around other leaves.

local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local protocol = require("lunatensor.tensor.protocol")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

--- A leaf's position in the list; or a table's keys, with a skeleton for each; or a value that is kept as it is.
---@class lt.Skeleton
---@field leaf? integer
---@field keys? (string|number)[]
---@field children? lt.Skeleton[]
---@field metatable? table|false false if any will do
---@field plain? boolean any plain table will do, ordered or not
---@field value? any

local tree = {}

---@param value any
---@return boolean
function tree.is_leaf(value)
  return class.is(value) or size.is(value)
end

--- Modules, and objects whose class says `__opaque`, are kept as they are, like functions and numbers.
local function is_opaque(value)
  local kind = getmetatable(value)
  return class.is(value) or protocol.of(value) or (type(kind) == "table" and rawget(kind, "__opaque"))
end

local function count_keys(value)
  local count = 0
  for _ in next, value do
    count = count + 1
  end
  return count
end

--- "batch.input_ids", "layers[2]"
---@param path string
---@param key string|number
---@return string
function tree.path(path, key)
  if type(key) == "number" then return path .. "[" .. key .. "]" end
  return path == "" and key or path .. "." .. key
end

--- Keys go in sorted order.
---@param root any
---@param is_leaf? fun(value: any): boolean
---@return any[] leaves, lt.Skeleton, string[] paths
function tree.flatten(root, is_leaf)
  is_leaf = is_leaf or tree.is_leaf
  local leaves, paths, open = {}, {}, {}
  local function visit(value, path)
    if is_leaf(value) then
      leaves[#leaves + 1], paths[#leaves + 1] = value, path
      return { leaf = #leaves }
    end
    if type(value) ~= "table" or is_opaque(value) then return { value = value } end
    if open[value] then errors.raise("the table at %s contains itself", path) end
    local keys, children = tables.sorted_keys(value), {}
    if #keys < count_keys(value) then errors.raise("the keys of %s must be strings or numbers", path) end
    open[value] = true
    for i, key in ipairs(keys) do
      children[i] = visit(rawget(value, key), tree.path(path, key))
    end
    open[value] = nil
    return { keys = keys, children = children, metatable = getmetatable(value), plain = tables.is_plain(value) }
  end
  return leaves, visit(root, ""), paths
end

---@param skeleton lt.Skeleton
---@param leaves any[]
---@return any
function tree.build(skeleton, leaves)
  if skeleton.leaf then return leaves[skeleton.leaf] end
  if not skeleton.keys then return skeleton.value end
  local built = {}
  for i, key in ipairs(skeleton.keys) do
    built[key] = tree.build(skeleton.children[i], leaves)
  end
  return setmetatable(built, skeleton.metatable or nil)
end

--- Whether two values are the very same: 1 and 1.0 differ, and so do 0 and -0, while NaN is itself.
---@param a any
---@param b any
---@return boolean
function tree.same_constant(a, b)
  if type(a) ~= "number" or type(b) ~= "number" then return rawequal(a, b) end
  return compat.number_kind(a) == compat.number_kind(b)
    and (a == b and (a ~= 0 or 1 / a == 1 / b) or (a ~= a and b ~= b))
end

local function within(key, path, problem)
  return path and tables.extend({ key }, path), problem
end

--- Puts what `value` has at the skeleton's leaves into `leaves`. If it has another form, returns the keys that lead
--- to the difference, and what that is.
---@param skeleton lt.Skeleton
---@param value any
---@param leaves any[]
---@param loosely? boolean tables may have more fields, and any metatable
---@return (string|number)[]?, string?
function tree.match(skeleton, value, leaves, loosely)
  if skeleton.leaf then
    leaves[skeleton.leaf] = value
    return nil
  end
  local keys = skeleton.keys
  if not keys then
    if tree.same_constant(skeleton.value, value) then return nil end
    local before, now = errors.describe(skeleton.value), errors.describe(value)
    return {}, before == now and "is not the one that was traced" or ("is %s, not %s as traced"):format(now, before)
  end
  local metatable = getmetatable(value)
  if type(value) ~= "table" or (metatable and tree.is_leaf(value)) then
    return {}, "is " .. errors.describe(value) .. ", not a table"
  end
  for i = 1, #keys do
    local path, problem = tree.match(skeleton.children[i], rawget(value, keys[i]), leaves, loosely)
    if path then return within(keys[i], path, problem) end
  end
  local same_class = skeleton.metatable == false or metatable == skeleton.metatable
  same_class = same_class or (skeleton.plain == true and tables.is_plain(value))
  if not loosely and not (same_class and count_keys(value) == #keys) then
    return {}, "has other fields than were traced"
  end
end

return tree
