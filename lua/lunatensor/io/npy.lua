--- `lt.npy`: NumPy's file of one array. It has a magic string, a version, the length of a header, that header as a
--- Python dict literal, and then the elements.

local binary_file = require("lunatensor.io.binary_file")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local memory = require("lunatensor.tensor.memory")
local numbers = require("lunatensor.io.numbers")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local wrong_files = require("lunatensor.io.wrong_files")

local npy = {}

local MAGIC, ALIGNMENT = "\147NUMPY", 64

--- By major version: how the header's length is stored.
local LENGTH_FORMATS = { "<I2", "<I4", "<I4" }

--- NumPy's own limit, which only arrays of records come near.
local LONGEST_HEADER = 10000

local DESCRIPTIONS = { float32 = "<f4", float16 = "<f2", int64 = "<i8", int32 = "<i4", uint8 = "|u1", bool = "|b1" }

local function refuse(path, format, ...)
  errors.raise("%s is not a valid .npy file: " .. format, path, ...)
end

--- The header's text, and the offset of the elements.
local function read_header(file)
  local path, size, start = file.label, file.size, file:read(0, 512)
  if start:sub(1, #MAGIC) ~= MAGIC then
    wrong_files.refuse(path, start)
    if start:find("^PK\3\4") then refuse(path, "it is a zip archive: unzip an .npz file to get its .npy files") end
    refuse(path, "it does not start as one")
  end
  if size < 12 then refuse(path, "it is cut short, inside its header") end
  local format = LENGTH_FORMATS[start:byte(7)]
  if not format then
    errors.raise("%s has version %d of the .npy format; lunatensor reads 1 to 3", path, start:byte(7))
  end
  local length, position = compat.unpack_bytes(format, start, 9)
  if position - 1 + length > size then refuse(path, "it is cut short, inside its header") end
  return file:read(position - 1, math.min(length, LONGEST_HEADER)), position - 1 + length
end

local function parse_shape(path, tuple)
  local shape = {}
  for item in tuple:gmatch("[^, ][^,]*") do
    local digits = item:match("^ *([0-9]+)L? *$") -- Python 2 wrote an L after each.
    if not digits or #digits > 15 then refuse(path, "its shape has the size %s", errors.describe(item)) end
    shape[#shape + 1] = tonumber(digits)
  end
  return shapes.validate(path, shape)
end

local function parse_header(path, text)
  local function field(name, pattern)
    return text:match("['\"]" .. name .. "['\"] *: *" .. pattern)
  end
  if field("descr", "%[") then
    errors.raise("%s holds records: save each of their fields as an array of its own", path)
  end
  local description = field("descr", "['\"]([^'\"]*)")
  local order, tuple = field("fortran_order", "([A-Za-z]+)"), field("shape", "%(([^)]*)%)")
  if not (description and tuple and (order == "True" or order == "False")) then
    refuse(path, "its header must give descr, fortran_order and shape")
  end
  local stored_as = description:gsub("^[<>|=]", "")
  if not numbers.DTYPES[stored_as] then
    local message = "%s holds the type %s, but a tensor holds real numbers or booleans: convert it with astype"
    errors.raise(message, path, errors.describe(description))
  end
  return {
    stored_as = stored_as,
    big_endian = description:find("^>") ~= nil,
    column_major = order == "True",
    shape = parse_shape(path, tuple),
  }
end

local function reversed(list)
  return tables.map(list, function(_, i)
    return list[#list + 1 - i]
  end)
end

local function read(file)
  local path, size, text, offset = file.label, file.size, read_header(file)
  local header = parse_header(path, text)
  local shape = header.shape
  local count = shapes.count(shape) * tonumber(header.stored_as:sub(2)) --[[@as integer]]
  if size < offset + count then refuse(path, "it is cut short, at %d of %d bytes", size, offset + count) end
  if size > offset + count then refuse(path, "%d bytes follow its array", size - offset - count) end
  local bytes = file:tensor(offset, { count }, "uint8")
  local x =
    numbers.convert(bytes, header.stored_as, header.column_major and reversed(shape) or shape, header.big_endian)
  if not header.column_major then return x end
  return x:permute(tables.map(shape, function(_, axis)
    return -axis
  end)):clone()
end

--- The array of a .npy file. float64 is rounded to float32, and integer types that tensors lack are widened.
---@param path string
---@return lt.Tensor
function npy.load(path)
  local file = binary_file.open(check.argument("npy.load", "the path", path, check.path), path)
  return errors.finally(scope.outside, function()
    file:close()
  end, read, file)
end

local function format_header(x)
  local sizes = tables.map(x:shape(), compat.tostring)
  local tuple = table.concat(sizes, ", ") .. (#sizes == 1 and "," or "")
  local text = ("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }"):format(DESCRIPTIONS[x:dtype()], tuple)
  local before = MAGIC .. string.char(1, 0)
  return before .. compat.pack_bytes("<s2", text .. (" "):rep(-(#before + 2 + #text + 1) % ALIGNMENT) .. "\n")
end

--- Writes a tensor as a .npy file, or raises and leaves the old file as it was. NumPy lacks bfloat16, so that is written
--- as float32.
---@param path string
---@param x lt.Tensor
function npy.save(path, x)
  check.argument("npy.save", "the path", path, check.path)
  if check.argument("npy.save", "the second argument", x, class.kind):dtype() == "bfloat16" then x = x:to("float32") end
  files.write(path, function(write)
    write(format_header(x))
    memory.write_bytes(x, write)
  end)
end

return npy
