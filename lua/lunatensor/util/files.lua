--- Files and folders, without `io` or a shell. Every failure raises, naming the path and the system's reason.

local core = require("lunatensor.util.core")
local environment = require("lunatensor.util.environment")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local files = {}

-- The collector works in proportion to each allocation, so a larger piece could outlast a job's step.
local CHUNK = 32 * 1024

--- The path with "/" between its names, where Windows also allows a backslash.
local function with_slashes(path)
  return core.system == "windows" and path:gsub("\\", "/") or path
end

--- Two slashes at the start stay on Windows, where they name a network share.
---@param ... string
---@return string
function files.join(...)
  local path = with_slashes(table.concat({ ... }, "/"))
  local is_share = core.system == "windows" and with_slashes(...):find("^//")
  return (is_share and "/" or "") .. path:gsub("//+", "/")
end

--- The folder that holds a path, and its last name.
---@param path string
---@return string folder
---@return string name
function files.split(path)
  path = with_slashes(path)
  local folder, name = path:match("^(.-)/+([^/]+)/*$")
  if not folder then return ".", (path:gsub("/+$", "")) end
  return folder == "" and "/" or folder, name
end

--- Whether a path from an untrusted file stays below the folder that it is joined to.
---@param name string
---@return boolean
function files.stays_inside(name)
  for part in (name .. "/"):gmatch("([^/]*)/") do
    if part == "" or part == "." or part == ".." then return false end
  end
  if core.system == "windows" and name:find(":") then return false end -- a drive, or a stream of another file
  return not name:find("[%z\1-\31\\]")
end

---@param path string
---@return boolean
function files.exists(path)
  return core.file_status(path, true) ~= nil
end

---@param path string
---@return boolean
function files.is_folder(path)
  return core.file_status(path, true) == "folder"
end

---@param path string
---@return boolean
function files.is_file(path)
  return core.file_status(path, true) == "file"
end

--- A file's size in bytes, or nil if there is no such file.
---@param path string
---@return integer?
function files.size(path)
  local kind, size = core.file_status(path, true)
  return kind == "file" and size or nil
end

--- A text that differs once a file has been written or replaced; nil if there is no such file.
---@param path string
---@return string?
function files.stamp(path)
  local kind, size, modified = core.file_status(path, true)
  return kind and ("%.0f %a"):format(size, modified)
end

--- The absolute form of a path that exists, with links resolved.
files.real_path = core.real_path

--- The names in a folder, in bytewise order.
---@param folder string
---@return string[]
function files.list(folder)
  local names = core.list_folder(folder)
  table.sort(names, tables.bytewise)
  return names
end

