--- Reaching into a module by a dotted name, such as "cls.predictions.decoder" or "layers.0.mlp".

local paths = {}

local function key_of(part)
  return part:find("^%d+$") and tonumber(part) + 1 or part
end

--- The table that holds the last part of the path, and that part's key. Plain tables are made where there are none.
---@param root table
---@param path string
---@return table, string|integer
function paths.holder(root, path)
  local holder = root
  for part in path:gmatch("([^.]+)%.") do
    local key = key_of(part)
    if holder[key] == nil then holder[key] = {} end
    holder = holder[key]
  end
  return holder, key_of(path:match("[^.]+$"))
end

---@param root table
---@param path string
---@return any
function paths.get(root, path)
  local holder, key = paths.holder(root, path)
  return holder[key]
end

---@param root table
---@param path string
---@param value any
function paths.set(root, path, value)
  local holder, key = paths.holder(root, path)
  holder[key] = value
end

return paths
