-- The library and the model, both from inside the game's archive.

local assets = {}

--- The system cannot load a library from an archive, so it is copied to the save folder, where `require` looks too.
function assets.require_library()
  local name = love.system.getOS() == "Windows" and "lunatensor.dll" or "lunatensor.so"
  local shipped = assert(love.filesystem.read("native/" .. name))
  if love.filesystem.read(name) ~= shipped then assert(love.filesystem.write(name, shipped)) end
  return require("lunatensor")
end

local READER = [[
  local path, results = ...
  results:push(assert(love.filesystem.newFileData(path)))
]]

--- Reads a large file on another thread, while the calling job gives up its frames.
local function read_data(path)
  local results = love.thread.newChannel()
  local reader = love.thread.newThread(READER)
  reader:start(path, results)
  while reader:isRunning() do
    coroutine.yield()
  end
  return results:pop() or error(reader:getError())
end

--- A folder of the archive as `lt.load` takes it. The weights stay in LÖVE's buffer. Call it in a job.
function assets.model_files(folder)
  local lt, files = require("lunatensor"), {}
  for _, name in ipairs(love.filesystem.getDirectoryItems(folder)) do
    local data = read_data(folder .. "/" .. name)
    local is_weights = name:find("%.safetensors$")
    files[name] = is_weights and lt.from_pointer(data:getPointer(), data:getSize(), data) or data:getString()
  end
  return files
end

return assets
