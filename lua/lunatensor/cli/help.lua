--- The REPL's `help`.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local reference = require("lunatensor.cli.reference")
local tables = require("lunatensor.util.tables")

local WIDTH = 100

local sections

local function wrapped(text)
  local lines = { "" }
  for word in text:gmatch("%S+") do
    if #lines[#lines] + #word >= WIDTH then lines[#lines + 1] = "" end
    lines[#lines] = lines[#lines] .. (lines[#lines] == "" and "  " or " ") .. word
  end
  return table.concat(lines, "\n")
end

local function entry_text(entry)
  local lines = { entry.signature .. (entry.returns ~= "" and " -> " .. entry.returns or "") }
  if entry.text ~= "" then lines[2] = wrapped(entry.text) end
  for _, row in ipairs(entry.rows) do
    lines[#lines + 1] = ("    %s: %s%s"):format(row.name, row.type, row.text ~= "" and "  " .. row.text or "")
  end
  return table.concat(lines, "\n")
end

local function names_of(entries)
  return tables.map(entries, function(entry)
    return entry.name
  end)
end

local function section_text(section)
  local methods = table.concat(names_of(tables.slice(section.entries, 2)), " ")
  return entry_text(section.entries[1]) .. "\n" .. wrapped(methods)
end

local function overview()
  local classes = tables.map(tables.slice(sections, 2), function(section)
    return section.entries[1]
  end)
  return table.concat({
    'help(lt.load), help("generate"), help("chat:say") and help(an_object) tell more. Functions:',
    wrapped(table.concat(names_of(sections[1].entries), " ")),
    "Objects:",
    wrapped(table.concat(names_of(classes), " ")),
  }, "\n")
end

local function is_called(name, wanted)
  return name == wanted or name:sub(-#wanted - 1):gsub("^:", ".") == "." .. wanted
end

--- The functions of a table such as `lt.nn`, each with its first sentence; nil if there is no such table.
local function namespace_text(wanted)
  local prefix, lines = "lt." .. wanted:gsub("^lt%.", "") .. ".", {}
  for _, entry in ipairs(sections[1].entries) do
    if entry.name:sub(1, #prefix) == prefix then
      lines[#lines + 1] = entry.signature .. "\n" .. wrapped(entry.text:match("^.-%.%f[ ]") or entry.text)
    end
  end
  return lines[1] and table.concat(lines, "\n")
end

--- The dotted name of `value` among the tables inside `holder`.
local function namespace_of(value, holder, prefix)
  for key, inner in next, holder do
    if type(inner) == "table" and not getmetatable(inner) then
      local name = inner == value and prefix .. key or namespace_of(value, inner, prefix .. key .. ".")
      if name then return name end
    end
  end
end

local function about_name(wanted)
  local texts, names = {}, {}
  for _, section in ipairs(sections) do
    for position, entry in ipairs(section.entries) do
      local is_class = position == 1 and section ~= sections[1]
      names[#names + 1] = entry.name:match("[%w_]+$")
      if is_called(entry.name, wanted) then
        texts[#texts + 1] = is_class and section_text(section) or entry_text(entry)
      end
      for _, row in ipairs(is_class and entry.rows or {}) do
        local name = entry.name .. "." .. row.name:gsub("%?", "")
        if is_called(name, (wanted:gsub(":", "."))) then
          texts[#texts + 1] = ("%s: %s  %s"):format(name, row.type, row.text)
        end
      end
    end
  end
  texts[1] = texts[1] or namespace_text(wanted)
  if not texts[1] then errors.raise("help: nothing is called '%s'%s", wanted, check.suggest(wanted, names)) end
  return table.concat(texts, "\n\n")
end

--- The name under which the reference has a function, or an object's class.
local function name_of(value)
  for _, entry in ipairs(sections[1].entries) do
    if rawequal(entry.value, value) then return entry.name end
  end
  local classes = { tensor = require("lunatensor.tensor").Tensor, model = require("lunatensor.models.model").Model }
  for noun, class in pairs(classes) do
    for name, method in next, class do
      if method == value then return noun .. ":" .. name end
    end
  end
  if fields.is_module(value) then return value.generate == classes.model.generate and "model" or "module" end
  local class = getmetatable(value)
  local name = type(class) == "table" and rawget(class, "__name") or namespace_of(value, require("lunatensor"), "lt.")
  return name and name:match("%S+") or errors.raise("help: give it a name, not %s", errors.describe(value))
end

--- What the annotations say of a name, a function or an object. Without one, the names that there are.
---@param subject any
---@return string
return function(subject)
  sections = sections or reference.sections()
  if subject == nil or subject == "lt" or rawequal(subject, require("lunatensor")) then return overview() end
  return about_name(type(subject) == "string" and subject or name_of(subject))
end
