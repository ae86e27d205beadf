--- Loss functions. They compute in float32. Classes lie along the last axis.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

local losses = {}

---@class lt.LossOptions
---@field reduction? "mean"|"sum"|"none" "mean" by default; "none" keeps a loss for each element

local REDUCTION = { reduction = check.default(check.one_of({ "mean", "sum", "none" }), "mean") }

local function options_of(caller, given, schema)
  return check.options(caller, given, tables.merge(REDUCTION, schema))
end

local function reduced(values, reduction)
  if reduction == "none" then return values end
  return reduction == "sum" and values:sum() or values:mean()
end

--- Both in float32. They must have one shape: broadcasting [n, 1] against [n] would quietly give n * n losses.
local function pair(caller, input, target)
  if not dtypes.is_float[class.expect(caller, input)._dtype] then
    errors.raise("%s: the input must be a float tensor, not %s", caller, operands.text(input))
  end
  operands.expect_shape(caller, "the target", class.expect(caller, target), input._shape)
  return promotion.cast(input, "float32"), promotion.cast(target, "float32")
end

local function difference(caller, input, target)
  input, target = pair(caller, input, target)
  return input - target
end

--- The squared difference.
---@param input lt.Tensor
---@param target lt.Tensor of the same shape
---@param options? lt.LossOptions
---@return lt.Tensor
function losses.mse_loss(input, target, options)
  return reduced(difference("mse_loss", input, target) ^ 2, options_of("mse_loss", options).reduction)
end

--- The absolute difference.
---@param input lt.Tensor
---@param target lt.Tensor of the same shape
---@param options? lt.LossOptions
---@return lt.Tensor
function losses.l1_loss(input, target, options)
  return reduced(difference("l1_loss", input, target):abs(), options_of("l1_loss", options).reduction)
end

---@class lt.HuberOptions: lt.LossOptions
---@field delta? number the difference at which the loss turns from a square into a line; 1 by default

--- Half the squared difference up to `delta`, and beyond that a line of the same slope.
---@param input lt.Tensor
---@param target lt.Tensor of the same shape
---@param options? lt.HuberOptions
---@return lt.Tensor
function losses.huber_loss(input, target, options)
  options = options_of("huber_loss", options, { delta = check.default(check.positive, 1) })
  local distance = difference("huber_loss", input, target):abs()
  local near = distance:clamp(nil, options.delta)
  return reduced(near * (distance - near / 2), options.reduction)
end

---@class lt.KlDivOptions
---@field reduction? "mean"|"batchmean"|"sum"|"none" "mean" (the default) is over all elements, as in PyTorch; "batchmean" divides the sum by the first axis's size
---@field log_target? boolean the target holds logarithms too

local KL_OPTIONS = {
  reduction = check.default(check.one_of({ "mean", "batchmean", "sum", "none" }), "mean"),
  log_target = check.boolean,
}

--- The Kullback-Leibler divergence, target * (log(target) - input). A target of 0 adds nothing.
---@param input lt.Tensor logarithms of probabilities
---@param target lt.Tensor probabilities, of the same shape
---@param options? lt.KlDivOptions
---@return lt.Tensor
function losses.kl_div(input, target, options)
  options = check.options("kl_div", options, KL_OPTIONS)
  input, target = pair("kl_div", input, target)
  local chances = options.log_target and target:exp() or target
  local impossible = chances:eq(0)
  local logarithms = options.log_target and target or target:masked_fill(impossible, 1):log()
  local terms = chances * (logarithms - input):masked_fill(impossible, 0)
  if options.reduction ~= "batchmean" then return reduced(terms, options.reduction) end
  return terms:sum() / size.wrap(terms._shape[1] or 1)
end

--- Raises unless an optional factor broadcasts to the input's shape.
local function factor(caller, name, given, input)
  if given and not shapes.require_same(shapes.broadcast(caller, given._shape, input._shape), input._shape) then
    errors.raise(
      "%s: '%s' of %s doesn't broadcast to %s",
      caller,
      name,
      shapes.text(given._shape),
      shapes.text(input._shape)
    )
  end
  return given or 1
