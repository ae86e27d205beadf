--- Reading and writing safetensors files, and checkpoints made of several.

local binary_file = require("lunatensor.io.binary_file")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local header = require("lunatensor.io.safetensors_header")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local scope = require("lunatensor.tensor.scope")
local numbers = require("lunatensor.io.numbers")
local shapes = require("lunatensor.tensor.sizes.shapes")
local source = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

local safetensors = {}

local WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"

--- Knows the names, shapes and dtypes of stored tensors, and touches a tensor's data only when asked for it.
---@class lt.TensorReader: lt.WeightReader
---@field label string
---@field names string[] sorted
---@field entries table<string, lt.StoredTensor>
---@field metadata table<string, string>
---@field package files lt.BinaryFile[]
---@field package file_of table<string, lt.BinaryFile>
local Reader = { __name = "safetensors reader" }
Reader.__index = Reader

local function hold(reader, file)
  reader.files[#reader.files + 1] = file
  return file
end

-- Takes in a file's tensors, but for those that `belongs` refuses.
local function add_file(reader, file, belongs)
  local entries, metadata = header.parse(file.label, file.size, function(...)
    return file:read(...)
  end)
  for _, entry in ipairs(entries) do
    if not belongs or belongs(entry.name) then
      reader.entries[entry.name], reader.file_of[entry.name] = entry, file
    end
  end
  reader.metadata = tables.merge(metadata, reader.metadata)
end

local function read_weight_map(origin, index)
  origin:need(index)
  local weight_map, shards = origin:json(index).weight_map, {}
  if not json.is_object(weight_map) then errors.raise("%s has no weight_map", origin:label(index)) end
  for name, shard in pairs(weight_map) do
    if type(shard) ~= "string" then errors.raise("%s names no file for '%s'", origin:label(index), name) end
    shards[shard] = true
  end
  return weight_map, tables.sorted_keys(shards)
end

local function add_shards(reader, origin, index)
  local weight_map, shards = read_weight_map(origin, index)
  for _, shard in ipairs(shards) do
    add_file(reader, hold(reader, binary_file.open_in(origin, shard)), function(name)
      return (weight_map[name] or shard) == shard
    end)
  end
  for name, shard in pairs(weight_map) do
    if not reader.entries[name] then
      errors.raise("%s has no tensor '%s', though %s puts it there", origin:label(shard), name, index)
    end
  end
end

local function new_reader(label, fill)
  local reader = setmetatable({ label = label, entries = {}, file_of = {}, files = {}, metadata = {} }, Reader)
  errors.finally(fill, function(succeeded)
    if not succeeded then reader:close() end
  end, reader)
  reader.names = tables.sorted_keys(reader.entries)
  return reader
end

--- Opens a source's file: safetensors, or, if its name ends in ".json", the index of several.
---@param origin lt.Source
---@param name string
---@return lt.TensorReader
function safetensors.open_in(origin, name)
  return new_reader(origin:label(name), function(reader)
    if name:find("%.json$") then return add_shards(reader, origin, name) end
    add_file(reader, hold(reader, binary_file.open_in(origin, name)))
  end)
end

--- Opens a file on disk, of either kind.
---@param path string
---@return lt.TensorReader
function safetensors.open(path)
  if not (path:find("%.json$") and files.is_file(path)) then
    return new_reader(path, function(reader)
      add_file(reader, hold(reader, binary_file.open(path, path)))
    end)
  end
  local folder, name = files.split(path)
  return safetensors.open_in(source.open(folder), name)
end

--- Opens a model's weights, in one file or in several.
---@param origin lt.Source
---@return lt.TensorReader
function safetensors.open_checkpoint(origin)
  if origin:has(WEIGHTS) then return safetensors.open_in(origin, WEIGHTS) end
  if origin:has(INDEX) then return safetensors.open_in(origin, INDEX) end
  if origin:has("pytorch_model.bin") or origin:has("pytorch_model.bin.index.json") then
    errors.raise(
      "%s has its weights only as a PyTorch pickle, pytorch_model.bin: to convert it, load it in Python with "
        .. "transformers' from_pretrained and call save_pretrained, which writes %s",
      origin.name,
      WEIGHTS
    )
  end
  return safetensors.open_in(origin, WEIGHTS)
end

--- Whether a source holds a model's weights.
---@param origin lt.Source
---@return boolean
function safetensors.has_checkpoint(origin)
  return origin:has(WEIGHTS) or origin:has(INDEX)
end

--- Whether a file of that name is part of a model's weights, and so stale once new ones are saved beside it.
---@param name string
---@return boolean
function safetensors.is_checkpoint_file(name)
  return name == WEIGHTS or name == INDEX or name:find("^model%-[0-9]+%-of%-[0-9]+%.safetensors$") ~= nil
end

--- A stored tensor. That of a mapped file is not copied, so a slice of it reads only its own pages, and two
--- calls give tensors that share their elements.
---@param name string
---@return lt.Tensor
function Reader:tensor(name)
  local entry, file = self.entries[name], self.file_of[name]
  if not entry then errors.raise("%s has no tensor '%s'", self.label, name) end
  if not file then errors.raise("the reader of %s is closed", self.label) end
  if not entry.dtype then
    errors.raise("%s: '%s' is stored as %s, a dtype that lunatensor lacks", file.label, name, entry.stored_as)
  end
  local shape = shapes.validate(("%s: '%s'"):format(file.label, name), entry.shape)
  local foreign = header.CONVERTED[entry.stored_as]
  if foreign then return numbers.convert(file:tensor(entry.offset, { entry.bytes }, "uint8"), foreign, shape) end
  return file:tensor(entry.offset, shape, entry.dtype)
end

--- The tensors that it gave stay usable.
function Reader:close()
  for _, file in ipairs(self.files) do
    file:close()
  end
  self.files, self.file_of = {}, {}
end

Reader.__close = Reader.close

function Reader:__tostring()
  return ("%s (%d tensors)"):format(self.label, #self.names)
end

--- Gives a tensor, or each piece of it, memory of its own if it is still in a mapped file. Whoever shortens or writes
--- over that file would otherwise change the tensor, or kill the process with SIGBUS.
---@param x lt.Tensor
function safetensors.unmap(x)
  for _, part in ipairs(class.parts(x)) do
    local mapped = class.native(part)
    if mapped and mapped:is_mapped() then
      local layout = packing.of(part)
      local elements = layout and packing.as_bytes(part) or part
      local copy = scope.outside(ops.copy, elements)
      memory.release_pages(part)
      class.native(elements):close()
      class.rebind(part, layout and packing.from_bytes(copy, part._shape, layout) or copy)
      mapped:close()
    end
  end
  class.outdate(x)
end

---@class lt.SafetensorsLoadOptions
---@field mmap? boolean leave the data in the file, which then must not change, to be read as it is used

--- The tensors of a file, or of the files that a "model.safetensors.index.json" lists, by name.
---@param path string
---@param options? lt.SafetensorsLoadOptions
---@return table<string, lt.Tensor> tensors
---@return table<string, string> metadata
function safetensors.load(path, options)
  local mmap = check.options("safetensors.load", options, { mmap = check.boolean }).mmap
  local reader, tensors = safetensors.open(check.argument("safetensors.load", "the path", path, check.path)), {}
  errors.finally(function()
    for _, name in ipairs(reader.names) do
      tensors[name] = reader:tensor(name)
      if not mmap then safetensors.unmap(tensors[name]) end
      jobs.pause()
    end
  end, function()
    reader:close()
  end)
  return tensors, reader.metadata
end

local function check_map(what, map, kind)
  for key, value in pairs(map) do
    check.argument("safetensors.save", "each name in " .. what, key, check.string)
    check.argument("safetensors.save", ("'%s' in %s"):format(key, what), value, kind)
  end
end

--- Calls `write` with each piece of the file that would hold these tensors.
---@param tensors table<string, lt.Tensor>
---@param metadata? table<string, string>
---@param write fun(bytes: string)
---@param alignment? integer of the data's start; 8 by default
function safetensors.stream(tensors, metadata, write, alignment)
  local entries = {}
  for name, x in pairs(tensors) do
    entries[#entries + 1] = { name = name, dtype = x:dtype(), shape = x:shape() }
  end
  write(header.format(entries, tables.merge({ format = "pt" }, metadata), alignment))
  for _, entry in ipairs(entries) do
    memory.write_bytes(tensors[entry.name], write)
  end
end

local TENSORS = check.kind("a table of tensors by name", function(v)
  return type(v) == "table" and not class.is(v)
end)

---@class lt.SafetensorsOptions
---@field metadata? table<string, string>

--- Writes the whole file, or raises and leaves the old one as it was.
---@param path string
---@param tensors table<string, lt.Tensor>
---@param options? lt.SafetensorsOptions
function safetensors.save(path, tensors, options)
  check.argument("safetensors.save", "the path", path, check.path)
  check_map("the tensors", check.argument("safetensors.save", "the second argument", tensors, TENSORS), class.kind)
  local metadata = check.options("safetensors.save", options, { metadata = check.table }).metadata
  check_map("the metadata", metadata or {}, check.string)
  local list = tables.map(tables.sorted_keys(tensors), function(name)
    return tensors[name]
  end)
  changes.reading("safetensors.save", list, function(stand_ins, verify)
    local held = {}
    for name, x in pairs(tensors) do
      held[name] = stand_ins[x]
    end
    files.write(path, function(write)
      safetensors.stream(held, metadata, write)
      verify()
    end)
  end)
  files.remove_abandoned((files.split(path)))
end

--- `lt.safetensors`.
safetensors.public = { load = safetensors.load, save = safetensors.save }

return safetensors
