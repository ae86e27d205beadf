--- Running a model over many rows without padding: end to end in one row where the family can keep them apart, and
--- otherwise in batches of one length. Padding would cost work, and it changes what MobileBERT and XLNet give.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local programs = require("lunatensor.models.programs")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

-- Enough tokens to pay for reading the weights, and few enough for a layer's activations to stay in the cache.
local TOKENS = 512

---@class lt.BatchOptions
---@field max_length? integer where rows are cut; by default the checkpoint's length
---@field batch_size? integer the most rows in one call of the model

--- Where the rows of a batch are among its tokens, taken as one list.
---@class lt.Spans
---@field starts lt.Tensor [rows], from 0
---@field lengths lt.Tensor [rows]
---@field longest lt.Size

local batches = {}

batches.OPTIONS = { max_length = check.positive_integer, batch_size = check.positive_integer }

--- The rows as ids, cut to length.
---@param caller string
---@param model lt.Model
---@param rows lt.Row[]
---@param settings lt.TensorizerOptions in place of the model's own
---@return lt.NumberizedRow[]
function batches.numberize(caller, model, rows, settings)
  expect.length(caller, model, settings.max_length)
  local tensorizer = next(settings) and model.tensorizer:with(settings) or model.tensorizer
  return tables.map(rows, function(row, i)
    local numberized = tensorizer:numberize(row)
    if #numberized.input_ids == 0 then errors.raise("%s: item %d has no tokens", caller, i) end
    numberized.labels = nil
    jobs.pause()
    return numberized
  end)
end

--- The rows' numbers, by length and then in order. A counting sort can pause, which `table.sort` cannot.
local function longest_first(rows)
  local by_length, order = {}, {}
  for i, row in ipairs(rows) do
    local same = by_length[-#row.input_ids] or {}
    by_length[-#row.input_ids], same[#same + 1] = same, i
  end
  for _, same in tables.sorted_pairs(by_length) do
    tables.extend(order, same)
    jobs.pause()
  end
  return order
end

local function group(rows, packed, most)
  local groups, current, tokens, longest = {}, nil, 0, 0
  for _, i in ipairs(longest_first(rows)) do
    local length = #rows[i].input_ids
    if not current or #current == most or tokens + length > TOKENS or not (packed or length == longest) then
      current, tokens, longest = {}, 0, length
      groups[#groups + 1] = current
    end
    current[#current + 1], tokens = i, tokens + length
  end
  return groups
end

local function spans_of(rows)
  local lengths, starts = tables.map(rows, function(row)
    return #row.input_ids
  end), { 0 }
  for i = 2, #rows do
    starts[i] = starts[i - 1] + lengths[i - 1]
  end
  return {
    starts = memory.tensor(starts, "int64"),
    lengths = memory.tensor(lengths, "int64"),
    longest = size.new(lengths[1]),
  }
end

--- A NaN would lose every comparison, and so pass for a verdict.
local function finite(caller, result, ...)
  if result:isfinite():all():item() then return result, ... end
  errors.raise(
    "%s: the model gave a NaN or an infinity: its weights may have one, as after training that diverged",
    caller
  )
end

---@class lt.BatchPlan
---@field forward function takes the model, the inputs and the spans, and then `argument`
---@field argument? any the same for all batches
---@field packed? boolean true by default, if the family allows it
---@field batch_size? integer

--- Calls `visit(numbers, ...)` for each batch, with the numbers of its rows and what the compiled `forward` gave.
---@param caller string
---@param model lt.Model
---@param rows lt.NumberizedRow[]
---@param plan lt.BatchPlan
---@param visit fun(numbers: integer[], ...: lt.Tensor)
function batches.run(caller, model, rows, plan, visit)
  local program = programs.of(model, plan.forward, adapters.pin(caller, model))
  local packed = model.accepts_segments and plan.packed ~= false
  local done = 0
  for _, numbers in ipairs(group(rows, packed, plan.batch_size)) do
    jobs.report("read", done, #rows)
    done = done + #numbers
    local batch = tables.map(numbers, function(i)
      return rows[i]
    end)
    local inputs = packed and model.tensorizer:pack(batch) or model.tensorizer:tensorize(batch, { buckets = {} })
    visit(numbers, finite(caller, program(inputs, spans_of(batch), plan.argument)))
  end
end

--- For a `forward` whose result has an item for each row: those items as Lua values, in the order of the rows.
---@param caller string
---@param model lt.Model
---@param rows lt.NumberizedRow[]
---@param plan lt.BatchPlan
---@return any[]
function batches.collect(caller, model, rows, plan)
  local results = {}
  batches.run(caller, model, rows, plan, function(numbers, result)
    for i, item in ipairs(result:totable()) do
      results[numbers[i]] = item
    end
  end)
  return results
end

--- For `forward`: the vectors [batch, length, width] at those places among all tokens.
---@param x lt.Tensor
---@param places lt.Tensor
---@return lt.Tensor
function batches.at(x, places)
  return x:reshape({ x:axis(1) * x:axis(2), x:axis(3) }):index_select(1, places)
end

--- For `forward`: the vectors of each row's tokens, [rows, longest, width]. A shorter row repeats its last.
---@param x lt.Tensor
---@param spans lt.Spans
---@return lt.Tensor
function batches.by_row(x, spans)
  local rows, last = spans.starts:axis(1), (spans.lengths - 1):unsqueeze(2)
  local places = create.arange(spans.longest):minimum(last) + spans.starts:unsqueeze(2)
  return batches.at(x, places:view({ rows * spans.longest })):view({ rows, spans.longest, x:axis(3) })
end

return batches
