--- One repository's folder in the Hugging Face cache, laid out as huggingface_hub lays it out:
---
---     blobs/{etag}                 the contents
---     snapshots/{commit}/{file}    a relative link to a blob
---     refs/{revision}              a commit
---     .no_exist/{commit}/{file}    a mark that the commit has no such file

local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")

local cache = {}

---@class lt.HubCache
---@field folder string
---@field locks string
local Cache = {}
Cache.__index = Cache

---@param text? string
---@return boolean
function cache.is_commit(text)
  return text ~= nil and #text == 40 and not text:find("[^0-9a-f]")
end

--- Nothing is written until something is stored.
---@param root string
---@param name string the repository
---@return lt.HubCache
function cache.open(root, name)
  local folder = "models--" .. name:gsub("/", "--")
  return setmetatable({ folder = files.join(root, folder), locks = files.join(root, ".locks", folder) }, Cache)
end

local function with_folder(path)
  files.make_folder((files.split(path)))
  return path
end

--- The commit that a revision named when it was last fetched.
---@param revision string
---@return string?
function Cache:commit_of(revision)
  if cache.is_commit(revision) then return revision end
  local path = files.join(self.folder, "refs", revision)
  local commit = files.is_file(path) and files.read(path, 100):match("^[0-9a-f]*") or nil
  return cache.is_commit(commit) and commit or nil
end

--- A cache that is read-only does without, and then needs the Hub to find the revision.
---@param revision string
---@param commit string
function Cache:set_commit(revision, commit)
  if self:commit_of(revision) == commit then return end
  local ok = pcall(function()
    files.write(with_folder(files.join(self.folder, "refs", revision)), commit)
  end)
  if not ok then jobs.pause() end -- Raises again if it was the job's cancellation.
end

function Cache:snapshot_path(commit, file)
  return files.join(self.folder, "snapshots", commit, file)
end

--- The file's path, false if it is known not to exist, or nil.
---@param commit string
---@param file string
---@return string|false|nil
function Cache:find(commit, file)
  local path = self:snapshot_path(commit, file)
  if files.is_file(path) then return path end
  if files.is_file(files.join(self.folder, ".no_exist", commit, file)) then return false end
end

--- The mark only saves a request, so a cache that is read-only does without.
---@param commit string
---@param file string
function Cache:mark_absent(commit, file)
  pcall(function()
    files.append(with_folder(files.join(self.folder, ".no_exist", commit, file)), "")
  end)
end

local function link(blob, path, file, etag)
  local _, depth = file:gsub("/", "")
  -- Where there are no links, the snapshot holds the file itself.
  if not pcall(files.symlink, ("../"):rep(depth + 2) .. "blobs/" .. etag, path) then files.rename(blob, path) end
end

--- Puts a file in the cache and returns its path. Unless its blob is there already, `download(partial)` must
--- complete the file at that path, which may hold the start of it. Other processes wait meanwhile.
---@param file string
---@param metadata lt.HubMetadata
---@param download fun(partial: string)
---@return string
function Cache:store(file, metadata, download)
  local path, blob = self:snapshot_path(metadata.commit, file), files.join(self.folder, "blobs", metadata.etag)
  files.lock(with_folder(files.join(self.locks, metadata.etag .. ".lock")), function()
    if files.is_file(path) then return end
    if files.size(blob) ~= metadata.size then
      download(with_folder(blob .. ".incomplete"))
      files.rename(blob .. ".incomplete", blob)
    end
    link(blob, with_folder(path), file, metadata.etag)
  end)
  return path
end

return cache
