--- Arrays and objects. They are written on one line, as Python's `json.dumps` does, which is how models have mostly
--- seen them in tool calls. With no choice about white space, all punctuation is forced text.

local conjunction = require("lunatensor.text.grammar.schema.conjunction")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local strings = require("lunatensor.text.grammar.schema.strings")
local tables = require("lunatensor.util.tables")

local containers = {}

local NOTHING, EMPTY = 0, 1
local COMMA, COLON = ", ", ": "
local STRING = { type = "string" }

-- Other keys are split by which of the patterns they match, and each pattern doubles the cases.
local MOST_PATTERNS = 6

-- From `least` to `most` more items, after `count` earlier ones.
local function more_items(matcher, item, count, least, most)
  if math.max(least, 0) > most then return NOTHING end
  local later = matcher:sequence({ COMMA, item })
  if count > 0 or most == 0 then return matcher:repeated(later, math.max(least, 0), most) end
  local some = matcher:sequence({ item, matcher:repeated(later, math.max(least - 1, 0), most - 1) })
  return least > 0 and some or matcher:choice({ some, EMPTY })
end

local function item_schemas(parts, position)
  local schemas = {}
  for _, part in ipairs(parts) do
    local own = part.prefixItems and part.prefixItems[position]
    if own == nil then own = part.items end
    schemas[#schemas + 1] = own
  end
  return schemas
end

---@param compiler lt.SchemaCompiler
---@param parts table[]
---@return lt.Language
function containers.array(compiler, parts)
  local matcher, prefix = compiler.matcher, 0
  local least, most = conjunction.counts(parts, "Items")
  for _, part in ipairs(parts) do
    prefix = math.max(prefix, math.min(#(part.prefixItems or {}), most))
  end
  local rest =
    more_items(matcher, compiler:value(item_schemas(parts, prefix + 1)), prefix, least - prefix, most - prefix)
  for position = prefix, 1, -1 do
    rest = matcher:sequence({ position > 1 and COMMA or EMPTY, compiler:value(item_schemas(parts, position)), rest })
    if position > least then rest = matcher:choice({ rest, EMPTY }) end
  end
  return matcher:sequence({ "[", rest, "]" })
end

-- The schemas of a property: `matches` tells which patterns its key matches, and `name` is nil if no part lists it.
local function schemas_of(parts, name, matches)
  local schemas = {}
  for _, part in ipairs(parts) do
    local before = #schemas
    if name and part.properties then schemas[before + 1] = part.properties[name] end
    for _, pattern in ipairs(part.patternProperties and json.keys(part.patternProperties) or {}) do
      if matches(pattern) then schemas[#schemas + 1] = part.patternProperties[pattern] end
    end
    if #schemas == before then schemas[before + 1] = part.additionalProperties end
  end
  return schemas
end

--- The schemas that the property of that name must satisfy.
---@param compiler lt.SchemaCompiler
---@param parts table[]
---@param name string
---@return lt.Schema[]
function containers.property_schemas(compiler, parts, name)
  return schemas_of(parts, name, function(pattern)
    return compiler.matcher:both(strings.exactly(compiler, name), strings.matching(compiler, pattern)) ~= NOTHING
  end)
end

local function keys_in(parts, keyword)
  local names, listed = {}, {}
  for _, part in ipairs(parts) do
    local given = part[keyword] or {}
    for _, name in jobs.ipairs(keyword == "required" and given or json.keys(given)) do
      if not listed[name] then
        names[#names + 1], listed[name] = name, true
      end
    end
  end
  return names, listed
end

local function says(parts, keyword)
  for _, part in ipairs(parts) do
    if part[keyword] ~= nil then return part end
  end
end

local function allowed_keys(compiler, parts)
  local schemas = { STRING }
  for _, part in ipairs(parts) do
    schemas[#schemas + 1] = part.propertyNames
  end
  return compiler:value(schemas)
end

local function listed_members(compiler, parts)
  local matcher, names, listed = compiler.matcher, keys_in(parts, "properties")
  local required_names, required = keys_in(parts, "required")
  for _, name in ipairs(required_names) do
    if not listed[name] then names[#names + 1] = name end
  end
  local allowed = says(parts, "propertyNames") and allowed_keys(compiler, parts)
  return jobs.map(names, function(name)
    local key = strings.exactly(compiler, name)
    local value = compiler:value(containers.property_schemas(compiler, parts, name))
    local text = matcher:sequence({ allowed and matcher:both(key, allowed) or key, COLON, value })
    return { key = key, text = text, required = required[name] }
  end)
end

-- A member whose key no part lists.
local function other_member(compiler, parts, members)
  local matcher, patterns, matched = compiler.matcher, keys_in(parts, "patternProperties"), {}
  if #patterns > MOST_PATTERNS then
    compiler.document:fail(says(parts, "patternProperties"), "'patternProperties' may have %d patterns", MOST_PATTERNS)
  end
  if #patterns == 0 then
    if compiler.closed and says(parts, "properties") and not says(parts, "additionalProperties") then return NOTHING end
    if tables.find(schemas_of(parts), false) then return NOTHING end
  end
  local function split(keys, position)
    local pattern = patterns[position]
    if keys == NOTHING then return NOTHING end
    if not pattern then
      local schemas = schemas_of(parts, nil, function(one)
        return matched[one]
      end)
      return matcher:sequence({ keys, COLON, compiler:value(schemas) })
    end
    matched[pattern] = true
    local matching = split(matcher:both(keys, strings.matching(compiler, pattern)), position + 1)
    matched[pattern] = false
    return matcher:choice({ matching, split(matcher:except(keys, strings.matching(compiler, pattern)), position + 1) })
  end
  local taken = matcher:choice(tables.map(members, function(member)
    return member.key
  end))
  return split(matcher:except(allowed_keys(compiler, parts), taken), 1)
end

--- Listed properties come in their order, and any others after them.
---@param compiler lt.SchemaCompiler
---@param parts table[]
---@return lt.Language
function containers.object(compiler, parts)
  local matcher, members = compiler.matcher, listed_members(compiler, parts)
  local other, least, most = other_member(compiler, parts, members), conjunction.counts(parts, "Properties")
  -- Other keys may repeat, so together they count for only one.
  if other ~= NOTHING and least > #members + 1 then
    compiler.document:fail(
      says(parts, "minProperties"),
      "'minProperties' cannot be enforced beyond the listed properties"
    )
  end
  -- rest[count] is what may follow once there are that many members. Counts from `top` up are alike.
  local top, rest = math.min(math.max(most < math.huge and most or least, 1), #members), {}
  for count = 0, top do
    rest[count] = least - count > 1 and NOTHING or more_items(matcher, other, count, least - count, most - count)
  end
  for position = #members, 1, -1 do
    local member = members[position]
    for count = 0, math.min(top, position - 1) do
      local after = count < most and rest[math.min(count + 1, top)] or NOTHING
      local with = matcher:sequence({ count > 0 and COMMA or EMPTY, member.text, after })
      rest[count] = member.required and with or matcher:choice({ with, rest[count] })
      jobs.pause()
    end
  end
  return matcher:sequence({ "{", rest[0], "}" })
end

return containers
