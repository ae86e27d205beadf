--- A figure as text. Lines are drawn in Braille's dots, of which a character has 2 by 4. There are no colours, so
--- that the text also suits a log file: where there are several series, each is marked with a letter.

local axes = require("lunatensor.plot.axis")
local compat = require("lunatensor.util.compat")
local figures = require("lunatensor.plot.figure")
local jobs = require("lunatensor.util.jobs")
local labels = require("lunatensor.plot.labels")
local tables = require("lunatensor.util.tables")

-- In characters. With the labels, a plot fits 80 columns.
local COLUMNS, ROWS, MOST_GRID_ROWS, LONGEST_LABEL = 64, 13, 40, 12
local BRAILLE, DOT_BITS = 0x2800, { { 1, 2, 4, 64 }, { 8, 16, 32, 128 } }
local SHADES = { " ", "·", "░", "▒", "▓", "█" }
local SIGNED_SHADES = { "=", "-", " ", "▒", "█" }

local function round(value)
  return math.floor(value + 0.5)
end

local function padded(text, width)
  local shortened, length = labels.shortened(text, width)
  return (" "):rep(width - length) .. shortened
end

--- Dots count from 0, from the left and from the top.
local function dot_at(point)
  return round(point[1] * (2 * COLUMNS - 1)), round((1 - point[2]) * (4 * ROWS - 4)) + 2
end

local function cell_of(x, y)
  return math.floor(y / 4) * COLUMNS + math.floor(x / 2)
end

local function draw_line(dots, from, to)
  local x, y = dot_at(from)
  local last_x, last_y = dot_at(to)
  local steps = math.max(math.abs(last_x - x), math.abs(last_y - y), 1)
  for step = 0, steps do
    local at_x, at_y = round(x + (last_x - x) * step / steps), round(y + (last_y - y) * step / steps)
    local cell = cell_of(at_x, at_y)
    dots[cell] = dots[cell] or {}
    dots[cell][DOT_BITS[at_x % 2 + 1][at_y % 4 + 1]] = true
  end
end

local function character_of(dots)
  local code = BRAILLE
  for bit in pairs(dots or {}) do
    code = code + bit
  end
  return dots and compat.utf8.char(code) or " "
end

local function letter(position)
  return string.char(("a"):byte() + (position - 1) % 26)
end

