--- A figure as SVG.

local axes = require("lunatensor.plot.axis")
local figures = require("lunatensor.plot.figure")
local jobs = require("lunatensor.util.jobs")
local labels = require("lunatensor.plot.labels")
local tables = require("lunatensor.util.tables")

-- In pixels. LETTER is the usual width of a character, from which margins are reckoned.
local WIDTH, HEIGHT, LETTER, LINE = 560, 300, 7, 18
local LONGEST_NAME, LONGEST_CELL_LABEL, LARGEST_CELL, SMALLEST_LABELLED_CELL = 90, 20, 44, 13
local INK, GRID, GAP = "#333", "#e4e4e4", "#bbb"

-- Okabe and Ito's colours, which the colour-blind can tell apart. Further series take them again, with dashes.
local COLOURS = { "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000" }
local RISING = { { 250, 250, 252 }, { 110, 174, 214 }, { 8, 48, 107 } }
local DIVERGING = { { 8, 69, 148 }, { 120, 178, 216 }, { 248, 248, 248 }, { 240, 146, 112 }, { 153, 0, 13 } }

local ENTITIES = { ["<"] = "&lt;", [">"] = "&gt;", ["&"] = "&amp;" }

--- Adds a line of the file, in which each number has one decimal at most.
local function add(lines, form, ...)
  local values = tables.map({ ... }, function(value)
    return type(value) == "number" and axes.format("%.1f", value):gsub("%.0$", "") or value
  end)
  local used = 0
  lines[#lines + 1] = form:gsub("%%s", function()
    used = used + 1
    return values[used]
  end)
end

local function add_text(lines, x, y, anchor, text, further)
  local escaped = text:gsub("[<>&]", ENTITIES)
  local form = '<text transform="translate(%s %s)%s" text-anchor="%s"%s>%s</text>'
  further = further or {}
  local turn, style = further.angle and (" rotate(%d)"):format(further.angle) or "", further.style or ""
  add(lines, form, x, y, turn, anchor, style, escaped)
end

local function widest(texts, most)
  local length = 0
  for _, text in pairs(texts) do
    length = math.max(length, (select(2, labels.shortened(text, most))))
  end
  return length * LETTER
end

local function tick_texts(axis)
  return tables.map(axis.ticks, function(tick)
    return tick.text
  end)
end

--- The area inside the axes, with room around it for the titles, and `left`, `below` and `right` for the rest.
local function new_frame(figure, width, height, room)
  local frame = { width = width, height = height, top = figure.title and 40 or 16 }
  frame.left = room.left + 16 + (figure.y_label and LINE or 0)
  frame.bottom, frame.right = frame.top + height, frame.left + width
  frame.whole_width = math.max(frame.right + room.right + 20, frame.left + 1.2 * widest({ figure.title }, math.huge))
  frame.whole_height = frame.bottom + math.max(room.below + 10 + (figure.x_label and LINE or 0), room.least_below or 0)
  return frame
end

local function add_titles(lines, figure, frame)
  if figure.title then
    add_text(lines, frame.left, 24, "start", figure.title, { style = ' font-size="14" font-weight="bold"' })
  end
  if figure.x_label then
    add_text(lines, frame.left + frame.width / 2, frame.whole_height - 10, "middle", figure.x_label)
  end
  if figure.y_label then
    add_text(lines, 18, frame.top + frame.height / 2, "middle", figure.y_label, { angle = -90 })
  end
end

local function add_axes(lines, frame, x, y)
  for _, tick in ipairs(y.ticks) do
    local at = frame.bottom - frame.height * y.place(tick.value)
    add(lines, '<path d="M%s %sH%s" stroke="%s"/>', frame.left, at, frame.right, GRID)
    add_text(lines, frame.left - 8, at + 4, "end", tick.text)
  end
  for _, tick in ipairs(x.ticks) do
    local at = frame.left + frame.width * x.place(tick.value)
    add(lines, '<path d="M%s %sv5" stroke="%s"/>', at, frame.bottom, INK)
    add_text(lines, at, frame.bottom + LINE, "middle", tick.text)
  end
  add(lines, '<path d="M%s %sH%s" stroke="%s"/>', frame.left, frame.bottom, frame.right, INK)
end

