--- What a plot shows, apart from how it is drawn: the user's data, checked, as series of points or as a grid.

local axis = require("lunatensor.plot.axis")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local labels = require("lunatensor.plot.labels")
local tables = require("lunatensor.util.tables")

---@class lt.Series
---@field name? string
---@field x number[] in a histogram the edges of the bins, so one more than `y`
---@field y number[]

---@class lt.Figure
---@field kind "line"|"points"|"histogram"|"heatmap"
---@field title? string
---@field x_label? string
---@field y_label? string
---@field series lt.Series[] none in a heat map
---@field x lt.AxisRange
---@field y lt.AxisRange in a heat map, of the values
---@field cells number[][] of a heat map
---@field row_labels string[]
---@field column_labels string[]

local figure = {}

local USUAL_BINS = 20

-- Beyond it the width of a range could overflow.
local LARGEST = 1e300

--- Whether a value can be drawn. The others leave gaps.
---@param value number
---@return boolean
function figure.is_finite(value)
  return math.abs(value) < LARGEST
end

local function numbers_of(value, what, flat)
  if class.is(value) and (flat or value:rank() == 1) then value = value:to("float32"):reshape({ -1 }):totable() end
  if class.is(value) then errors.raise("plot: %s must have one axis, not %d", what, value:rank()) end
  return jobs.map(check.argument("plot", what, value, check.list), function(item)
    if class.is(item) and item:rank() == 0 then item = item:item() end
    return type(item) == "number" and item
      or errors.raise("plot: %s holds %s, which is no number", what, errors.describe(item))
  end)
end

local function is_pair(value)
  return type(value) == "table" and not class.is(value) and value.y ~= nil
end

local function series_of(value, name, options)
  local what = name and errors.describe(name) or "the data"
  if is_pair(value) then
    value = check.options("plot: " .. what, value, { name = check.string, x = check.any, y = check.any })
  else
    value = { y = value }
  end
  local given_x, y = value.x or options.x, numbers_of(value.y, what, options.kind == "histogram")
  if given_x and options.kind == "histogram" then errors.raise("plot: a histogram counts values, and takes no x") end
  local x = given_x and numbers_of(given_x, "the x of " .. what)
    or tables.map(y, function(_, position)
      return position
    end)
  if #x ~= #y then errors.raise("plot: %s has %d values for %d of x", what, #y, #x) end
  name = value.name or name
  return { name = name and labels.printable(name), x = x, y = y }
end

local function all_series(data, options)
  if class.is(data) or is_pair(data) and not is_pair(data.y) then return { series_of(data, nil, options) } end
  if tables.is_list(check.argument("plot", "the data", data, check.table)) and not is_pair(data[1]) then
    return { series_of(data, nil, options) }
  end
  return tables.map(tables.sorted_keys(data), function(key)
    return series_of(data[key], type(key) == "string" and key or ("%d"):format(key), options)
  end)
end

local function range_of(lists, log, which)
  local range = { least = math.huge, most = -math.huge, log = log, whole = true }
  for _, list in ipairs(lists) do
    for _, value in jobs.ipairs(list) do
      if log and value <= 0 then
        errors.raise("plot: log_%s needs values above 0, not %s", which, errors.describe(value))
      end
      if figure.is_finite(value) then
        range.least, range.most = math.min(range.least, value), math.max(range.most, value)
        range.whole = range.whole and value % 1 == 0
      end
    end
  end
  return range
end

local function lists_of(series, which)
  return tables.map(series, function(each)
    return each[which]
  end)
end