end

--- As in PyTorch, no logarithm in `binary_cross_entropy` is less than this, so that the loss stays finite.
local LEAST_LOGARITHM = -100

---@class lt.BinaryLossOptions: lt.LossOptions
---@field weight? lt.Tensor multiplies each element's loss; it broadcasts to the input's shape

--- The cross-entropy of probabilities of being true. `binary_cross_entropy_with_logits` is more accurate.
---@param input lt.Tensor from 0 to 1
---@param target lt.Tensor of the same shape: 0, 1, or a probability
---@param options? lt.BinaryLossOptions
---@return lt.Tensor
function losses.binary_cross_entropy(input, target, options)
  local caller = "binary_cross_entropy"
  options = options_of(caller, options, { weight = class.kind })
  input, target = pair(caller, input, target)
  local function probabilities(x, message)
    return ops.checked(x, x:ge(0):logical_and(x:le(1)), { message = message })
  end
  input = probabilities(
    input,
    "the input of binary_cross_entropy must be from 0 to 1: for logits use binary_cross_entropy_with_logits"
  )
  target = probabilities(target, "the target of binary_cross_entropy must be from 0 to 1")
  local never, always = input:eq(0), input:eq(1)
  local yes = input:masked_fill(never, 1):log():masked_fill(never, LEAST_LOGARITHM):clamp(LEAST_LOGARITHM)
  local no = (-input:masked_fill(always, 0)):log1p():masked_fill(always, LEAST_LOGARITHM)
  return reduced(
    -(target * yes + (1 - target) * no) * factor(caller, "weight", options.weight, input),
    options.reduction
  )
end

---@class lt.BinaryLogitsOptions: lt.BinaryLossOptions
---@field pos_weight? lt.Tensor multiplies the loss of true targets; it broadcasts to the input's shape

--- The cross-entropy of logits of being true: a sigmoid and `binary_cross_entropy` in one.
---@param input lt.Tensor
---@param target lt.Tensor of the same shape: 0, 1, or a probability
---@param options? lt.BinaryLogitsOptions
---@return lt.Tensor
function losses.binary_cross_entropy_with_logits(input, target, options)
  local caller = "binary_cross_entropy_with_logits"
  options = options_of(caller, options, { weight = class.kind, pos_weight = class.kind })
  input, target = pair(caller, input, target)
  local missed = target * (-input):softplus() * factor(caller, "pos_weight", options.pos_weight, input)
  local values = (missed + (1 - target) * input:softplus()) * factor(caller, "weight", options.weight, input)
  return reduced(values, options.reduction)
end

---@class lt.ClassLossOptions
---@field reduction? "mean"|"sum"|"none" by default the mean over the labels that count, which is 0 if none does
---@field weight? lt.Tensor [classes]: multiplies each class's loss, and its labels' share of the mean
---@field ignore_index? integer a further label that doesn't count, besides -100

local CLASS_OPTIONS = { weight = class.kind, ignore_index = check.integer }

