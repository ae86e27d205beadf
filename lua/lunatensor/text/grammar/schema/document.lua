--- A JSON Schema as a document: its limits, which keywords it may have, and where its references lead.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local MAX_BYTES = 1024 * 1024

-- Of tables within tables, and of references that lead straight to others.
local MAX_DEPTH = 128

---@alias lt.Schema table|boolean

local function is_schema(value)
  return type(value) == "boolean" or json.is_object(value)
end

local function list_of(test, least)
  return function(list)
    if list == json.null or not tables.is_list(list) or #list < least then return false end
    for _, item in ipairs(list) do
      if not test(item) then return false end
    end
    return true
  end
end

-- The reader takes NaN and Infinity, which no reply can hold.
local function is_finite(value)
  for _, item in next, type(value) == "table" and value or {} do
    if not is_finite(item) then return false end
  end
  return type(value) ~= "number" or math.abs(value) < math.huge
end

local TYPES = check.one_of({ "null", "boolean", "integer", "number", "string", "array", "object" })
local SCHEMA = check.kind("a schema", is_schema)
local SCHEMAS = check.kind("a list of schemas", list_of(is_schema, 1))
local NUMBER = check.kind("a number", function(value)
  return type(value) == "number" and is_finite(value)
end)
local NAMED_SCHEMAS = check.kind("an object of schemas", function(map)
  if not json.is_object(map) then return false end
  for _, value in next, map do
    if not is_schema(value) then return false end
  end
  return true
end)

-- Those that say something about the value itself.
local ASSERTIONS = {
  type = check.either(TYPES, check.kind("a list of those", list_of(TYPES.accept, 1))),
  enum = check.kind("a list of JSON values", list_of(is_finite, 0)),
  const = check.kind("a JSON value", is_finite),
  anyOf = SCHEMAS,
  oneOf = SCHEMAS,
  minimum = NUMBER,
  maximum = NUMBER,
  exclusiveMinimum = NUMBER,
  exclusiveMaximum = NUMBER,
  multipleOf = check.positive,
  minLength = check.count,
  maxLength = check.count,
  pattern = check.string,
  format = check.string,
  items = check.kind("a schema (a list of them goes in 'prefixItems')", is_schema),
  prefixItems = SCHEMAS,
  minItems = check.count,
  maxItems = check.count,
  properties = NAMED_SCHEMAS,
  patternProperties = NAMED_SCHEMAS,
  additionalProperties = SCHEMA,
  propertyNames = SCHEMA,
  required = check.kind("a list of strings", list_of(check.string.accept, 0)),
  minProperties = check.count,
  maxProperties = check.count,
}

local KEYWORDS = tables.merge(ASSERTIONS, { allOf = SCHEMAS, ["$ref"] = check.string })
for name in
  ([[$schema $id $comment $defs definitions title description default examples example deprecated readOnly writeOnly
  contentEncoding contentMediaType contentSchema discriminator]]):gmatch("%S+")
do
  KEYWORDS[name] = check.any
end

local UNENFORCED = {}
for name in
  ([[not if then else contains minContains maxContains uniqueItems additionalItems unevaluatedItems dependencies
  unevaluatedProperties dependentRequired dependentSchemas $anchor $dynamicAnchor $dynamicRef $recursiveAnchor
  $recursiveRef $vocabulary nullable]]):gmatch("%S+")
do
  UNENFORCED[name] = true
end

---@class lt.SchemaDocument
---@field root lt.Schema
---@field label string what messages start with
---@field private checked table<table, "started"|"asserts"|"silent">
local Document = {}
Document.__index = Document

local function in_order(value, label, depth)
  if type(value) ~= "table" or getmetatable(value) then return value end
  if depth > MAX_DEPTH then
    errors.raise("%s is nested more than %d deep, or holds itself: recursion is written with $ref", label, MAX_DEPTH)
  end
  jobs.pause()
  local copy = json.keep_floats({}, value)
  for key, item in next, value do
    copy[key] = in_order(item, label, depth + 1)
  end
  if json.is_object(copy.properties) and not json.has_order(copy.properties) and tables.is_list(copy.required) then
    json.ordered(copy.properties, copy.required)
  end
  return json.has_order(value) and json.ordered(copy, json.keys(value)) or copy
end

--- A copy of a schema, or of a table that holds schemas. Properties that have no order get that of `required`.
---@generic T
---@param value T
---@param label string
---@return T
function Document.ordered(value, label)
  return in_order(value, label, 1)
end

--- A schema's JSON text, which may be what was given.
---@param schema lt.Schema|string
---@param label string
---@return string
function Document.text(schema, label)
  return type(schema) == "string" and schema or json.encode(Document.ordered(schema, label))
