--- Saving a folder of texts and tensors. In an MPI job every process calls it: they gather the sharded tensors one at
--- a time, the main process alone writes, and all return or raise together.

local changes = require("lunatensor.tensor.changes")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local staging = require("lunatensor.util.staging")
local tables = require("lunatensor.util.tables")

local folder = {}

--- What goes in a safetensors file.
---@class lt.TensorContents
---@field tensors table<string, lt.Tensor>
---@field metadata? table<string, string>
---@field alignment? integer of the data's start
---@field encode? fun(tensors: table): table, table gives the tensors and metadata to store in their place

---@alias lt.FileContents string|lt.TensorContents

local function needs_others(contents)
  for _, x in pairs(type(contents) == "table" and contents.tensors or {}) do
    if sharding.spans_processes(x) then return true end
  end
  return false
end

local function discard() end

local function stream(contents, write)
  if not contents.encode then return safetensors.stream(contents.tensors, contents.metadata, write) end
  local tensors, metadata = contents.encode(contents.tensors)
  errors.finally(safetensors.stream, function()
    for name, x in pairs(tensors) do
      if x ~= contents.tensors[name] then x:close() end
    end
  end, tensors, metadata, write, contents.alignment)
end

--- A failure to write is held back to the end of the file, since the others go on gathering.
local function stream_to_the_end(contents, write)
  local written, problem = true, nil
  stream(contents, function(bytes)
    if written then
      written, problem = pcall(write, bytes)
    end
  end)
  if not written then error(problem, 0) end
end

local function write_files(write_file, all, gathered)
  for name, contents in tables.sorted_pairs(all) do
    write_file(name, function(write)
      if type(contents) == "string" then return write(contents) end
      if not needs_others(contents) then return stream(contents, write) end
      gathered[name] = true
      stream_to_the_end(contents, write)
    end)
  end
end

local function write_together(caller, path, all, is_stale, verify)
  local group, gathered = groups.world, {}
  local function fill(write_file)
    write_files(write_file, all, gathered)
    verify()
  end
  if not group.transport or scope.current().alone then return staging.write(path, fill, is_stale) end
  local written, problem = true, nil
  groups.exchange(caller, group)
  if groups.leads(group) then
    written, problem = pcall(staging.write, path, fill, is_stale)
  end
  for name, contents in tables.sorted_pairs(all) do
    if needs_others(contents) and not gathered[name] then stream(contents, discard) end
  end
  groups.exchange(caller, group, nil, not written and problem or nil)
end

--- The same files, with each tensor exchanged for what `exchange` gives.
local function map_tensors(all, exchange)
  local mapped = tables.merge(all)
  for name, contents in pairs(all) do
    if type(contents) == "table" then
      mapped[name] = tables.merge(contents, { tensors = {} })
      for key, x in pairs(contents.tensors) do
        mapped[name].tensors[key] = exchange(x)
      end
    end
  end
  return mapped
end

--- Writes all of the files, or raises and leaves the folder as it was. The tensors are saved as they are at one moment,
--- though other jobs may train or change them meanwhile.
---@param caller string
---@param path string
---@param all table<string, lt.FileContents> by name
---@param is_stale? fun(name: string): any accepts the old files that should go
function folder.write(caller, path, all, is_stale)
  local tensors = {}
  map_tensors(all, function(x)
    tensors[#tensors + 1] = x
  end)
  changes.reading(caller, tensors, function(stand_ins, verify)
    local held = map_tensors(all, function(x)
      return stand_ins[x]
    end)
    write_together(caller, path, held, is_stale, verify)
  end)
end

return folder