--- Points are all drawn as their letter. A line has it a few times, and a histogram at its peak.
local function mark(marks, figure, position, points)
  local stride, first = figure.kind == "line" and math.ceil(#points / 3) or 1, #points
  for i, point in ipairs(figure.kind == "histogram" and points or {}) do
    if point[2] > points[first][2] then
      first, stride = i, #points
    end
  end
  for i = figure.kind == "line" and math.max(first - (position - 1) * math.floor(stride / #figure.series), 1) or first, 1, -stride do
    marks[cell_of(dot_at(points[i]))] = letter(position)
  end
end

local function draw_cells(figure, x, y)
  local dots, marks = {}, {}
  for position, series in ipairs(figure.series) do
    for _, points in ipairs(figures.stretches(series, x, y)) do
      for i, point in jobs.ipairs(points) do
        draw_line(dots, figure.kind ~= "points" and points[i - 1] or point, point)
      end
      if #figure.series > 1 then mark(marks, figure, position, points) end
    end
  end
  return function(cell)
    return marks[cell] or character_of(dots[cell])
  end
end

--- A line with each text around its column, but for those that would touch the one before.
local function spread(items, indent)
  local line, length = "", 0
  for _, item in ipairs(items) do
    local text, width = labels.shortened(item.text, LONGEST_LABEL)
    local start = math.max(indent + item.column - math.floor((width - 1) / 2), 0)
    if length == 0 or start > length then
      line, length = line .. (" "):rep(start - length) .. text, start + width
    end
  end
  return line
end

local function draw_series(lines, figure)
  local x, y, beside, margin = axes.new(figure.x, 6), axes.new(figure.y, 4), {}, 0
  for _, tick in ipairs(y.ticks) do
    beside[round((1 - y.place(tick.value)) * (ROWS - 1))], margin = tick.text, math.max(margin, #tick.text)
  end
  local character, rule, below = draw_cells(figure, x, y), {}, {}
  for row = 0, ROWS - 1 do
    local cells = { padded(beside[row] or "", margin), beside[row] and " ┤" or " │" }
    for column = 0, COLUMNS - 1 do
      cells[#cells + 1], rule[column + 1] = character(row * COLUMNS + column), "─"
    end
    lines[#lines + 1] = table.concat(cells)
  end
  for i, tick in ipairs(x.ticks) do
    below[i] = { text = tick.text, column = math.floor(dot_at({ x.place(tick.value), 0 }) / 2) }
    rule[below[i].column + 1] = "┬"
  end
  tables.extend(lines, { (" "):rep(margin) .. " └" .. table.concat(rule), spread(below, margin + 2) })
  if figure.x_label then lines[#lines + 1] = padded(figure.x_label, margin + 2 + COLUMNS) end
  for position, series in ipairs(figure.series) do
    local key = #figure.series > 1 and letter(position) .. ": " or ""
    lines[#lines + 1] = series.name and (" "):rep(margin + 2) .. key .. series.name
  end
end

--- The mean of the finite values in a block of cells, or nil.
local function block_mean(cells, top, left, height, width)
  local sum, count = 0, 0
  for row = top, math.min(top + height - 1, #cells) do
    for _, value in ipairs(tables.slice(cells[row], left, left + width - 1)) do
      if figures.is_finite(value) then
        sum, count = sum + value, count + 1
      end
    end
  end
  return count > 0 and sum / count or nil
end

--- A grid that is too large for the text is drawn in blocks, each by its mean.
local function draw_grid(lines, figure)
  local cells, range, scale, margin, below = figure.cells, figure.y, axes.new(figure.y, 5), 0, {}
  local height, width = math.ceil(#cells / MOST_GRID_ROWS), math.ceil(#cells[1] / COLUMNS)
  local repeats = math.max(1, math.min(6, math.floor(COLUMNS / #cells[1])))
  local shades = range.least == -range.most and range.most > 0 and SIGNED_SHADES or SHADES
  for _, text in ipairs(figure.row_labels) do
    margin = math.max(margin, (select(2, labels.shortened(text, LONGEST_LABEL))))
  end
  for top = 1, #cells, height do
    local line = { padded(figure.row_labels[top], margin), " │" }
    for left = 1, #cells[1], width do
      local mean = block_mean(cells, top, left, height, width)
      line[#line + 1] = (mean and shades[round(scale.place(mean) * (#shades - 1)) + 1] or "?"):rep(repeats)
      local text = labels.shortened(figure.column_labels[left], repeats > 3 and repeats - 1 or LONGEST_LABEL)
      below[#line - 2] = { text = text, column = (#line - 3) * repeats + math.floor((repeats - 1) / 2) }
    end
    lines[#lines + 1] = table.concat(line) .. "│"
    jobs.pause()
  end
  lines[#lines + 1] = spread(below, margin + 2)
  if figure.x_label then lines[#lines + 1] = (" "):rep(margin + 2) .. figure.x_label end
  if range.least > range.most then return end
  local least, most = axes.format("%.3g", range.least), axes.format("%.3g", range.most)
  lines[#lines + 1] = ("%s%s [%s] %s"):format((" "):rep(margin + 2), least, table.concat(shades), most)
end

---@param figure lt.Figure
---@return string
return function(figure)
  local lines = { figure.title }
  lines[#lines + 1] = figure.y_label
  local draw = figure.kind == "heatmap" and draw_grid or draw_series
  draw(lines, figure)
  return (table.concat(lines, "\n"):gsub(" +\n", "\n"))
end
