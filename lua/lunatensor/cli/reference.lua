--- The public API with its annotations: what `help` shows, and what docs/api.md is made from.

local annotations = require("lunatensor.cli.annotations")
local compat = require("lunatensor.util.compat")
local lt = require("lunatensor")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

---@class lt.Entry
---@field name string such as "lt.load", "model:generate" or "reply"
---@field signature string
---@field text string
---@field rows lt.Annotated[] its parameters, with option tables spelt out; or a class's fields
---@field returns string
---@field code? string the line that defines it
---@field skipped? integer the parameters of that line which the object before the colon fills
---@field value? any the function, if it is one of lt's or is loaded on first use

---@class lt.Section
---@field title string
---@field entries lt.Entry[]

local reference = {}

-- The public classes: what the docs call an object, its type, and those of its members that are for the library.
local CLASSES = {
  { "tensor", "lt.Tensor" },
  { "size", "lt.Size", "scalar" },
  { "module", "lt.Module" },
  { "hook", "lt.Hook" },
  {
    "model",
    "lt.Model",
    "run_backbone usual_inputs read_out count_labels new_cache input_specs shard_rules accepts_segments files",
  },
  { "reply", "lt.Reply" },
  { "stream", "lt.Stream" },
  { "chat", "lt.Chat" },
  { "turn", "lt.Turn" },
  { "usage", "lt.Usage" },
  { "classification", "lt.Classification" },
  { "ranked", "lt.RankedDocument" },
  { "filling", "lt.Filling" },
  { "entity", "lt.Entity" },
  { "answer", "lt.Answer" },
  { "transcript", "lt.Transcript" },
  { "tokenizer", "lt.Tokenizer", "files" },
  { "tensorizer", "lt.Tensorizer", "files pack" },
  { "dataset", "lt.Dataset" },
  { "graph", "lt.Graph" },
  { "compiled", "lt.Compiled" },
  { "state", "lt.State" },
  { "optimizer", "lt.Optimizer" },
  { "trainer", "lt.Trainer" },
  { "progress", "lt.Progress", "counters" },
  { "predictions", "lt.Predictions" },
  { "sweep", "lt.SweepResult" },
  { "plot", "lt.Plot" },
  { "job", "lt.Job" },
  { "service", "lt.Service", "engine created new_number" },
  { "exchange", "lt.Exchange" },
  { "estimate", "lt.Estimate" },
}

local NOTHING = { text = "", params = {}, returns = {}, fields = {} }

--- The methods that are loaded on first use, by class: name = { module, field }.
---@return table<string, table<string, string[]>>
function reference.lazy_methods()
  return { ["lt.Model"] = require("lunatensor.loading.methods"), ["lt.Module"] = require("lunatensor.nn.module").LAZY }
end

--- Finds comments by their place, by the class that they declare, and by the class whose method they describe.
local function new_index()
  local index, class_of = { places = {}, classes = {}, methods = {}, aliases = {} }, {}
  for _, comment in ipairs(annotations.read_library()) do
    index.places[comment.file .. ":" .. comment.line] = comment
    index.aliases = next(comment.aliases) and tables.merge(index.aliases, comment.aliases) or index.aliases
    if comment.class then
      index.classes[comment.class] = tables.extend(index.classes[comment.class] or {}, { comment })
      local variable = comment.code:match("^local (%w+)")
      if variable then -- A class whose `__index` is a function keeps its methods apart.
        class_of[comment.file .. ":" .. variable], class_of[comment.file .. ":methods"] = comment.class, comment.class
      end
    end
    local holder, method = comment.code:match("^function (%w+):(%a[%w_]*)%(")
    local class = holder and class_of[comment.file .. ":" .. holder]
    if class then index.methods[class] = tables.merge(index.methods[class], { [method] = comment }) end
  end
  return index
end

local function comment_of(index, f)
  local about = debug.getinfo(stray_options.original(f), "S")
  return index.places[about.source:sub(2) .. ":" .. about.linedefined] or NOTHING