local function class_options(caller, scores, labels, given, schema)
  local options = options_of(caller, given, schema)
  operands.expect_floats(caller, "the logits", class.expect(caller, scores))
  class.expect(caller, labels)
  if options.weight then
    operands.expect_shape(caller, "the weight", options.weight, { scores._shape[#scores._shape] })
  end
  return options
end

--- The labels as int64, with -100 for each that doesn't count.
local function class_ids(caller, scores, labels, options)
  local rows = shapes.replace(scores._shape, #scores._shape)
  if dtypes.is_float[labels._dtype] or labels._dtype == "bool" or not shapes.require_same(labels._shape, rows) then
    local message = "%s: logits of %s need integer labels of %s, not %s"
    errors.raise(message, caller, shapes.text(scores._shape), shapes.text(rows), operands.text(labels))
  end
  local ids = promotion.cast(labels, "int64")
  return options.ignore_index and ids:masked_fill(ids:eq(options.ignore_index), IGNORED) or ids
end

--- Each label's class weight, and 0 for one that doesn't count.
local function label_weights(ids, weight)
  local ignored = ids:eq(IGNORED)
  return weight[ids:masked_fill(ignored, 0)]:to("float32"):masked_fill(ignored, 0)
end

local function reduced_over_labels(values, ids, options)
  if options.reduction ~= "mean" then return reduced(values, options.reduction) end
  if not options.weight then return values:sum() / ids:ne(IGNORED):sum():clamp(1) end
  local total = label_weights(ids, options.weight):sum()
  return values:sum() / total:masked_fill(total:eq(0), 1)
end

--- The negative log-likelihood of each label: `cross_entropy` without its softmax. A label of -100 does not count.
---@param input lt.Tensor [..., classes]: logarithms of probabilities
---@param labels lt.Tensor [...]: class ids from 0
---@param options? lt.ClassLossOptions
---@return lt.Tensor
function losses.nll_loss(input, labels, options)
  options = class_options("nll_loss", input, labels, options, CLASS_OPTIONS)
  local ids = class_ids("nll_loss", input, labels, options)
  local ignored = ids:eq(IGNORED)
  local picked = input:gather(-1, ids:masked_fill(ignored, 0):unsqueeze(-1)):squeeze(-1)
  local values = (-promotion.cast(picked, "float32")):masked_fill(ignored, 0)
  return reduced_over_labels(options.weight and values * label_weights(ids, options.weight) or values, ids, options)
end

--- Each class's loss, if it were the label.
local function surprisals(logits, weight)
  local values = -promotion.cast(logits, "float32"):log_softmax()
  return weight and values * weight or values
end

local function soft_cross_entropy(logits, targets, options)
  if options.ignore_index then errors.raise("cross_entropy: 'ignore_index' is for class ids, not for probabilities") end
  local smoothing = options.label_smoothing
  targets = promotion.cast(targets, "float32")
  if smoothing > 0 then targets = targets * (1 - smoothing) + smoothing / logits:axis(-1) end
  local values = surprisals(logits, options.weight)
  -- A class that was masked out with minus infinity adds nothing if its target is 0.
  return reduced(
    (values:masked_fill(targets:eq(0):logical_and(values:isinf()), 0) * targets):sum(-1),
    options.reduction
  )
end

---@class lt.CrossEntropyOptions: lt.ClassLossOptions
---@field label_smoothing? number the share of each target that is spread evenly over all classes

local CROSS_ENTROPY_OPTIONS = tables.merge(CLASS_OPTIONS, { label_smoothing = check.default(check.fraction, 0) })

--- The loss of `logits` for class ids, or for probabilities of the classes. A label of -100 does not count.
---@param logits lt.Tensor [..., classes]
---@param labels lt.Tensor integer ids from 0 [...], or float probabilities [..., classes]
---@param options? lt.CrossEntropyOptions
---@return lt.Tensor
function losses.cross_entropy(logits, labels, options)
  options = class_options("cross_entropy", logits, labels, options, CROSS_ENTROPY_OPTIONS)
  if dtypes.is_float[labels._dtype] and shapes.require_same(labels._shape, logits._shape) then
    return soft_cross_entropy(logits, labels, options)
  end
  local ids, smoothing = class_ids("cross_entropy", logits, labels, options), options.label_smoothing
  local values = ops.cross_entropy(logits, ids)
  if options.weight then values = values * label_weights(ids, options.weight) end
  if smoothing > 0 then
    local spread = surprisals(logits, options.weight):mean(-1):masked_fill(ids:eq(IGNORED), 0)
    values = values * (1 - smoothing) + spread * smoothing
  end
  return reduced_over_labels(values, ids, options)
end

return losses
