--- A repository on the Hub, as a store of files. The first answer pins the commit, and every file is of that one.

local cache = require("lunatensor.io.hub.cache")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local download = require("lunatensor.io.hub.download")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local progress = require("lunatensor.util.progress")
local session = require("lunatensor.io.hub.session")
local settings = require("lunatensor.io.hub.settings")
local tables = require("lunatensor.util.tables")

local repository = {}

---@class lt.HubMetadata
---@field commit string
---@field etag string
---@field size integer

---@class lt.HubRepository: lt.Store
---@field name string
---@field revision string
---@field progress? function
---@field settings lt.HubSettings
---@field cache lt.HubCache
---@field session? lt.HubSession
---@field commit? string
---@field cache_only? boolean
---@field known table<string, string|lt.HubMetadata|false> a file's path, what the Hub says of it, or false for none
local Repository = { immutable = true } -- A blob is named by its contents.
Repository.__index = Repository

local REFUSALS = {
  RevisionNotFound = "the Hub has no such revision of it",
  GatedRepo = "it is gated: accept its terms on the Hub, and set HF_TOKEN",
  RepoNotFound = "it is no folder here, and the Hub has no such repository (a private one needs HF_TOKEN)",
}

local function is_repository_name(name)
  local part = "[A-Za-z0-9_][A-Za-z0-9_.-]*"
  local shaped = name:find("^" .. part .. "$") or name:find("^" .. part .. "/" .. part .. "$")
  return shaped and #name < 200 and not name:find("%-%-") and not name:find("%.%.")
end

function Repository:fail(reason)
  local revision = self.revision ~= "main" and (" at revision '%s'"):format(self.revision) or ""
  errors.raise("cannot get '%s'%s: %s", self.name, revision, reason)
end

-- From here on the cache alone answers, if it has the revision at all.
function Repository:use_cache(reason)
  self.commit = self.cache:commit_of(self.revision)
  if not self.commit then self:fail("it is not in the cache, and " .. reason) end
  self.cache_only, self.caveat = true, " in the cache, and " .. reason
end

---@param name string
---@param options lt.SourceOptions
---@return lt.HubRepository
function repository.open(name, options)
  if not is_repository_name(name) then
    errors.raise("%s is neither a folder nor a Hub name such as 'openai-community/gpt2'", errors.describe(name))
  end
  local self = setmetatable({ name = name, revision = options.revision or "main", known = {} }, Repository)
  if not files.stays_inside(self.revision) then self:fail("that is not the name of a branch, a tag or a commit") end
  self.progress, self.settings = options.progress, settings.read()
  self.cache = cache.open(self.settings.cache, name)
  self.commit = cache.is_commit(self.revision) and self.revision or nil
  if options.local_files_only or self.settings.offline then
    self:use_cache((options.local_files_only and "local_files_only" or "HF_HUB_OFFLINE") .. " is set")
  end
  return self
end

local function percent(character)
  return ("%%%02X"):format(character:byte())
end

function Repository:escaped_revision()
  return ((self.commit or self.revision):gsub("[^A-Za-z0-9_.~-]", percent))
end

function Repository:url(file)
  local path = file:gsub("[^A-Za-z0-9_.~/-]", percent)
  return ("%s/%s/resolve/%s/%s"):format(self.settings.endpoint, self.name, self:escaped_revision(), path)
end

-- The Hub speaks of the file in its redirect, and what the storage host says comes second.
-- A redirect's own ETag and length are those of its body.
local function gather(metadata, response)
  local headers, own = response.headers, response.location and {} or response.headers
  local etag, size = headers["x-linked-etag"] or own.etag, headers["x-linked-size"] or own["content-length"]
  metadata.commit = metadata.commit or headers["x-repo-commit"]
  metadata.etag = metadata.etag or (etag and etag:gsub("^W/", ""):gsub('"', ""))
  metadata.size = metadata.size or (size and size:find("^[0-9]+$") and compat.to_integer(tonumber(size)))
  return metadata.commit and metadata.etag and metadata.size
end

-- With the revision in the cache, there is no need to wait for a Hub that is in trouble.
function Repository:head(file, patient)
  local reason, metadata
  if not self.session then
    self.session, reason = session.open(self.settings)
  end
  if not self.session then return { headers = {}, failure = reason }, {} end
  local function attempt()
    metadata = {}
    local function suffices(response)
      return gather(metadata, response)
    end
    return self.session:send({ method = "HEAD", url = self:url(file), suffices = suffices })
  end
  local response = patient and session.persist(attempt) or attempt()
  return response, metadata
end

-- The commit and the ETag become names in the cache, so they are checked as such.
local function is_sound(metadata)
  local etag = metadata.etag or ""
  return cache.is_commit(metadata.commit)
    and metadata.size
    and #etag < 200
    and etag:find("^[A-Za-z0-9][A-Za-z0-9_.-]*$")
end

