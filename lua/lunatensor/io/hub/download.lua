--- Downloading one file: resumed where it broke off, and checked against its size and checksum.

local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local session = require("lunatensor.io.hub.session")

---@class lt.HubDownload
---@field session lt.HubSession
---@field url string
---@field label string
---@field metadata lt.HubMetadata
---@field path string where the bytes gather
---@field report fun(done: integer)

local download = {}

-- The Hub's ETag is the SHA-256 of a large file, and git's name for a small one. A mirror's may be neither.
local function is_intact(task)
  local etag, size = task.metadata.etag, task.metadata.size
  if files.size(task.path) ~= size then return false end
  if etag:find("[^0-9a-f]") or (#etag ~= 40 and #etag ~= 64) then return true end
  local digest = task.session.http.digest(#etag == 40 and "sha1" or "sha256")
  if #etag == 40 then digest:update(("blob %d\0"):format(size)) end
  files.read_chunks(task.path, function(bytes)
    digest:update(bytes)
  end)
  return digest:finish() == etag
end

local function refuse(task, reason)
  files.remove(task.path)
  errors.raise("cannot download %s: %s", task.label, reason)
end

local function request_rest(task)
  local done, file = files.size(task.path) or 0, nil
  local function receive(bytes, response)
    if not file then
      -- A server that ignores Range sends the whole file.
      done = response.status == 206 and done or 0
      if done == 0 then files.remove(task.path) end
      file = core.open_file(task.path, "append")
    end
    done = done + #bytes
    if done > task.metadata.size then refuse(task, "the server sends more bytes than it announced") end
    file:write(bytes)
    task.report(done)
  end
  local request = { method = "GET", url = task.url, first_byte = done, receive = receive }
  return errors.finally(task.session.send, function()
    if file then file:close() end
  end, task.session, request)
end

local function complete(task)
  files.append(task.path, "")
  local furthest = files.size(task.path) or 0
  if furthest >= task.metadata.size then return end
  local response = session.persist(function()
    local response = request_rest(task)
    local done = files.size(task.path) or 0
    response.progressed, furthest = done > furthest, math.max(done, furthest)
    if done == task.metadata.size then
      response.failure = nil
    elseif not response.failure then
      response.failure, response.transient = "the server sends fewer bytes than it announced", true
    end
    return response
  end)
  if response.status == 416 then refuse(task, "the server cannot resume it; try again") end
  if response.failure then errors.raise("cannot download %s: %s", task.label, response.failure) end
end

--- Leaves the whole file at `task.path`, or raises. What has come so far stays there for the next try.
---@param task lt.HubDownload
function download.run(task)
  -- The second round starts from nothing, in case the fault was in what an earlier try had left.
  for _ = 1, 2 do
    complete(task)
    if is_intact(task) then return files.sync(task.path) end
    files.remove(task.path)
  end
  refuse(task, "its checksum is not the one that the server announced")
end

return download