--- The files below a folder, as paths from it.
---@param folder string
---@return string[]
function files.list_tree(folder)
  local found = {}
  for _, name in ipairs(files.list(folder)) do
    local path = files.join(folder, name)
    if core.file_status(path, false) == "folder" then
      tables.extend(
        found,
        tables.map(files.list_tree(path), function(inner)
          return files.join(name, inner)
        end)
      )
    else
      found[#found + 1] = name
    end
  end
  return found
end

--- Calls `body(file)` and closes the file, whatever happens.
local function using(file, body)
  return errors.finally(body, function()
    file:close()
  end, file)
end

--- Calls `consume` with each piece of a file in turn.
---@param path string
---@param consume fun(bytes: string)
function files.read_chunks(path, consume)
  using(core.open_file(path, "read"), function(file)
    for bytes in
      function()
        return file:read(CHUNK)
      end
    do
      consume(bytes)
      if #bytes < CHUNK then return end
      jobs.pause()
    end
  end)
end

--- A file's contents, or only its first `limit` bytes.
---@param path string
---@param limit? integer
---@return string
function files.read(path, limit)
  if limit then
    return using(core.open_file(path, "read"), function(file)
      return file:read(limit)
    end)
  end
  local chunks = {}
  files.read_chunks(path, function(bytes)
    chunks[#chunks + 1] = bytes
  end)
  return table.concat(chunks)
end

--- Adds to the end of a file, which it makes if need be.
---@param path string
---@param bytes string
function files.append(path, bytes)
  using(core.open_file(path, "append"), function(file)
    file:write(bytes)
  end)
end

--- Returns once a file's contents are on the disk.
---@param path string
function files.sync(path)
  using(core.open_file(path, "append"), function(file)
    file:sync()
  end)
end

--- `sync_folder(path)` returns once the names in a folder are on the disk.
files.sync_folder = core.sync_folder

--- Makes a folder and any that are missing above it.
---@param path string
function files.make_folder(path)
  if files.is_folder(path) then return end
  local parent = files.split(path)
  if not files.exists(parent) then files.make_folder(parent) end
  if not core.make_folder(path) and not files.is_folder(path) then
    errors.raise("cannot make the folder '%s': a file has that name", path)
  end
end

--- Removes a file, a link, or a folder with all that it holds. It follows no link, and a missing path is fine.
---@param path string
function files.remove(path)
  path = path:gsub("(.)/+$", "%1")
  if core.file_status(path, false) == "folder" then
    for _, name in ipairs(core.list_folder(path)) do
      files.remove(files.join(path, name))
    end
  end
  core.remove_path(path)
end

--- `rename(from, to)` replaces a file at `to` in one step.
files.rename = core.rename_path

local function hidden_name(folder, purpose)
  return files.join(folder, "." .. purpose .. "-" .. core.unique_word())
end

--- Makes `path` a symbolic link to `target`, in place of any file there.
---@param target string
---@param path string
function files.symlink(target, path)
  local draft = hidden_name(files.split(path), "link")
  core.make_link(target, draft)
  errors.finally(files.rename, function()
    core.remove_path(draft)
  end, draft, path)
end

--- A new, empty folder that only this user can enter. The caller removes it.
---@return string
function files.temporary_folder()
  local path = files.join(environment.get("TMPDIR") or "/tmp", "lunatensor-" .. core.unique_word())
  core.make_folder(path, true)
  return path
end

--- Waits for that long. In a job it uses up the steps, and never more than them.
---@param seconds number
function files.wait(seconds)
  local finish = core.clock() + seconds
  repeat
    core.sleep(math.min(finish, (jobs.deadline())) - core.clock())
    jobs.pause()
  until core.clock() >= finish
end

--- Calls `body` while it holds the lock file `path`, waiting for any other process or job that holds it. On a
--- file system without locks it goes ahead.
---@param path string
---@param body function
---@return any ...
function files.lock(path, body)
  return using(core.open_file(path, "append"), function(file)
    while file:try_lock() == false do
      files.wait(0.02)
    end
    return body()
  end)
end

--- Writes a whole file or nothing: on any failure the old file stays as it was, and so do its mappings.
--- `contents` is a string, or a function that is given `write` and calls it with each piece.
---@param path string
---@param contents string|fun(write: fun(bytes: string))
---@param like? string the file whose permissions it takes; by default the one that it replaces
function files.write(path, contents, like)
  using(core.open_draft(hidden_name(files.split(path), "draft"), like or path), function(draft)
    draft:try_lock() -- Tells `remove_abandoned` that it is in use.
    local function attempt(method, bytes)
      local ok, message = pcall(method, draft, bytes)
      if not ok then errors.raise("cannot write '%s': %s", path, tostring(message):match("[^:]*$"):sub(2)) end
    end
    local function write(bytes)
      attempt(draft.write, bytes)
      jobs.pause()
    end
    if type(contents) == "string" then
      write(contents)
    else
      contents(write)
    end
    attempt(draft.sync)
    draft:keep(path)
  end)
end

--- Whether no process holds that lock. Where there are no locks, nobody can tell.
local function is_free(path)
  return using(core.open_file(path, "append"), function(file)
    return file:try_lock()
  end)
end

--- Removes the drafts and staging folders of writers that were killed. A living one holds a lock.
---@param folder string
function files.remove_abandoned(folder)
  local listed, names = pcall(files.list, folder)
  for _, name in ipairs(listed and names or {}) do
    local staged = name:match("^(%.staging%-%x+)%.lock$") or name:match("^%.staging%-%x+$")
    local lock = files.join(folder, staged and staged .. ".lock" or name)
    if staged or name:find("^%.draft%-%x+$") then
      pcall(function() -- It may be another user's.
        if not is_free(lock) then return end
        if staged then files.remove(files.join(folder, staged)) end
        files.remove(lock)
      end)
    end
  end
end

return files
