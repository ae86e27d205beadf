--- Joins elementwise nodes of one shape into one program, which passes over memory once. Filled tensors become its
--- constants. The results are the same to the bit.
---
--- A chain is computed where its last node stood. So it stops growing as soon as anything else reads from it.

local apply = require("lunatensor.tensor.apply")
local dtypes = require("lunatensor.tensor.dtypes")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

--- The C op has 64 registers, which share one scratch buffer: the more a program uses, the fewer elements it takes at a
--- time.
local MOST_REGISTERS = 40
--- How many nodes later a chain may still be extended. More would fuse more, but keep the chain's inputs alive longer.
local LONGEST_GAP = 32

--- The dtypes whose values a register holds exactly. A result of any other ends its chain, since only storing it rounds
--- it.
local FITS_REGISTER = { float32 = true, int64 = true, bool = true }

---@class lt.Chain
---@field nodes lt.Node[] each after those that it reads
---@field exact? boolean it computes in int64, not float32; nil while all its values are bool, for which either will do
---@field registers integer at most
---@field open_until integer the last position at which a node may join

--- The name of the step that a node would be in a fused program, if it can be one. An `add` of bools cannot: true +
--- true is 2 in a register, and becomes true only when it is stored.
local function step_name(node)
  if node.op == "copy" then return dtypes.is_float[node.dtype] and node.dtype ~= node.inputs[1].dtype and "identity" end
  return ops[node.op] and ops[node.op].elementwise and not (node.op == "add" and node.dtype == "bool") and node.op
end

local function is_constant(value)
  return value.node.op == "full" and FITS_REGISTER[value.dtype]
end

local function is_exact(node)
  local widest = node.dtype
  for _, value in ipairs(node.inputs) do
    widest = promotion.join(widest, value.dtype)
  end
  if widest ~= "bool" then return not dtypes.is_float[widest] end
end

local function close(chain)
  if chain then chain.open_until = 0 end
end

local function fits(chain, earlier)
  local same_kind = chain.exact == nil or earlier.exact == nil or chain.exact == earlier.exact
  return same_kind
    and chain.registers + earlier.registers <= MOST_REGISTERS
    and shapes.same(chain.nodes[1].shape, earlier.nodes[1].shape)
end

--- Starts a chain with `node`, and lets it take in the open chains that the node reads.
local function extend(chain_of, node, position, barrier)
  local chain =
    { nodes = { node }, exact = is_exact(node), registers = 1 + #node.inputs, open_until = position + LONGEST_GAP }
  for _, value in ipairs(node.inputs) do
    if not FITS_REGISTER[value.dtype] then close(chain_of[value.node]) end
  end
  for _, value in ipairs(node.inputs) do
    local earlier = chain_of[value.node]
    if earlier and earlier ~= chain then
      if earlier.open_until >= math.max(position, barrier + LONGEST_GAP) and fits(chain, earlier) then
        chain.nodes, chain.registers =
          tables.extend(earlier.nodes, chain.nodes), chain.registers + earlier.registers - 1
        if chain.exact == nil then chain.exact = earlier.exact end
        for _, member in ipairs(earlier.nodes) do
          chain_of[member] = chain
        end
      end
      close(earlier)
    end
  end
  chain_of[node] = chain
end

--- The chain of each elementwise node. None reaches past an `update`: that would delay a read of the updated tensor's
--- old value, and so prevent the write in place.
---@return table<lt.Node, lt.Chain>
local function find_chains(graph)
  local chain_of, barrier = {}, 0
  for position, node in ipairs(graph.nodes) do
    if step_name(node) then
      extend(chain_of, node, position, barrier)
    else
      if node.op == "update" then barrier = position end
      for _, value in ipairs(node.inputs) do
        close(value and chain_of[value.node])
      end
    end
    jobs.pause()
  end
  return chain_of
end

--- What a chain reads from outside: tensors, then integer constants, then real ones.
local function sources_of(chain, chain_of)
  local tensors, integers, reals, seen = {}, {}, {}, {}
  for _, node in ipairs(chain.nodes) do
    for _, value in ipairs(node.inputs) do
      if chain_of[value.node] ~= chain and not seen[value] then
        local real = value.dtype == "float32" and type(value.node.attributes.value) == "number"
        seen[value] = true
        table.insert(not is_constant(value) and tensors or real and reals or integers, value)
      end
    end
  end
  return tensors, integers, reals
end

local function number_of(value)
  return value.node.attributes.value
end

--- The values that the fused node reads and gives, and its program.
local function write_program(chain, chain_of, needed)
  local inputs, integers, reals = sources_of(chain, chain_of)
  local made, register_of = tables.map(chain.nodes, function(node)
    return node.outputs[1]
  end), {}
  for i, value in ipairs(tables.extend(tables.extend(tables.extend(tables.slice(inputs, 1), integers), reals), made)) do
    register_of[value] = i - 1
  end
  local function registers(values)
    return tables.map(values, function(value)
      return register_of[value]
    end)
  end
  local outputs = {}
  for _, value in ipairs(made) do
    if needed[value] ~= false then outputs[#outputs + 1] = value end
  end
  return inputs,
    outputs,
    {
      exact = chain.exact or false,
      integers = tables.map(integers, number_of),
      reals = tables.map(reals, number_of),
      steps = tables.map(chain.nodes, function(node)
        return { name = step_name(node), registers = registers(node.inputs) }
      end),
      results = registers(outputs),
    }
end

--- Whether each value that is used at all is used outside its own chain.
local function find_needed(graph, chain_of)
  local needed = {}
  for _, node in jobs.ipairs(graph.nodes) do
    for _, value in ipairs(node.inputs) do
      if value and chain_of[value.node] then needed[value] = needed[value] or chain_of[value.node] ~= chain_of[node] end
    end
  end
  for _, value in ipairs(graph.outputs) do
    needed[value] = true
  end
  for _, write in ipairs(graph.writes) do
    needed[write.value] = true
  end
  return needed
end

--- Fusing gains nothing for a single node without constants.
local function is_worthwhile(chain)
  for _, value in ipairs(chain.nodes[1].inputs) do
    if is_constant(value) then return true end
  end
  return #chain.nodes > 1
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local chain_of, ending_at = find_chains(graph), {}
  local needed = find_needed(graph, chain_of)
  for node, chain in pairs(chain_of) do
    if chain.nodes[#chain.nodes] == node and is_worthwhile(chain) then ending_at[node] = chain end
  end
  return working_copy.replace(graph, ending_at, function(node, _, tensors)
    local inputs, outputs, program = write_program(ending_at[node], chain_of, needed)
    local attributes = {
      shape = node.shape,
      dtypes = tables.map(outputs, function(value)
        return value.dtype
      end),
      program = program,
    }
    local fused = apply(
      ops.fused_elementwise,
      attributes,
      tables.map(inputs, function(value)
        return tensors[value]
      end)
    )
    for i, value in ipairs(outputs) do
      tensors[value] = fused[i]
    end
    return { fused[#fused] }
  end)
end
