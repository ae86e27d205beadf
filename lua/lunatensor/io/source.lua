--- The one way that models and tokenizers get their files: from a folder, a host's buffers, or the Hub.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local staging = require("lunatensor.util.staging")
local tables = require("lunatensor.util.tables")
local wrong_files = require("lunatensor.io.wrong_files")

local source = {}

--- Where a source's files are. `fetch` gives a file's path, or else its contents, or neither if there is none.
---@class lt.Store
---@field has fun(self: lt.Store, file: string): boolean
---@field fetch fun(self: lt.Store, file: string): string?, (string|lt.Tensor)?
---@field list? fun(self: lt.Store): string[] the names of all its files
---@field immutable? boolean nothing ever writes to its files
---@field caveat? string why a file that it lacks may exist all the same

---@class lt.Source
---@field name string
---@field revision? string the one that was asked of the Hub, unless that is "main"
---@field subfolder? string
---@field package choose? fun(file: string): lt.Source
---@field package store lt.Store
local Source = { __name = "source" }
Source.__index = Source

---@class lt.SourceOptions
---@field revision? string a branch, a tag or a commit of the Hub's repository; "main" by default
---@field subfolder? string where the files are inside the repository or the folder
---@field local_files_only? boolean use the cache and never the network
---@field progress? fun(done: integer, total: integer, file: string) told of downloaded bytes, in place of the bar

--- The schema of those options, for callers that take them among their own.
source.OPTIONS =
  { revision = check.path, subfolder = check.string, local_files_only = check.boolean, progress = check.callable }

local NAME = check.either(check.path, check.table)
NAME.expected = "a Hub name, a folder, or a table of file contents by name"

local function folder_store(folder)
  if not files.is_folder(folder) then
    errors.raise(files.exists(folder) and "'%s' is a file: give its folder" or "there is no folder '%s'", folder)
  end
  local store, stamps = {}, {}
  local function stamp_of(file)
    local path = staging.locate(folder, file)
    return path and files.stamp(path) or false, path
  end
  -- A load that is spread over a job's steps, or races another process, must not take its files from two saves.
  function store:fetch(file)
    local stamp, path = stamp_of(file)
    if stamps[file] == nil then stamps[file] = stamp end
    for name, seen in pairs(stamps) do
      if stamp_of(name) ~= seen then
        errors.raise("%s changed while its folder was being read: try again", files.join(folder, name))
      end
    end
    return path
  end
  function store:has(file)
    return self:fetch(file) ~= nil
  end
  return store
end

