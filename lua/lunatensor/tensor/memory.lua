--- Moving elements between tensors and Lua values, strings and files.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local eager = require("lunatensor.tensor.eager")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local memory = {}

---@return integer
local function byte_count(shape, dtype)
  return shapes.count(shape) * dtypes.bytes[dtype] --[[@as integer]]
end

local DTYPE = check.default(dtypes.kind, "float32")
local CHUNK = 2 ^ 20
local MAPPED_CHUNK = 16 * 1024 * 1024

--- A trace holds `x` as a constant, and hands out a copy: otherwise one call's writes would show in the next.
local function fresh(x)
  if not scope.current().trace then return x end
  x._constant = true
  return ops.copy(x)
end

local function is_row(value)
  return type(value) == "table" and not class.is(value) and not size.is(value)
end

local function fill(x, rows, axis, offset, path)
  local length = x._shape[axis]
  if not (is_row(rows) and #rows == length and (length > 0 or next(rows) == nil)) then
    local given = is_row(rows) and tables.is_list(rows) and "a list of " .. #rows or errors.describe(rows)
    errors.raise("tensor: %s must be a list of %d, not %s", path, length, given)
  end
  if axis < #x._shape then
    for i = 1, length do
      fill(x, rows[i], axis + 1, offset + (i - 1) * shapes.count(x._shape, axis + 1), path .. "[" .. i .. "]")
    end
    return
  end
  local refused = x._native:write(offset, rows)
  if refused then
    errors.raise("tensor: %s[%d] is %s, which %s cannot hold", path, refused, errors.describe(rows[refused]), x._dtype)
  end
  jobs.pause()
end

--- A tensor from a number, a boolean, a size object, or nested lists of numbers or booleans.
---@param data any
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function memory.tensor(data, dtype)
  dtype = check.argument("tensor", "the dtype", dtype, DTYPE)
  if size.is(data) then
    return (data --[[@as lt.Size]]):scalar(dtype)
  end
  local shape, row = {}, data
  while is_row(row) and #shape <= shapes.MAX_RANK do
    shape[#shape + 1], row = #row, row[1]
  end
  local x = eager:allocate(shapes.validate("tensor", shape), dtype)
  if #shape > 0 then
    fill(x, data, 1, 0, "data")
  elseif data == nil or x._native:write(0, { data }) then
    errors.raise("tensor: expected lists or a number that %s can hold, not %s", dtype, errors.describe(data))
  end
  return fresh(x)
end

--- A copy of the bytes of `text` that follow the first `offset`, as a dense tensor.
---@param text string
---@param offset integer
---@param shape integer[]
---@param dtype lt.Dtype
---@return lt.Tensor
function memory.from_string(text, offset, shape, dtype)
  local x, bytes = eager:allocate(shape, dtype), byte_count(shape, dtype)
  for done = 0, bytes - 1, CHUNK do
    x._native:write_bytes(done, text, offset + done, math.min(CHUNK, bytes - done))
    jobs.pause()
  end
  return x
end

--- A tensor from its elements' bytes: little-endian, in row-major order.
---@param bytes string
---@param shape integer[]
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function memory.from_bytes(bytes, shape, dtype)
  check.argument("from_bytes", "the bytes", bytes, check.string)
  dtype = check.argument("from_bytes", "the dtype", dtype, DTYPE)
  shape = tables.map(shapes.argument("from_bytes", shape), dims.pin)
  local needed = byte_count(shape, dtype)
  if #bytes ~= needed then
    errors.raise("from_bytes: %s %s takes %d bytes, not %d", dtype, shapes.text(shape), needed, #bytes)
  end
  return fresh(memory.from_string(bytes, 0, shape, dtype))
end

--- Maps a file privately, so that writes to its tensors never reach it. `mapping:read_bytes(offset, count)` reads it,
--- and `mapping:close()` leaves those tensors usable.
---@param path string
---@return lt.Native mapping, integer bytes
function memory.map(path)
  return core.map_file(path)
end

--- Copies in chunks and drops each chunk's file pages, so that the file and the copy are never both fully resident.
local function copy_mapped_bytes(mapping, offset, target, total)
  for done = 0, total - 1, MAPPED_CHUNK do
    local shape = { math.min(MAPPED_CHUNK, total - done) }
    local from, to = mapping:view("uint8", shape, nil, offset + done), target:view("uint8", shape, nil, done)
    errors.finally(eager.copy, function()
      from:release_pages()
      from:close()
      to:close()
    end, eager, class.new({ _native = from }), class.new({ _native = to }))
  end
end

--- The dense tensor that starts `offset` bytes into a mapping. It is copied only if it isn't aligned there.
---@param mapping lt.Native
---@param offset integer
---@param shape integer[]
---@param dtype lt.Dtype
---@return lt.Tensor
function memory.from_mapping(mapping, offset, shape, dtype)
  if (mapping:span() + offset) % dtypes.bytes[dtype] == 0 then
    return class.new({ _shape = shape, _dtype = dtype, _native = mapping:view(dtype, shape, nil, offset) })
  end
  local aligned = eager:allocate(shape, dtype)
  errors.finally(copy_mapped_bytes, function(copied)
    if not copied then aligned:close() end
  end, mapping, offset, aligned._native, byte_count(shape, dtype))
  return aligned
end

-- convert(bytes, { kind, size, big_endian, shape, dtype }): a file's numbers as a tensor. See src/ops/convert.c.
ops.define({
  name = "convert",
  shape = function(a)
    return a.shape, a.dtype
  end,
  lower = function(machine, a, inputs)
    local y, integers = machine:allocate(a.shape, a.dtype), { a.kind:byte(), a.size, a.big_endian and 1 or 0 }
    machine:run("convert", { inputs = inputs, outputs = { y }, integers = integers })
    return y
  end,
  private = true,
})

--- Lets the system drop the file pages behind a tensor that has been copied. It stays readable.
---@param x lt.Tensor
function memory.release_pages(x)
  if x._native then x._native:release_pages() end
end

--- The elements of `x`, in dense native memory. Reading them fails a trace, even if the error is caught.
---@param caller string
---@param x lt.Tensor
---@return lt.Native
function memory.readable(caller, x)
  class.expect(caller, x)
  local current = scope.current()
  if current.trace then current.trace:fail("%s: a tensor's elements cannot be read while tracing", caller) end
  x = sharding.replicate(views.read(current, x))
  if x._strides or x._packing then x = scope.outside(ops.copy, x) end
  return x._native
end

--- For a function whose result's shape depends on the elements. That fails a trace, even if the error is caught.
---@param caller string
function memory.refuse_trace(caller)
  local trace = scope.current().trace
  if trace then trace:fail("%s cannot be traced: the shape of its result depends on the elements", caller) end
end

local function nest(native, shape, axis, offset)
  jobs.pause()
  if axis == #shape then return native:read(offset, shape[axis]) end
  local rows, stride = {}, shapes.count(shape, axis + 1)
  for i = 1, shape[axis] do
    rows[i] = nest(native, shape, axis + 1, offset + (i - 1) * stride)
  end
  return rows
end

--- The elements as nested lists, or as one value for a 0-d tensor.
---@return any
function Tensor:totable()
  local native = memory.readable("totable", self)
  if #self._shape == 0 then return native:read(0, 1)[1] end
  return nest(native, self._shape, 1, 0)
end

--- The one element.
---@return any
function Tensor:item()
  local native = memory.readable("item", self)
  if shapes.count(self._shape) ~= 1 then
    errors.raise("item: the tensor must have one element, not the shape %s", shapes.text(self._shape))
  end
  return native:read(0, 1)[1]
end

--- Calls `write` with the bytes of `x`, a megabyte at a time.
---@param x lt.Tensor
---@param write fun(bytes: string)
function memory.write_bytes(x, write)
  local native = memory.readable("to_bytes", x)
  for done = 0, byte_count(x._shape, x._dtype) - 1, CHUNK do
    write(native:read_bytes(done, CHUNK))
    jobs.pause()
  end
end

--- The elements' bytes: little-endian, in row-major order.
---@return string
function Tensor:to_bytes()
  return memory.readable("to_bytes", self):read_bytes(0, byte_count(self._shape, self._dtype))
end

--- Lets go of its memory now. The tensor and its views can no longer be used.
function Tensor:close()
  class.expect("close", self)
  if self._closed or scope.current().overlay then return end -- A trace or a tape may still need it.
  if self._native then self._native:close() end
  if self._pieces and not self._placement.partial and not self._base then
    for _, piece in ipairs(self._pieces) do
      piece:close()
    end
  end
  self._closed, self._pieces, self._reduced, self._base = true, nil, nil, nil
  class.outdate(self)
end

Tensor.__close = Tensor.close

return memory