--- All series share the bins. Unless their number is given, their edges are round.
local function bin_edges(range, bins)
  local scale, unscale = range.log and math.log or tonumber, range.log and math.exp or tonumber
  local least, most = 0, 1
  if range.least <= range.most then
    least, most = scale(range.least), scale(range.most)
  end
  if most - least <= 1e-12 * math.abs(most) then
    least, most = least - math.max(0.5, math.abs(least) / 1e6), most + math.max(0.5, math.abs(most) / 1e6)
  end
  local width = (most - least) / (bins or USUAL_BINS)
  if not (bins or range.log) then
    width = math.max(axis.round_step(most - least, 2 * USUAL_BINS), range.whole and 1 or 0)
    least = math.floor(least / width) * width
    bins = math.floor((most - least) / width) + 1
  end
  local edges = {}
  for i = 0, bins or USUAL_BINS do
    edges[i + 1] = unscale(least + i * width)
  end
  return edges,
    function(value)
      return math.max(1, math.min(math.floor((scale(value) - least) / width) + 1, #edges - 1))
    end
end

local function count_in_bins(series, options)
  local edges, bin_of = bin_edges(range_of(lists_of(series, "y"), options.log_x, "x"), options.bins)
  for _, each in ipairs(series) do
    local counts = tables.map(tables.slice(edges, 2), function()
      return 0
    end)
    for _, value in jobs.ipairs(each.y) do
      if figure.is_finite(value) then counts[bin_of(value)] = counts[bin_of(value)] + 1 end
    end
    each.x, each.y = edges, counts
  end
end

local function of_series(data, options)
  local series, is_histogram = all_series(data, options), options.kind == "histogram"
  if is_histogram then count_in_bins(series, options) end
  local y = range_of(lists_of(series, "y"), options.log_y and not is_histogram, "y")
  if is_histogram then
    y.least, y.most, y.log = options.log_y and 0.5 or 0, math.max(y.most, 1), options.log_y
  end
  local x = range_of(lists_of(series, "x"), options.log_x, "x")
  x.padded, y.padded = options.kind == "points", true
  return { series = series, x = x, y = y }
end

local function names_for(given, count, option)
  if given and #given ~= count then errors.raise("plot: %s has %d items for %d", option, #given, count) end
  local names = {}
  for i = 1, count do
    names[i] = given and labels.printable(given[i]) or ("%d"):format(i)
  end
  return names
end

local function of_grid(data, options)
  if class.is(data) and data:rank() ~= 2 then
    errors.raise("plot: a heat map must have two axes, not %d", data:rank())
  end
  local rows = class.is(data) and data:to("float32"):totable() or check.argument("plot", "the data", data, check.list)
  local cells = tables.map(rows, function(row, position)
    return numbers_of(row, "row " .. position)
  end)
  if not (cells[1] and cells[1][1]) then errors.raise("plot: a heat map needs at least one value") end
  for position, row in ipairs(cells) do
    if #row ~= #cells[1] then
      errors.raise("plot: row %d has %d values, but row 1 has %d", position, #row, #cells[1])
    end
  end
  local found = { cells = cells, series = {}, y = range_of(cells) }
  -- Values of both signs get colours that part at 0.
  if found.y.least < 0 and found.y.most > 0 then
    found.y.most = math.max(found.y.most, -found.y.least)
    found.y.least = -found.y.most
  end
  found.row_labels = names_for(options.row_labels, #cells, "row_labels")
  found.column_labels = names_for(options.column_labels, #cells[1], "column_labels")
  return found
end

---@param data any
---@param options lt.PlotOptions checked
---@return lt.Figure
function figure.new(data, options)
  local found = (options.kind == "heatmap" and of_grid or of_series)(data, options) ---@type table
  for _, name in ipairs({ "title", "x_label", "y_label" }) do
    found[name] = options[name] and labels.printable(options[name])
  end
  return tables.merge(found, { kind = options.kind })
end

--- A series as unbroken stretches of points, each placed from 0 to 1 along both axes. A histogram's is its outline.
---@param series lt.Series
---@param x lt.Axis
---@param y lt.Axis
---@return number[][][]
function figure.stretches(series, x, y)
  local stretches, open = {}, nil
  if #series.x > #series.y then
    open = { { x.place(series.x[1]), 0 } }
    for i, count in ipairs(series.y) do
      local height = count > 0 and y.place(count) or 0
      tables.extend(open, { { x.place(series.x[i]), height }, { x.place(series.x[i + 1]), height } })
    end
    return { tables.extend(open, { { open[#open][1], 0 } }) }
  end
  for i, value in jobs.ipairs(series.y) do
    if figure.is_finite(value) and figure.is_finite(series.x[i]) then
      if not open then stretches[#stretches + 1] = {} end
      open = stretches[#stretches]
      open[#open + 1] = { x.place(series.x[i]), y.place(value) }
    else
      open = nil
    end
  end
  return stretches
end

return figure
