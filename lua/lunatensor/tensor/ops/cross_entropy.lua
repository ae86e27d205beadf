--- Cross-entropy. Logits that are sharded by class exchange three numbers a row, and their gradient needs no more.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local SUMMARY_WIDTH, SOFTMAX_WIDTH = 3, 2
local IS_INTEGER = { int64 = true, int32 = true, uint8 = true }

local function with_width(x, width)
  return shapes.replace(x._shape, #x._shape, width)
end

--- The losses, and what the backward needs to make the softmax from the logits.
local function loss_shapes(_, logits, labels)
  operands.expect_floats("cross_entropy", "the logits", logits)
  local rows = shapes.replace(logits._shape, #logits._shape)
  if not (labels and IS_INTEGER[labels._dtype] and shapes.require_same(labels._shape, rows)) then
    local message = "cross_entropy: logits of %s need integer labels of %s, not %s"
    errors.raise(message, shapes.text(logits._shape), shapes.text(rows), operands.text(labels))
  end
  return rows, "float32", with_width(logits, SOFTMAX_WIDTH), "float32"
end

-- Each row's largest logit, sum of exponentials and label's logit, among the classes from `first` on.
ops.define({
  name = "summarize_logits",
  shape = function(_, logits)
    return with_width(logits, SUMMARY_WIDTH), "float32"
  end,
  lower = function(machine, a, inputs, results)
    local given = { machine:dense_last(inputs[1], "float32"), machine:dense(inputs[2], "int64") }
    local outputs = operands.allocate(machine, results)
    machine:run("summarize_logits", { inputs = given, outputs = outputs, integers = { a.first, a.classes } })
    return outputs[1]
  end,
  private = true,
})

-- The outputs of `cross_entropy`, from the summaries of all classes side by side.
ops.define({
  name = "merge_summaries",
  shape = loss_shapes,
  lower = function(machine, _, inputs, results)
    local given, outputs = { inputs[1], machine:dense(inputs[2], "int64") }, operands.allocate(machine, results)
    machine:run("merge_summaries", { inputs = given, outputs = outputs })
    return compat.unpack(outputs)
  end,
  private = true,
})

local function distribute_by_class(_, inputs)
  local logits, labels = inputs[1], sharding.replicate(inputs[2])
  local where, last = logits._placement, #logits._shape
  if not (where and where.axis == last and operands.in_single_ranges(logits)) then return nil end
  local pieces = sharding.on_ranks(ops.summarize_logits, where.group, { logits, labels }, function(rank)
    return { first = operands.first_of(where.ranges[rank + 1]), classes = logits._shape[last] }
  end)
  local width = SUMMARY_WIDTH * where.group.size
  local summaries = sharding.wrap(pieces[1], placement.even(where.group, last, width), with_width(logits, width))
  return { ops.merge_summaries(sharding.replicate(summaries), labels) }
end

ops.define({
  name = "cross_entropy",
  shape = loss_shapes,
  lower = function(machine, _, inputs)
    local logits, labels = inputs[1], inputs[2]
    local all = { first = 0, classes = logits._shape[#logits._shape] }
    return machine:call(ops.merge_summaries, {}, machine:call(ops.summarize_logits, all, logits, labels), labels)
  end,
  gradient = function(call, grad)
    return ops.cross_entropy_backward(grad, call.inputs[1], call.inputs[2], call.outputs[2], { first = 0 })
  end,
  distribute = distribute_by_class,
  witnessed = 2,
})

ops.define({
  name = "cross_entropy_backward",
  shape = function(a, grad, logits, labels, softmax)
    local rows, _, saved = loss_shapes(a, logits, labels)
    operands.expect_shape("cross_entropy_backward", "the gradient", grad, rows)
    operands.expect_shape("cross_entropy_backward", "the softmax", softmax, saved)
    return logits._shape, "float32"
  end,
  lower = function(machine, a, inputs)
    local logits = machine:dense_last(inputs[2], "float32")
    local given = { machine:dense(inputs[1], "float32"), logits, machine:dense(inputs[3], "int64"), inputs[4] }
    local grad = machine:allocate(logits._shape, "float32")
    machine:run("cross_entropy_backward", {
      inputs = given,
      outputs = { grad },
      integers = { a.first },
      overwrites = { { grad, logits } },
    })
    return grad
  end,
  shard = function(_, _, logits)
    local last = #logits._shape
    local by_class = tables.map(rules.labels(last), function(axis)
      return axis == last and "classes"
    end)
    local function localize(a, _, ranges)
      return { first = a.first + operands.first_of(ranges) }
    end
    local rule = { inputs = { [2] = by_class }, outputs = { by_class }, localize = localize }
    return operands.in_single_ranges(logits) and rule or nil
  end,
})
