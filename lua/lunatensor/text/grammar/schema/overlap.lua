--- `oneOf` is the same as `anyOf` where no value can satisfy two of its branches. This proves that, in the usual cases:
--- the branches differ in their types, in their constants, or in a required property.

local conjunction = require("lunatensor.text.grammar.schema.conjunction")
local containers = require("lunatensor.text.grammar.schema.containers")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local overlap = {}

-- How many levels of properties are searched for one that tells two objects apart.
local DEPTH = 3

local function summary(compiler, schemas)
  local parts = compiler:parts(schemas)
  if not parts then return { kinds = {} } end
  local kinds, values, present = conjunction.kinds(parts), conjunction.values(parts), {}
  for _, value in ipairs(values or {}) do
    present[conjunction.kind_of(value)] = kinds[conjunction.kind_of(value)]
  end
  return { parts = parts, values = values, kinds = values and present or kinds }
end

local are_disjoint

local function differ_in_property(compiler, a, b, depth)
  for _, part in ipairs(tables.extend(tables.slice(a.parts, 1), b.parts)) do
    for _, name in ipairs(part.required or {}) do
      local in_a = summary(compiler, containers.property_schemas(compiler, a.parts, name))
      local in_b = summary(compiler, containers.property_schemas(compiler, b.parts, name))
      if are_disjoint(compiler, in_a, in_b, depth - 1) then return true end
    end
  end
  return false
end

function are_disjoint(compiler, a, b, depth)
  jobs.pause()
  if a.values and b.values then return #conjunction.common(a.values, b.values) == 0 end
  for _, kind in ipairs(conjunction.KINDS) do
    if a.kinds[kind] and b.kinds[kind] then
      if kind ~= "object" or depth == 0 or not differ_in_property(compiler, a, b, depth) then return false end
    end
  end
  return true
end

--- Raises unless the branches of `owner.oneOf` surely exclude each other, among the values that `parts` allow.
---@param compiler lt.SchemaCompiler
---@param parts table[]
---@param owner table
function overlap.refuse(compiler, parts, owner)
  local summaries = jobs.map(owner.oneOf, function(branch)
    return summary(compiler, tables.extend({ branch }, parts))
  end)
  for i = 2, #summaries do
    for j = 1, i - 1 do
      compiler:spend(0.1)
      if not are_disjoint(compiler, summaries[j], summaries[i], DEPTH) then
        local message = "'oneOf' cannot be enforced, as one value might satisfy its branches %d and %d: use 'anyOf'"
        compiler.document:fail(owner, message, j - 1, i - 1)
      end
    end
  end
end

return overlap
