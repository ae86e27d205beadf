--- Temporary folders for specs. All of them go when the Lua state closes.

local files = require("lunatensor.util.files")

local scratch = {}

local root, count = nil, 0

setmetatable(scratch, {
  __gc = function()
    if root then files.remove(root) end
  end,
})

--- A path at which there is nothing yet, in a folder of its own.
---@param name? string
---@return string
function scratch.path(name)
  return files.join(scratch.folder(), name or "new")
end

--- A new folder, with these files in it.
---@param contents? table<string, string> by path from the folder
---@return string
function scratch.folder(contents)
  root, count = root or files.temporary_folder(), count + 1
  local folder = files.join(root, tostring(count))
  files.make_folder(folder)
  for name, bytes in pairs(contents or {}) do
    local path = files.join(folder, name)
    files.make_folder((files.split(path)))
    files.append(path, bytes)
  end
  return folder
end

--- The path of a new file.
---@param name string
---@param bytes string
---@return string
function scratch.file(name, bytes)
  return files.join(scratch.folder({ [name] = bytes }), name)
end

return scratch
