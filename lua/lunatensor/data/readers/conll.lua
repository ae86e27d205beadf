--- CoNLL's format for tagged words: a word a line, with its tag in the last column, and a blank line after a sentence.

local check = require("lunatensor.util.check")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.data.readers.text")

local conll = {}

local DOCUMENT_START = "-DOCSTART-"

--- Tabs part the cells of a line that has some, so that a word may hold a space.
local function cells_of(line)
  local cells = {}
  for cell in line:gmatch(line:find("[^ \t] *\t[ \t]*[^ \t]") and "[^\t]+" or "[^ \t]+") do
    cells[#cells + 1] = cell:find("[^ ]") and cell:match("^ *(.*[^ ])") or nil
  end
  return cells
end

local function choose_columns(path, line, width, wanted)
  if not wanted then return { words = 1, labels = width > 1 and width or nil } end
  for field, column in tables.sorted_pairs(wanted) do
    check.argument("dataset", ("in a CoNLL file, the column for '%s'"):format(field), column, check.positive_integer)
    if column > width then text.fail(path, line, "there is no column %d, only %d", column, width) end
  end
  return wanted
end

--- A row for each sentence, with a list for each column.
---@param path string
---@param whole string
---@param options lt.DatasetOptions
---@return table[]
function conll.read(path, whole, options)
  local rows, previous, width, columns = {}, nil, nil, nil
  for number, line in text.lines(whole) do
    local cells = cells_of(line)
    if cells[1] ~= DOCUMENT_START then
      width = width or #cells
      columns = columns or choose_columns(path, number, width, options.columns)
      if #cells ~= width then
        text.fail(path, number, "%d cell%s, but the first word's line has %d", #cells, #cells == 1 and "" or "s", width)
      end
      if previous ~= number - 1 then rows[#rows + 1] = {} end
      for field, column in pairs(columns) do
        rows[#rows][field] = tables.extend(rows[#rows][field] or {}, { cells[column] })
      end
      previous = number
    end
  end
  return rows
end

return conll
