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
  local holder, before = root, ""
  for part in path:gmatch("([^.]+)%.") do
    local key = key_of(before .. part)
    if holder[key] == nil then holder[key] = {} end
    -- A model's `head` is the name of its head, so ModernBERT's "head.dense" is one field, with a dot in its key.
    before = type(holder[key]) == "string" and key .. "." or ""
    if before == "" then holder = holder[key] end
  end
  return holder, key_of(before .. path:match("[^.]+$"))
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