-- The Hub says 401 both of a repository that it won't show and of a token that it doesn't know.
function Repository:refusal(response)
  local code, message = response.headers["x-error-code"], response.headers["x-error-message"] or ""
  if response.status ~= 401 then return REFUSALS[code] end
  if message:find("Invalid credentials", 1, true) or message:find("expired", 1, true) then
    return "the Hub does not accept the token from HF_TOKEN or the token file: renew it, or remove it"
  end
  return REFUSALS[code] or REFUSALS.RepoNotFound
end

function Repository:explain(response)
  local refusal = self:refusal(response)
  local failure = response.failure or "the answer lacks the commit, ETag or size that a Hub gives"
  return refusal or ("the request to %s failed: %s"):format(self.settings.endpoint:gsub("//[^/]*@", "//"), failure)
end

function Repository:note_absence(file, response)
  local commit = response.headers["x-repo-commit"]
  if response.headers["x-error-code"] and cache.is_commit(commit) then
    self.commit = self.commit or commit
    self.cache:mark_absent(commit, file)
  elseif not self.commit then
    self.caveat = " (or there is no such repository or revision: the server does not say)"
  end
end

-- What the Hub says of a file: its metadata, or false. Nil if the cache has had to take over.
function Repository:ask(file)
  local pinned = self.commit
  local fallback = not pinned and self.cache:commit_of(self.revision)
  local response, metadata = self:head(file, not fallback)
  local code = response.headers["x-error-code"]
  if not response.failure and is_sound(metadata) then
    self.commit, self.caveat = self.commit or metadata.commit, nil
    -- Another job may have pinned an older commit meanwhile, and then the file is asked for again.
    if metadata.commit == self.commit then return metadata end
    if pinned then self:fail("the server answers with another commit than " .. self.commit) end
    return self:ask(file)
  end
  -- Mirrors say 404 with no code, for a missing file and a missing repository alike.
  local bare = response.status == 404 and not code and not (fallback and self.cache:find(fallback, file))
  if code == "EntryNotFound" or bare then
    self:note_absence(file, response)
    return false
  end
  if not fallback or code == "RevisionNotFound" then self:fail(self:explain(response)) end
  -- A busy Hub can still tell whether a file exists, so it is asked again for all that the cache doesn't know.
  if response.status and response.transient then
    self.commit = self.commit or fallback --[[@as string]]
    if self:cached(file) ~= nil then return nil end
    return self:ask(file)
  end
  self:use_cache(self:explain(response))
end

function Repository:cached(file)
  return self.commit and self.cache:find(self.commit, file)
end

function Repository:look_up(file)
  local known = self.known[file] ---@type string|lt.HubMetadata|false|nil
  if known == nil then known = self:cached(file) end
  if known == nil and not self.cache_only then known = self:ask(file) end
  self.known[file] = self:cached(file) or known or false
  return self.known[file]
end

function Repository:download(file, metadata, partial)
  local bar = progress.bar(file, metadata.size, { unit = "bytes", first = files.size(partial) })
  local function report(done)
    jobs.report("download", done, metadata.size)
    if self.progress then return self.progress(done, metadata.size, file) end
    if self.settings.bars then bar:update(done) end
  end
  local task = { session = self.session, url = self:url(file), metadata = metadata, path = partial, report = report }
  task.label = files.join(self.name, file)
  errors.finally(download.run, function()
    bar:close()
  end, task)
end

--- The names of all its files. Only the Hub can tell, since a cache may hold any part of them.
---@return string[]
function Repository:list()
  if self.cache_only then self:fail("its files cannot be listed offline") end
  local opened, reason = session.open(self.settings)
  local url = ("%s/api/models/%s/revision/%s"):format(self.settings.endpoint, self.name, self:escaped_revision())
  local pieces
  local function receive(bytes)
    pieces[#pieces + 1] = bytes
  end
  local response = session.persist(function()
    pieces = {}
    return opened and opened:send({ method = "GET", url = url, receive = receive })
      or { headers = {}, failure = reason }
  end)
  if response.failure then self:fail("its files cannot be listed: " .. self:explain(response)) end
  local label = "the Hub's list of files"
  local about = check.argument(self.name, label, json.decode(table.concat(pieces), label), check.table)
  self.commit = self.commit or cache.is_commit(about.sha) and about.sha or nil
  return tables.map(check.argument(self.name, label, about.siblings, check.list_of(check.table)), function(entry)
    return check.argument(self.name, "a file's name", entry.rfilename, check.string)
  end)
end

function Repository:has(file)
  return self:look_up(file) ~= false
end

function Repository:fetch(file)
  local known = self:look_up(file)
  if not known then return nil end
  local path = type(known) == "string" and known
    or self.cache:store(file, known --[[@as lt.HubMetadata]], function(partial)
      self:download(file, known, partial)
    end)
  self.known[file] = path
  if not self.cache_only then self.cache:set_commit(self.revision, self.commit) end
  return path
end

return repository
