--- The graph of a module's forward, for planning and for counting collectives.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local protocol = require("lunatensor.tensor.protocol")
local record = require("lunatensor.graph.record")
local tables = require("lunatensor.util.tables")

local forward = {}

local MOST_GUESSED_WIDTHS = 8

--- Token ids, or rows or sequences of vectors as wide as some side of the module's matrices.
local function guesses(module)
  local widths, guessed = {}, { record.input({ "batch", "length" }, "int64") }
  for _, x in tables.sorted_pairs(protocol.of(module).parameters(module)) do
    for _, width in ipairs(#x._shape == 2 and x._shape or {}) do
      if #widths < MOST_GUESSED_WIDTHS and not tables.find(widths, width) then table.insert(widths, width) end
    end
  end
  for _, width in ipairs(widths) do
    tables.extend(guessed, { record.input({ "batch", "length", width }), record.input({ "batch", width }) })
  end
  return guessed
end

local function attempt(module, arguments)
  local traced, outcome = pcall(record.call, module, compat.pack(compat.unpack(arguments)), { loose = true })
  jobs.pause() -- A cancelled job raises here again.
  return traced and outcome or nil, outcome
end

--- Traces the module on the arguments that were given, on those that it knows itself, or on the first guess that it
--- accepts. nil if there is none.
---@param module table
---@param arguments? any[] as for `lt.trace`
---@return lt.Graph?
function forward.trace(module, arguments)
  arguments = arguments or protocol.of(module).usual_arguments(module)
  if arguments then
    local graph, problem = attempt(module, arguments)
    return graph or errors.raise("shard: the module cannot be traced on its inputs: %s", errors.cause(problem))
  end
  for _, guess in ipairs(guesses(module)) do
    local graph = attempt(module, { guess })
    if graph then return graph end
  end
end

return forward
