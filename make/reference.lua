-- Writes the files that are made from the annotations. With --check, it only fails if one is out of date.

local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local reference = require("lunatensor.cli.reference")
local tables = require("lunatensor.util.tables")

local INTRODUCTION = [[
# API reference

`make reference` writes this page from the annotations in the source. `help(name)` shows the same in the
[REPL](command.md#the-repl). A name that ends in `?` may be left out.
]]

local function cell(text)
  return (text:gsub("|", "\\|"))
end

local function add_entry(lines, entry, is_class)
  if not is_class then tables.extend(lines, { "### `" .. entry.signature .. "`", "" }) end
  if entry.text ~= "" then tables.extend(lines, { entry.text, "" }) end
  if entry.rows[1] then
    tables.extend(lines, { is_class and "| Field | Type | |" or "| Argument | Type | |", "|---|---|---|" })
    for _, row in ipairs(entry.rows) do
      lines[#lines + 1] = ("| `%s` | `%s` | %s |"):format(row.name, cell(row.type), cell(row.text))
    end
    lines[#lines + 1] = ""
  end
  if entry.returns ~= "" then tables.extend(lines, { "Returns `" .. entry.returns .. "`.", "" }) end
end

local function page()
  local sections = reference.sections()
  local links = tables.map(sections, function(section)
    return ("[%s](#%s)"):format(section.title, section.title:lower():gsub("%.", ""))
  end)
  local lines = { INTRODUCTION, table.concat(links, ", "), "" }
  for number, section in ipairs(sections) do
    tables.extend(lines, { "## " .. section.title, "" })
    for position, entry in ipairs(section.entries) do
      add_entry(lines, entry, number > 1 and position == 1)
    end
  end
  return table.concat(lines, "\n")
end

local function add_class(lines, class, variable, places)
  tables.extend(lines, { "", "---@class " .. class, "local " .. variable .. " = {}" })
  for name, place in tables.sorted_pairs(places) do
    local field = place[2] and "." .. place[2] or ""
    lines[#lines + 1] = ('%s.%s = require("lunatensor.%s")%s'):format(variable, name, place[1], field)
  end
end

local function stubs()
  local lines =
    { "---@meta", "--- For editors: the names that are loaded on first use. `make reference` writes this file." }
  add_class(lines, "lunatensor", "lt", getmetatable(lt).names)
  for class, methods in tables.sorted_pairs(reference.lazy_methods()) do
    add_class(lines, class, class:match("%w+$"), methods)
  end
  return table.concat(lines, "\n") .. "\n"
end

for path, text in tables.sorted_pairs({ ["docs/api.md"] = page(), ["lua/lunatensor/_meta/lunatensor.lua"] = stubs() }) do
  if arg[1] ~= "--check" then
    files.write(path, text)
  elseif not files.exists(path) or files.read(path) ~= text then
    io.stderr:write(path, " is out of date: run 'make reference'\n")
    os.exit(1)
  end
end