end

---@param text string
---@param label string
---@return lt.SchemaDocument
function Document.new(text, label)
  if #text > MAX_BYTES then errors.raise("%s has %d bytes, and the limit is %d", label, #text, MAX_BYTES) end
  local root = json.decode(text, label, { ordered = true, keep_null = true, unique_keys = true })
  if not is_schema(root) then
    errors.raise("%s must be an object, true or false, not %s", label, errors.describe(root))
  end
  return setmetatable({ root = root, label = label, checked = {} }, Document)
end

local function path_to(wanted, value)
  if value == wanted then return "" end
  for key, item in next, type(value) == "table" and value or {} do
    local path = path_to(wanted, item)
    if path then return "/" .. (type(key) == "number" and key - 1 or key) .. path end
  end
end

--- How messages name a subschema.
---@param schema table
---@return string
function Document:place(schema)
  local path = path_to(schema, self.root) or ""
  return path == "" and self.label or self.label .. " at " .. path
end

---@param schema table the subschema at fault
---@param format string
---@param ... any
---@return any never
function Document:fail(schema, format, ...)
  errors.raise("%s: %s", self:place(schema), format:format(...))
end

local function unescape(hex)
  return string.char(tonumber(hex, 16))
end

local function referred(self, schema)
  local reference, target = schema["$ref"], self.root
  if reference ~= "#" and not reference:find("^#/") then
    self:fail(
      schema,
      "'$ref' must point into this schema, as '#/$defs/name' does, not to %s",
      errors.describe(reference)
    )
  end
  for step in reference:gsub("%%(%x%x)", unescape):gmatch("/([^/]*)") do
    local key = step:gsub("~1", "/"):gsub("~0", "~")
    if type(target) ~= "table" then self:fail(schema, "'$ref' leads nowhere: %s", errors.describe(reference)) end
    if target ~= self.root and type(target["$id"]) == "string" then
      self:fail(target, "'$id' may only be at the top")
    end
    target = target[target[1] ~= nil and key:find("^%d+$") and tonumber(key) + 1 or key]
  end
  if not is_schema(target) then self:fail(schema, "'$ref' leads to no schema: %s", errors.describe(reference)) end
  return target
end

local function check_keyword(self, schema, name, value)
  local kind = KEYWORDS[name]
  if name == "$id" and schema ~= self.root then self:fail(schema, "'$id' may only be at the top") end
  if kind and kind.accept(value) == nil then
    self:fail(schema, "'%s' must be %s, not %s", name, kind.expected, errors.describe(value))
  end
  if kind or name:find("^x%-") or (name == "uniqueItems" and value == false) then return end
  if UNENFORCED[name] then self:fail(schema, "the keyword '%s' cannot be enforced", name) end
  self:fail(schema, "unknown keyword %s%s", errors.describe(name), check.suggest(name, tables.sorted_keys(KEYWORDS)))
end

-- Also checks the subschemas that apply to the same value, among which a loop would never end.
local function check_schema(self, schema, depth)
  if self.checked[schema] == "started" then self:fail(schema, "it refers to itself with no array or object between") end
  if type(schema) == "boolean" or self.checked[schema] then return end
  if depth > MAX_DEPTH then self:fail(schema, "references go more than %d deep", MAX_DEPTH) end
  jobs.pause()
  self.checked[schema] = "started"
  local asserts = false
  for name, value in next, schema do
    check_keyword(self, schema, name, value)
    asserts = asserts or ASSERTIONS[name] ~= nil
  end
  if schema["$ref"] then check_schema(self, referred(self, schema), depth + 1) end
  for _, name in ipairs({ "allOf", "anyOf", "oneOf" }) do
    for _, branch in ipairs(schema[name] or {}) do
      check_schema(self, branch, depth + 1)
    end
  end
  self.checked[schema] = asserts and "asserts" or "silent"
end

local function gather(self, schemas, parts, seen)
  for _, schema in ipairs(schemas) do
    if schema == false then return nil end
    if schema ~= true and not seen[schema] then
      seen[schema] = true
      check_schema(self, schema, 1)
      if self.checked[schema] == "asserts" then parts[#parts + 1] = schema end
      if schema["$ref"] and not gather(self, { referred(self, schema) }, parts, seen) then return nil end
      if schema.allOf and not gather(self, schema.allOf, parts, seen) then return nil end
    end
  end
  return parts
end

--- All that a value must satisfy to satisfy these schemas, with `$ref` and `allOf` followed. Nil if one is false.
---@param schemas lt.Schema[]
---@return table[]? parts
function Document:parts(schemas)
  return gather(self, schemas, {}, {})
end

return Document
