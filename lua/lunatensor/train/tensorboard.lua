--- The log as TensorBoard's event files: a sequence of `Event` messages in the framing of TensorFlow's records.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local protobuf = require("lunatensor.io.protobuf")
local tables = require("lunatensor.util.tables")

local tensorboard = {}

local SESSION_START = 1
local MASK_DELTA, WORD = 0xa282ead8, 2 ^ 32

--- A host may have removed the `os` library.
local function now()
  return os and os.time and os.time() or 0
end

--- A record's checksums are rotated right by 15 bits and offset, so that data which holds checksums is safe too.
local function masked_checksum(bytes)
  local crc = core.crc32c(bytes)
  return compat.pack_bytes("<I4", math.floor((math.floor(crc / 2 ^ 15) + crc % 2 ^ 15 * 2 ^ 17 + MASK_DELTA) % WORD))
end

local function record(event)
  local bytes = protobuf.encode("tensorboard.Event", tables.merge(event, { wall_time = now() }))
  local length = compat.pack_bytes("<I8", #bytes)
  return length .. masked_checksum(length) .. bytes .. masked_checksum(bytes)
end

--- Tags are those of transformers: "train/loss" and "eval/accuracy".
local function summary(entry)
  local values = {}
  for name, value in tables.sorted_pairs(entry) do
    local tag = name:find("^eval_") and "eval/" .. name:sub(#"eval_" + 1) or "train/" .. name
    values[#values + 1] = name ~= "step" and { tag = tag, simple_value = value } or nil
  end
  return { value = values }
end

--- Begins a new file in the folder, and gives the function that adds an entry of the log to it. The file says that a
--- session starts, upon which TensorBoard drops what an interrupted run had logged beyond its last checkpoint.
---@param folder string
---@param steps_done integer
---@return fun(entry: table)
function tensorboard.open(folder, steps_done)
  files.make_folder(folder)
  -- TensorBoard reads the files in the order of their names, so they are numbered too.
  local name = ("events.out.tfevents.%d.lunatensor.%04d"):format(now(), #files.list(folder))
  local path = files.join(folder, name)
  local start = { step = steps_done + 1, session_log = { status = SESSION_START } }
  files.append(path, record({ file_version = "brain.Event:2" }) .. record(start))
  return function(entry)
    files.append(path, record({ step = entry.step, summary = summary(entry) }))
  end
end

return tensorboard
