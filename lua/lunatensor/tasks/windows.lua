--- For tasks that point into a text: the logits of each of its tokens, in overlapping windows if it is long.

local batches = require("lunatensor.tasks.batches")
local check = require("lunatensor.util.check")
local expect = require("lunatensor.models.expect")
local join = require("lunatensor.tensor.ops.join")
local tables = require("lunatensor.util.tables")

---@class lt.WindowOptions: lt.BatchOptions
---@field stride? integer how many tokens neighbouring windows share

---@class lt.Window: lt.NumberizedRow
---@field logits number[][] by token
---@field sequences integer[]
---@field words integer[]
---@field starts integer[]
---@field ends integer[]

local windows = {}

windows.OPTIONS = tables.merge(batches.OPTIONS, { stride = check.count })

local USUAL_STRIDE = 128

local function forward(model, inputs, spans)
  local outputs = model(inputs)
  return batches.by_row(outputs.logits or join.stack({ outputs.start_logits, outputs.end_logits }, 3), spans)
end

--- The windows of each row, and the stride that they have.
---@param caller string
---@param model lt.Model
---@param rows lt.Row[]
---@param options lt.WindowOptions
---@return lt.Window[][], integer
function windows.read(caller, model, rows, options)
  expect.tokenizer(caller, model)
  expect.length(caller, model, options.max_length)
  local length = options.max_length or model.tensorizer.settings.max_length
  local stride = options.stride or math.min(USUAL_STRIDE, math.floor((length or math.huge) / 3))
  local all = {}
  local by_row = tables.map(rows, function(row)
    local found = model.tensorizer:windows(row, { offsets = true, max_length = length, stride = stride })
    if #found[1].input_ids > 0 then tables.extend(all, found) end
    return found
  end)
  for i, logits in ipairs(batches.collect(caller, model, all, { forward = forward, batch_size = options.batch_size })) do
    all[i].logits = logits
  end
  return by_row, stride
end

--- The range without the space that some tokenizers count as a part of the next word.
---@param text string
---@param first integer
---@param last integer
---@return integer, integer
function windows.trim(text, first, last)
  return math.min(text:find("[^ \t-\r]", first) or last, last), last
end

return windows