end

local function fields_of(index, class, inherited)
  local fields = {}
  for _, comment in ipairs(index.classes[class] or {}) do
    tables.extend(fields, comment.fields)
    for _, parent in ipairs(inherited and comment.parents or {}) do
      tables.extend(fields, fields_of(index, parent, true))
    end
  end
  return fields
end

local function function_entry(index, name, comment, skipped)
  local names, rows = {}, {}
  for _, param in ipairs(tables.slice(comment.params, 1 + (skipped or 0))) do
    local options = {}
    for class in param.type:gmatch("lt%.%w+Options") do
      tables.extend(options, fields_of(index, class, true))
    end
    local label = options[1] and param.name:gsub("^given", "options") or param.name
    names[#names + 1], rows[#rows + 1] = label, tables.merge(param, { name = label })
    for _, option in ipairs(options) do
      rows[#rows + 1] = tables.merge(option, { name = label:gsub("%?", "") .. "." .. option.name })
    end
  end
  local returns = table.concat(
    tables.map(comment.returns, function(result)
      return result.type
    end),
    ", "
  )
  local signature = ("%s(%s)"):format(name, table.concat(names, ", "))
  return {
    name = name,
    signature = signature,
    code = comment.code,
    skipped = skipped,
    text = comment.text,
    rows = rows,
    returns = returns,
  }
end

local function add_functions(index, entries, prefix, holder)
  local values = {}
  for key, value in compat.pairs(holder) do
    values[key] = value
  end
  for key, value in tables.sorted_pairs(values) do
    local name, is_layer = prefix .. key, type(value) == "table" and rawget(value, "__module")
    if type(value) == "table" and not getmetatable(value) then
      add_functions(index, entries, name .. ".", value)
    elseif type(value) == "function" or is_layer then
      local entry = function_entry(index, name, comment_of(index, is_layer and (value --[[@as table]]).init or value))
      if is_layer then
        entry.text, entry.returns = (index.classes["lt." .. key] or { NOTHING })[1].text, "lt.Module"
      end
      entries[#entries + 1] = tables.merge(entry, { value = value })
    end
  end
  return entries
end

local function class_entries(index, noun, class, internal)
  local function is_public(name)
    return not (" " .. internal .. " "):find(" " .. name:match("[%w_]+") .. " ")
  end
  local methods, fields = {}, {}
  for name, comment in pairs(index.methods[class] or {}) do
    methods[name] = function_entry(index, noun .. ":" .. name, comment)
  end
  for name, place in pairs(reference.lazy_methods()[class] or {}) do
    local module = require("lunatensor." .. place[1])
    methods[name] =
      function_entry(index, noun .. ":" .. name, comment_of(index, place[2] and module[place[2]] or module), 1)
  end
  for _, field in ipairs(fields_of(index, class)) do
    local method = not field.name:find("?", 1, true)
      and annotations.of_function_type(index.aliases[field.type] or field.type, field.text)
    if method then methods[field.name] = function_entry(index, noun .. ":" .. field.name, method) end
    fields[#fields + 1] = not method and is_public(field.name) and field or nil
  end
  local entries = { { name = noun, signature = noun, text = "", rows = fields, returns = "" } }
  for name, entry in tables.sorted_pairs(methods) do
    entries[#entries + 1] = is_public(name) and entry or nil
  end
  return entries
end

--- The functions of `lt`, and then each class: first its fields, then its methods.
---@return lt.Section[]
function reference.sections()
  local index = new_index()
  local sections = { { title = "lt", entries = add_functions(index, {}, "lt.", lt) } }
  for _, class in ipairs(CLASSES) do
    local entries = index.classes[class[2]] and class_entries(index, class[1], class[2], class[3] or "")
    sections[#sections + 1] = entries and { title = class[2], entries = entries }
  end
  return sections
end

return reference