local function is_bytes(value)
  return type(value) == "string" or (class.is(value) and value._dtype == "uint8" and #value._shape == 1)
end

local function buffer_store(buffers)
  for file, contents in pairs(buffers) do
    if type(file) ~= "string" or not is_bytes(contents) then
      local message = "a table of files must map names to strings or to uint8 tensors of one axis, not %s to %s"
      errors.raise(message, errors.describe(file), errors.describe(contents))
    end
  end
  local store = {}
  function store:has(file)
    return buffers[file] ~= nil
  end
  function store:fetch(file)
    return nil, buffers[file]
  end
  return store
end

local function is_on_hub(name)
  return type(name) == "string"
    and not (name:find("^[/.\\]") or name:find("^%a:") or files.is_folder(name) or files.is_file(name))
end

local function open_store(name, options)
  if is_on_hub(name) then return require("lunatensor.io.hub.repository").open(name, options) end
  return type(name) == "table" and buffer_store(name) or folder_store(name)
end

local function inner_store(outer, subfolder)
  if not files.stays_inside(subfolder) then
    errors.raise("load: subfolder must be a path inside the model's files, not %s", errors.describe(subfolder))
  end
  local store = setmetatable({}, { __index = outer })
  function store:has(file)
    return outer:has(files.join(subfolder, file))
  end
  function store:fetch(file)
    return outer:fetch(files.join(subfolder, file))
  end
  store.list = outer.list
    and function()
      local inside = {}
      for _, file in ipairs(outer:list()) do
        inside[#inside + 1] = file:sub(1, #subfolder + 1) == subfolder .. "/" and file:sub(#subfolder + 2) or nil
      end
      return inside
    end
  return store
end

--- A name that starts with "/" or ".", or that is a folder, never goes to the Hub. A source is returned as it is.
---@param name string|table<string, string|lt.Tensor>|lt.Source
---@param options? lt.SourceOptions
---@return lt.Source
function source.open(name, options)
  if getmetatable(name) == Source then
    return name --[[@as lt.Source]]
  end
  check.argument("load", "the name", name, NAME)
  options = check.options("load", options, source.OPTIONS)
  local opened = { name = type(name) == "string" and name or "(buffers)", store = open_store(name, options) }
  opened.subfolder = options.subfolder and options.subfolder:match("^(.*[^/])/*$")
  if opened.subfolder then opened.store = inner_store(opened.store, opened.subfolder) end
  opened.revision = is_on_hub(name) and options.revision ~= "main" and options.revision or nil
  return setmetatable(opened, Source)
end

--- A source with the name of `base`, each of whose files comes from the source that `choose` gives for it.
---@param base lt.Source
---@param choose fun(file: string): lt.Source
---@return lt.Source
function source.layered(base, choose)
  local store = { caveat = base.store.caveat }
  function store:has(file)
    return choose(file).store:has(file)
  end
  function store:fetch(file)
    return choose(file).store:fetch(file)
  end
  return setmetatable(tables.merge(base, { store = store, choose = choose }), Source)
end

-- Index files and configs name other files, and nobody has vouched for them.
local function checked(self, file)
  if type(file) == "string" and files.stays_inside(file) then return file end
  errors.raise("%s: %s is not the name of a file inside it", self.name, errors.describe(file))
end

--- A file's name, for messages.
---@param file string
---@return string
function Source:label(file)
  local owner = self.choose and self.choose(file) or self
  return files.join(owner.name, owner.subfolder or "", file)
end

--- Whether it has that file. This downloads nothing.
---@param file string
---@return boolean
function Source:has(file)
  return self.store:has(checked(self, file))
end

--- Whether nothing ever writes to that file, so that it can stay mapped.
---@param file string
---@return boolean
function Source:is_immutable(file)
  return (self.choose and self.choose(file) or self).store.immutable == true
end

--- The names of all its files if it is on the Hub, and otherwise nil.
---@return string[]?
function Source:list()
  return self.store.list and self.store:list()
end

--- Raises unless it has that file.
---@param file string
function Source:need(file)
  if not self:has(file) then
    local path = self.subfolder and files.join(self.subfolder, file) or file
    errors.raise("%s has no %s%s", self.name, path, self.store.caveat or "")
  end
end

--- Where the file is on disk, after downloading it if need be. Nil if there is none, and for a host's buffers.
---@param file string
---@return string?
function Source:path(file)
  return (self.store:fetch(checked(self, file)))
end

--- The tensor that holds a file's bytes, if the host gave one.
---@param file string
---@return lt.Tensor?
function Source:tensor(file)
  local _, contents = self.store:fetch(checked(self, file))
  return type(contents) == "table" and contents or nil
end

--- The file's contents, or nil if there is none.
---@param file string
---@return string?
function Source:read(file)
  local path, held = self.store:fetch(checked(self, file))
  local contents = path and files.read(path) or type(held) == "table" and held:to_bytes() or held --[[@as string?]]
  if contents then wrong_files.refuse(self:label(file), contents) end
  return contents
end

--- The object or list in a JSON file, or nil if there is no such file.
---@param file string
---@param options? lt.JsonDecodeOptions
---@return table?
function Source:json(file, options)
  local text = self:read(file)
  if not text then return nil end
  local value = json.decode(text, self:label(file), options)
  if type(value) ~= "table" or value == json.null then
    errors.raise("%s must hold a JSON object, not %s", self:label(file), errors.describe(value))
  end
  return value
end

function Source:__tostring()
  return "source " .. self.name
end

return source
