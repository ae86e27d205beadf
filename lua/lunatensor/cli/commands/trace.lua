--- `lunatensor trace`.

local arguments = require("lunatensor.cli.arguments")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local trace = { summary = "Print a model's graph." }

function trace.configure(parser)
  arguments.add_model(parser)
  parser:option("--head", "By default the model's own."):argname("NAME")
  parser:option("--input", "Repeat it (default: input_ids and attention_mask)."):argname("NAME"):count("*")
  parser:option("--leaf", "Show this module or class as one node. May be repeated."):argname("NAME"):count("*")
  parser:flag("--optimize", "Show it after the passes.")
  parser:option("-o --output", "Also save it there, for lt.load_graph."):argname("FOLDER")
  parser:mutex(parser:flag("--dot", "Print it for Graphviz."), parser:flag("--json", "Print JSON, one node a line."))
end

local function name_of(value)
  return value and value.name or json.null
end

local function node_record(node)
  local shape = json.array(tables.map(node.shape or {}, function(size)
    return type(size) == "number" and size or tostring(size)
  end))
  local inputs = json.array(tables.map(node.inputs, name_of))
  return { name = node.name, op = node.op, module = node.module, inputs = inputs, shape = shape, dtype = node.dtype }
end

function trace.run(given)
  local model = arguments.load(given, { head = given.head })
  local graph =
    lt.trace(model, given.input[1] and given.input or model:usual_inputs(), { leaves = given.leaf[1] and given.leaf })
  if given.output then graph:save(given.output) end
  if given.optimize then graph = graph:optimize() end
  if not given.json then return streams.report(given, given.dot and graph:dot() or graph) end
  for _, node in ipairs(graph.nodes) do
    streams.report(given, node_record(node))
  end
end

return trace
