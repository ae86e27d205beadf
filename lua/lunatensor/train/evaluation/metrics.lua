--- Scores of predictions against labels, as scikit-learn defines them.

local IGNORED = require("lunatensor.tensor.ignored_label")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local metrics = {}

local function ratio(part, whole)
  return whole > 0 and part / whole or 0
end

--- Calls `visit` with each prediction and its label, through nested lists, but for labels that are ignored.
local function each_pair(predictions, labels, visit)
  if type(labels) ~= "table" then return labels ~= IGNORED and visit(predictions, labels) end
  for i = 1, #labels do
    each_pair(predictions[i], labels[i], visit)
  end
  jobs.pause()
end

local function tally(counts, id, field)
  counts[id] = counts[id] or { right = 0, predicted = 0, support = 0 }
  counts[id][field] = counts[id][field] + 1
end

--- F1 is the plain mean over the classes that occur among the labels or the predictions.
local function by_class(counts, names)
  local per_class, sum, ids = {}, 0, tables.sorted_keys(counts)
  for _, id in ipairs(ids) do
    local count = counts[id]
    local f1 = ratio(2 * count.right, count.predicted + count.support)
    local precision, recall = ratio(count.right, count.predicted), ratio(count.right, count.support)
    per_class[names[id + 1] or ("%d"):format(id)] =
      { precision = precision, recall = recall, f1 = f1, support = count.support }
    sum = sum + f1
  end
  return { f1 = ratio(sum, #ids), per_class = per_class }
end

--- The share of labels that were predicted.
---@param predictions table
---@param labels table
---@return { accuracy: number }
function metrics.accuracy(predictions, labels)
  local right, count = 0, 0
  each_pair(predictions, labels, function(prediction, label)
    right, count = right + (prediction == label and 1 or 0), count + 1
  end)
  return { accuracy = ratio(right, count) }
end

--- One class for each row or token.
---@param predictions table
---@param labels table
---@param names string[]
---@return table
function metrics.classes(predictions, labels, names)
  local counts = {}
  each_pair(predictions, labels, function(prediction, label)
    tally(counts, prediction, "predicted")
    tally(counts, label, "support")
    if prediction == label then tally(counts, label, "right") end
  end)
  return tables.merge(metrics.accuracy(predictions, labels), by_class(counts, names))
end

--- The share of rows whose lists are predicted whole.
---@param predictions number[][]
---@param labels number[][]
---@return { accuracy: number }
function metrics.exact(predictions, labels)
  local right = 0
  for row, list in ipairs(labels) do
    if metrics.accuracy(predictions[row], list).accuracy == 1 then right = right + 1 end
  end
  return { accuracy = ratio(right, #labels) }
end

--- Any number of classes for each row, marked with 1.
---@param predictions number[][]
---@param labels number[][]
---@param names string[]
---@return table
function metrics.marks(predictions, labels, names)
  local counts, marked = {}, {}
  for row, list in ipairs(labels) do
    marked[row] = tables.map(list, function(label, position)
      local predicted, wanted = predictions[row][position] == 1, label >= 0.5
      if predicted then tally(counts, position - 1, "predicted") end
      if wanted then tally(counts, position - 1, "support") end
      if predicted and wanted then tally(counts, position - 1, "right") end
      return wanted and 1 or 0
    end)
  end
  return tables.merge(metrics.exact(predictions, marked), by_class(counts, names))
end

--- Numbers: the mean squared error, and Pearson's correlation.
---@param predictions table
---@param labels table
---@return { mse: number, pearson: number }
function metrics.scores(predictions, labels)
  local count, mean_x, mean_y, xx, yy, xy, squares = 0, 0, 0, 0, 0, 0, 0
  each_pair(predictions, labels, function(x, y)
    local dx, dy = x - mean_x, y - mean_y
    count = count + 1
    mean_x, mean_y = mean_x + dx / count, mean_y + dy / count
    xx, yy, xy = xx + dx * (x - mean_x), yy + dy * (y - mean_y), xy + dx * (y - mean_y)
    squares = squares + (x - y) ^ 2
  end)
  return { mse = ratio(squares, count), pearson = ratio(xy, math.sqrt(xx * yy)) }
end

return metrics
