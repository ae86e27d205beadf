--- `lt.plot`.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local figures = require("lunatensor.plot.figure")
local files = require("lunatensor.util.files")
local stray_options = require("lunatensor.util.stray_options")
local svg = require("lunatensor.plot.svg")
local tables = require("lunatensor.util.tables")
local terminal = require("lunatensor.plot.terminal")

--- A picture of some numbers. `print` draws it in a terminal.
---@class lt.Plot
---@field package figure lt.Figure
local Plot = { __name = "plot" }
Plot.__index = Plot

--- The picture as the text of an SVG file.
---@return string
function Plot:svg()
  check.self("svg", self, Plot)
  return svg(self.figure)
end

--- Writes the picture to an SVG file.
---@param path string ends in ".svg"
function Plot:save(path)
  check.self("save", self, Plot)
  if not check.argument("save", "the path", path, check.path):find("%.[Ss][Vv][Gg]$") then
    errors.raise("save: a plot is written as SVG, so the path must end in .svg, unlike %s", errors.describe(path))
  end
  files.write(path, svg(self.figure))
end

function Plot:__tostring()
  return terminal(self.figure)
end

stray_options.guard_all(Plot)

---@class lt.PlotOptions
---@field kind? "line"|"points"|"histogram"|"heatmap" lines by default
---@field title? string above the plot
---@field x_label? string what the horizontal axis measures
---@field y_label? string what the vertical one does
---@field x? number[]|lt.Tensor for each series that has none of its own; 1, 2, 3 and so on by default
---@field log_x? boolean a logarithmic horizontal axis
---@field log_y? boolean a logarithmic vertical one
---@field bins? integer of a histogram; by default some 20 to 40 with round edges
---@field row_labels? string[] of a heat map, such as tokens
---@field column_labels? string[] likewise

local MOST_BINS = 10000
local SHARED = {
  kind = check.default(check.one_of({ "line", "points", "histogram", "heatmap" }), "line"),
  title = check.string,
  x_label = check.string,
  y_label = check.string,
}
local LOGS = { log_x = check.boolean, log_y = check.boolean }
local BY_KIND = {
  line = tables.merge(LOGS, { x = check.table }),
  histogram = tables.merge(LOGS, {
    bins = check.kind("an integer from 1 to " .. MOST_BINS, function(bins)
      return check.positive_integer.accept(bins) and bins <= MOST_BINS
    end),
  }),
  heatmap = { row_labels = check.list_of(check.string), column_labels = check.list_of(check.string) },
}
BY_KIND.points = BY_KIND.line

--- Plots numbers as lines, points, a histogram or a heat map. Values that are not finite leave gaps.
---@param data lt.Tensor|table a series, or several by name. Each is a list, a tensor, or `{ x, y }`. A heat map takes a matrix
---@param options? lt.PlotOptions
---@return lt.Plot
return function(data, options)
  options = check.options("plot", options, tables.merge(SHARED, BY_KIND.line, BY_KIND.histogram, BY_KIND.heatmap))
  for name in tables.sorted_pairs(options) do
    if not (SHARED[name] or BY_KIND[options.kind][name]) then
      errors.raise("plot: option '%s' does not go with kind = '%s'", name, options.kind)
    end
  end
  return setmetatable({ figure = figures.new(data, options) }, Plot)
end
