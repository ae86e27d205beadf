--- A graph in Graphviz's language, with a box around each module's nodes.

local tables = require("lunatensor.util.tables")
local text = require("lunatensor.graph.text")

local COLOURS = { input = "#d8ecd3", parameter = "#eeeeee", constant = "#eeeeee", update = "#fbe3c8" }

local function quoted(label)
  return '"' .. label:gsub('["\\]', "\\%0"):gsub("\n", "\\n") .. '"'
end

local function new_box()
  return { nodes = {}, boxes = {}, order = {} }
end

local function box_for(root, node)
  local box = root
  local path = node.op == "input" and "" or node.op == "module" and node.module:gsub("%.?[^.]*$", "") or node.module
  for part in (path or ""):gmatch("[^.]+") do
    if not box.boxes[part] then
      box.boxes[part], box.order[#box.order + 1] = new_box(), part
    end
    box = box.boxes[part]
  end
  return box
end

local function node_line(node)
  local title = node.op == "module" and node.module or (node.tensor or node.op == "input") and node.name or node.op
  local label, colour = title .. "\n" .. text.type(node.outputs[1]), COLOURS[node.op] or "#dce8f7"
  return ("%s [label=%s, fillcolor=%s];"):format(quoted(node.name), quoted(label), quoted(colour))
end

local function add_box(lines, box, path)
  tables.extend(lines, tables.map(box.nodes, node_line))
  for _, part in ipairs(box.order) do
    lines[#lines + 1] = ("subgraph %s { label=%s;"):format(quoted("cluster" .. path .. "." .. part), quoted(part))
    add_box(lines, box.boxes[part], path .. "." .. part)
    lines[#lines + 1] = "}"
  end
end

---@param graph lt.Graph
---@return string
return function(graph)
  local root, maker, edges = new_box(), {}, {}
  local function connect(value, to, style)
    if value and maker[value] then
      edges[#edges + 1] = ("%s -> %s%s;"):format(quoted(maker[value].name), quoted(to), style or "")
    end
  end
  for _, node in ipairs(graph.nodes) do
    table.insert(box_for(root, node).nodes, node)
    for _, value in ipairs(node.inputs) do
      connect(value, node.name)
    end
    for _, value in ipairs(node.outputs) do
      maker[value] = node
    end
  end
  for _, write in ipairs(graph.writes) do
    connect(write.value, write.target.name, " [style=dashed, constraint=false]")
  end
  for _, leaf in ipairs(graph._results.leaves) do
    local name = "return " .. leaf.path
    edges[#edges + 1] = ("%s [fillcolor=%s];"):format(quoted(name), quoted(COLOURS.input))
    connect(graph.outputs[leaf.position], name)
  end
  local lines = {
    "digraph {",
    'graph [fontname="sans-serif", fontsize=10, color="#999999", style=rounded, labeljust=l, ranksep=0.25];',
    'node [fontname="sans-serif", fontsize=10, shape=box, style="rounded,filled", color="#666666"];',
  }
  add_box(lines, root, "")
  return table.concat(tables.extend(lines, edges), "\n") .. "\n}\n"
end
