--- The losses of a run as an SVG picture.

local tables = require("lunatensor.util.tables")

local WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM, TICKS = 640, 360, 60, 620, 30, 320, 4
local SERIES = { { field = "loss", colour = "#1f77b4" }, { field = "eval_loss", colour = "#d95f02" } }

--- Like `string.format`, with decimal points in every locale.
local function format(form, ...)
  return (form:format(...):gsub("(%d),(%d)", "%1.%2"))
end

local function points_of(history, field)
  local points = {}
  for _, entry in ipairs(history) do
    if entry[field] and math.abs(entry[field]) < math.huge then points[#points + 1] = { entry.step, entry[field] } end
  end
  return points
end

local function label(x, y, anchor, colour, text)
  return format('<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>', x, y, anchor, colour, text)
end

local function add_axes(lines, scale)
  for tick = 0, TICKS do
    local loss, step = scale.least + (scale.most - scale.least) * tick / TICKS, math.floor(scale.steps * tick / TICKS)
    local x, y = scale.place(step, loss)
    lines[#lines + 1] = format('<path d="M%d %.1fH%d" stroke="#ddd"/>', LEFT, y, RIGHT)
    lines[#lines + 1] = label(LEFT - 6, y + 4, "end", "#444", format("%.3g", loss))
    lines[#lines + 1] = label(x, BOTTOM + 16, "middle", "#444", format("%d", step))
  end
  lines[#lines + 1] = label((LEFT + RIGHT) / 2, HEIGHT - 8, "middle", "#444", "step")
end

local function new_scale(series, steps)
  local scale = { least = 0, most = 1e-9, steps = steps }
  for _, points in ipairs(series) do
    for _, point in ipairs(points) do
      scale.least, scale.most = math.min(scale.least, point[2]), math.max(scale.most, point[2])
    end
  end
  function scale.place(step, loss)
    return LEFT + (RIGHT - LEFT) * step / steps,
      BOTTOM - (BOTTOM - TOP) * (loss - scale.least) / (scale.most - scale.least)
  end
  return scale
end

local LINE = '<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-linecap="round"/>'
local OPENING = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">'

---@param history table[] log entries
---@param steps integer of the whole run
---@return string
return function(history, steps)
  local series = tables.map(SERIES, function(each)
    return points_of(history, each.field)
  end)
  local scale = new_scale(series, steps)
  local lines = { OPENING:format(WIDTH, HEIGHT), '<rect width="100%" height="100%" fill="white"/>' }
  add_axes(lines, scale)
  for i, points in ipairs(series) do
    local corners = tables.map(points, function(point)
      return format("%.1f %.1f", scale.place(point[1], point[2]))
    end)
    if #corners > 0 then
      corners[#corners + 1] = corners[#corners] -- So that a single point shows.
      lines[#lines + 1] = LINE:format(table.concat(corners, " "), SERIES[i].colour)
      lines[#lines + 1] = label(LEFT + 60 * (i - 1), TOP - 12, "start", SERIES[i].colour, SERIES[i].field)
    end
  end
  return table.concat(lines, "\n") .. "\n</svg>\n"
end
