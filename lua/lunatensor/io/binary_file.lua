--- A file of tensors, mapped from disk or held by a host. Nothing is read until it is asked for.

local class = require("lunatensor.tensor")
local memory = require("lunatensor.tensor.memory")

local binary_file = {}

---@class lt.BinaryFile
---@field label string
---@field size integer
---@field package mapping? lt.Native
---@field package contents? string
local File = {}
File.__index = File

---@param label string
---@param path? string
---@param contents? string|lt.Tensor if there is no path
---@return lt.BinaryFile
function binary_file.open(label, path, contents)
  local file = setmetatable({ label = label }, File)
  if path then
    file.mapping, file.size = memory.map(path)
  elseif type(contents) == "table" and class.is(contents) then
    file.size = contents:size(1) --[[@as integer]]
    file.mapping = memory.readable("load", contents):view("uint8", { file.size }, nil, 0)
  elseif type(contents) == "string" then
    file.contents, file.size = contents, #contents
  end
  return file
end

--- One of a source's files.
---@param origin lt.Source
---@param name string
---@return lt.BinaryFile
function binary_file.open_in(origin, name)
  origin:need(name)
  local path = origin:path(name)
  return binary_file.open(origin:label(name), path, not path and (origin:tensor(name) or origin:read(name)) or nil)
end

--- Up to `count` bytes, after the first `offset`.
---@param offset integer
---@param count integer
---@return string
function File:read(offset, count)
  return self.mapping and self.mapping:read_bytes(offset, count) or self.contents:sub(offset + 1, offset + count)
end

--- The dense tensor that starts there. It is copied only out of a Lua string, or if it is not aligned.
---@param offset integer
---@param shape integer[]
---@param dtype lt.Dtype
---@return lt.Tensor
function File:tensor(offset, shape, dtype)
  if self.mapping then return memory.from_mapping(self.mapping, offset, shape, dtype) end
  return memory.from_string(self.contents, offset, shape, dtype)
end

--- The tensors that it gave stay usable.
function File:close()
  if self.mapping then self.mapping:close() end
end

return binary_file