--- The points in pixels, without those that would fall on the one before.
local function corners(frame, stretch)
  local list = {}
  for _, point in jobs.ipairs(stretch) do
    add(list, "%s %s", frame.left + frame.width * point[1], frame.bottom - frame.height * point[2])
    if list[#list] == list[#list - 1] then list[#list] = nil end
  end
  return list
end

local function add_stretch(lines, kind, points, colour, dashes)
  if kind == "histogram" then
    add(
      lines,
      '<polygon points="%s" fill="%s" fill-opacity="0.45" stroke="%s"/>',
      table.concat(points, " "),
      colour,
      colour
    )
  elseif kind == "points" then
    local form = '<path d="M%sh0.01" stroke="%s" stroke-width="6" stroke-linecap="round" stroke-opacity="0.75"/>'
    add(lines, form, table.concat(points, "h0.01M"), colour)
  else
    -- A point on its own is a line to itself, thick enough to be seen.
    local form = '<polyline points="%s" fill="none" stroke="%s" stroke-width="%s" stroke-linecap="round"%s/>'
    add(
      lines,
      form,
      table.concat(points[2] and points or { points[1], points[1] }, " "),
      colour,
      points[2] and 1.8 or 6,
      dashes
    )
  end
end

local function draw_series(lines, figure)
  local x, y, names = axes.new(figure.x, 8), axes.new(figure.y, 6), {}
  for i, series in ipairs(figure.series) do
    names[i] = series.name
  end
  local legend = next(names) and widest(names, LONGEST_NAME) + 34 or 0
  local room = { left = widest(tick_texts(y), math.huge), below = LINE, right = legend }
  local frame = new_frame(figure, WIDTH, math.max(HEIGHT, next(names) and #figure.series * LINE or 0), room)
  add_axes(lines, frame, x, y)
  for i, series in ipairs(figure.series) do
    local colour, dashes = COLOURS[(i - 1) % #COLOURS + 1], i > #COLOURS and ' stroke-dasharray="3 4"' or ""
    for _, stretch in ipairs(figures.stretches(series, x, y)) do
      add_stretch(lines, figure.kind, corners(frame, stretch), colour, dashes)
    end
    if series.name then
      local at = frame.top + LINE * (i - 0.5)
      add(lines, '<path d="M%s %sh18" stroke="%s" stroke-width="3"%s/>', frame.right + 14, at, colour, dashes)
      add_text(lines, frame.right + 38, at + 4, "start", (labels.shortened(series.name, LONGEST_NAME)))
    end
  end
  return frame
end

local function colour_at(stops, share)
  local position = math.max(0, math.min(share, 1)) * (#stops - 1)
  local first = math.min(math.floor(position), #stops - 2)
  return "#"
    .. table.concat(tables.map(stops[first + 1], function(from, channel)
      return ("%02x"):format(math.floor(from + (stops[first + 2][channel] - from) * (position - first) + 0.5))
    end))
end

local CELL = '<rect x="%s" y="%s" width="%s" height="%s" fill="%s"/>'

local function add_colour_bar(lines, frame, scale, stops)
  local left, height, slices = frame.right + 16, math.max(frame.height, 120), 60
  for i = 1, slices do
    add(
      lines,
      CELL,
      left,
      frame.top + height * (1 - i / slices),
      14,
      height / slices + 0.2,
      colour_at(stops, (i - 0.5) / slices)
    )
  end
  for _, tick in ipairs(scale.ticks) do
    add_text(lines, left + 20, frame.top + height * (1 - scale.place(tick.value)) + 4, "start", tick.text)
  end
end

--- Where cells are too small for a label each, only some get theirs.
local function add_cell_labels(lines, figure, frame, size, slanted)
  local stride = math.ceil(SMALLEST_LABELLED_CELL / size.height)
  for row = 1, #figure.row_labels, stride do
    local text = labels.shortened(figure.row_labels[row], LONGEST_CELL_LABEL)
    add_text(lines, frame.left - 6, frame.top + size.height * (row - 0.5) + 4, "end", text)
  end
  for column = 1, #figure.column_labels, math.ceil((slanted and 1.2 or 1) * SMALLEST_LABELLED_CELL / size.width) do
    local text, at =
      labels.shortened(figure.column_labels[column], LONGEST_CELL_LABEL), frame.left + size.width * (column - 0.5)
    if slanted then
      add_text(lines, at + 3, frame.bottom + 10, "end", text, { angle = -60 })
    else
      add_text(lines, at, frame.bottom + LINE - 2, "middle", text)
    end
  end
end

local function draw_grid(lines, figure)
  local rows, columns, scale = #figure.cells, #figure.cells[1], axes.new(figure.y, 5)
  local size = { width = math.min(LARGEST_CELL, WIDTH / columns) }
  size.height = math.min(math.max(size.width, LINE), WIDTH / rows)
  local label_width, stops =
    widest(figure.column_labels, LONGEST_CELL_LABEL),
    figure.y.least == -figure.y.most and figure.y.most > 0 and DIVERGING or RISING
  local slanted, height = label_width + 4 > size.width, size.height * rows
  local frame = new_frame(figure, size.width * columns, height, {
    left = math.max(widest(figure.row_labels, LONGEST_CELL_LABEL), slanted and label_width / 2 - size.width or 0),
    below = slanted and label_width + 6 or LINE,
    right = 30 + widest(tick_texts(scale), math.huge),
    least_below = 134 - height,
  })
  lines[#lines + 1] = '<g shape-rendering="crispEdges">'
  for row, values in ipairs(figure.cells) do
    for column, value in jobs.ipairs(values) do
      local colour = figures.is_finite(value) and colour_at(stops, scale.place(value)) or GAP
      local x, y = frame.left + size.width * (column - 1), frame.top + size.height * (row - 1)
      add(lines, CELL, x, y, size.width + 0.1, size.height + 0.1, colour)
    end
  end
  add_colour_bar(lines, frame, scale, stops)
  lines[#lines + 1] = "</g>"
  add_cell_labels(lines, figure, frame, size, slanted)
  return frame
end

local OPENING = '<svg xmlns="http://www.w3.org/2000/svg" width="%s" height="%s" viewBox="0 0 %s %s" '
  .. 'font-family="sans-serif" font-size="12" fill="%s" xml:space="preserve">'

---@param figure lt.Figure
---@return string
return function(figure)
  local body, lines = {}, {}
  local frame = (figure.kind == "heatmap" and draw_grid or draw_series)(body, figure)
  add_titles(body, figure, frame)
  local width, height = math.ceil(frame.whole_width), math.ceil(frame.whole_height)
  add(lines, OPENING, width, height, width, height, INK)
  add(lines, CELL, 0, 0, width, height, "white")
  return table.concat(tables.extend(lines, body), "\n") .. "\n</svg>\n"
end
