--- Writing several files of a folder as one, even if the process is killed or the power fails.
---
--- The files gather in a hidden staging folder, with a manifest. One rename makes that `.saving`, and from then on the
--- save counts: its files move into place, and until the last has, `locate` reads the folder through the manifest.
--- The next save finishes what a killed one left. Other programs know nothing of this, so the old files all go before
--- the first new one comes, and the config goes first and comes last: they find a whole model or none.

local core = require("lunatensor.util.core")
local coroutines = require("lunatensor.util.coroutines")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local staging = {}

local SAVING, MANIFEST, VERSION = ".saving", ".manifest.json", 1
local CONFIGS = { "tokenizer_config.json", "adapter_config.json", "graph.json", "config.json" }

---@class lt.Manifest
---@field version integer
---@field written string[] in the order in which they move
---@field removed string[] names in the folder itself

local function is_name_list(names, may_nest)
  for _, name in ipairs(tables.is_list(names) and names or { false }) do
    if not (type(name) == "string" and files.stays_inside(name) and (may_nest or not name:find("/"))) then
      return false
    end
  end
  return true
end

---@return lt.Manifest?
local function unfinished_save(folder)
  local path = files.join(folder, SAVING, MANIFEST)
  if not files.is_file(path) then return nil end
  local manifest = json.read(path)
  local known = type(manifest) == "table" and manifest.version == VERSION
  if not (known and is_name_list(manifest.written, true) and is_name_list(manifest.removed)) then
    errors.raise("%s is damaged, or was written by a newer lunatensor", path)
  end
  return manifest
end

--- Where a file of the folder's last save is; nil if there is no such file.
---@param folder string
---@param name string
---@return string?
function staging.locate(folder, name)
  local manifest, path = unfinished_save(folder), files.join(folder, name)
  if manifest and tables.find(manifest.written, name) then
    local staged = files.join(folder, SAVING, name)
    if files.is_file(staged) then return staged end
  elseif manifest and tables.find(manifest.removed, name:match("^[^/]*")) then
    return nil
  end
  return files.is_file(path) and path or nil
end

--- It may be repeated from any point.
local function move_into_place(folder, manifest)
  local waiting = {}
  for _, name in ipairs(manifest.written) do
    waiting[#waiting + 1] = files.is_file(files.join(folder, SAVING, name)) and name or nil
  end
  for i = #waiting, 1, -1 do
    files.remove(files.join(folder, waiting[i]))
  end
  for _, name in ipairs(manifest.removed) do
    files.remove(files.join(folder, name))
  end
  for _, name in ipairs(waiting) do
    files.make_folder((files.split(files.join(folder, name))))
    files.rename(files.join(folder, SAVING, name), files.join(folder, name))
  end
  files.sync_folder(folder)
end

local function finish(folder, manifest)
  if manifest then move_into_place(folder, manifest) end
  files.remove(files.join(folder, SAVING))
end

--- A coroutine of its own is no job, so `body` never pauses, and cannot keep another job of this process waiting.
local function exclusively(folder, body)
  local lock = files.join(folder, SAVING .. ".lock")
  files.lock(lock, function()
    local ok, message = coroutines.resume(coroutines.create(body))
    files.remove(lock)
    if not ok then error(message, 0) end
  end)
end

local function configs_last(names)
  local ordered = {}
  for _, name in ipairs(names) do
    ordered[#ordered + 1] = not tables.find(CONFIGS, name) and name or nil
  end
  for _, name in ipairs(CONFIGS) do
    ordered[#ordered + 1] = tables.find(names, name) and name
  end
  return ordered
end

local function stale_names(folder, written, is_stale)
  local stale, kept = {}, {}
  for _, name in ipairs(written) do
    kept[name:match("^[^/]*")] = true
  end
  for _, name in ipairs(is_stale and files.list(folder) or {}) do
    if not kept[name] and is_stale(name) then stale[#stale + 1] = name end
  end
  return stale
end

local function check_place(folder, name)
  local path = files.join(folder, name)
  if files.is_folder(path) then errors.raise("cannot write '%s': a folder has that name", path) end
  for slash in name:gmatch("()/") do
    local above = files.join(folder, name:sub(1, slash - 1))
    if files.is_file(above) then errors.raise("cannot make the folder '%s': a file has that name", above) end
  end
end

local function commit(folder, hidden, written, is_stale)
  finish(folder, unfinished_save(folder))
  for _, name in ipairs(written) do
    check_place(folder, name)
  end
  local manifest = { version = VERSION, written = json.array(configs_last(written)) }
  manifest.removed = json.array(stale_names(folder, written, is_stale))
  json.write(files.join(hidden, MANIFEST), manifest)
  files.sync_folder(hidden)
  files.rename(hidden, files.join(folder, SAVING))
  files.sync_folder(folder)
  finish(folder, manifest)
end

--- The file whose permissions a new one takes: the one that it replaces, or else a stale one of its kind.
local function predecessor(folder, name, is_stale)
  local same, suffix = staging.locate(folder, name), name:match("%.[^./]*$")
  for _, old in ipairs(not same and is_stale and files.list(folder) or {}) do
    if old:match("%.[^./]*$") == suffix and is_stale(old) then return staging.locate(folder, old) end
  end
  return same
end

local function stage(folder, hidden, fill, is_stale)
  local written = {}
  core.make_folder(hidden)
  local ok, message = pcall(fill, function(name, contents)
    local path = files.join(hidden, name)
    if name:find("/") then files.make_folder((files.split(path))) end
    files.write(path, contents, predecessor(folder, name, is_stale))
    written[#written + 1] = name
  end)
  if not ok then error(type(message) == "string" and message:gsub("/%.staging%-%x+", "") or message, 0) end
  exclusively(folder, function()
    commit(folder, hidden, written, is_stale)
  end)
end

--- Writes several files of a folder, all or none. `fill(write)` calls `write(name, contents)` for each, with contents
--- as for `files.write`. Other files stay, except those whose names `is_stale` accepts.
---@param folder string made if it is missing
---@param fill fun(write: fun(name: string, contents: string|function))
---@param is_stale? fun(name: string): any
function staging.write(folder, fill, is_stale)
  local existed, hidden = files.exists(folder), files.join(folder, ".staging-" .. core.unique_word())
  files.make_folder(folder)
  files.remove_abandoned(folder)
  errors.finally(
    files.lock,
    function(succeeded)
      files.remove(hidden)
      files.remove(hidden .. ".lock")
      if not succeeded and not existed and #files.list(folder) == 0 then files.remove(folder) end
    end,
    hidden .. ".lock",
    function()
      stage(folder, hidden, fill, is_stale)
    end
  )
end

return staging
