--- Spares a training step the positions that cannot change its loss: the padding in every layer, and the positions
--- without a label in a language model's head.
---
--- The model still sees a [batch, length, width] tensor everywhere, so its attention and its dropout are unchanged.
--- While it is traced, a rewriter runs each position-wise op on a matrix of the wanted rows, and hands back a gather
--- from that matrix. The next such op reads the matrix itself, and the gather that nobody read is removed as dead code.

local IGNORED = require("lunatensor.tensor.ignored_label")
local apply = require("lunatensor.tensor.apply")
local core = require("lunatensor.util.core")
local create = require("lunatensor.tensor.ops.create")
local fields = require("lunatensor.nn.fields")
local heads = require("lunatensor.models.heads")
local join = require("lunatensor.tensor.ops.join")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local ops = require("lunatensor.tensor.ops")
local pooling = require("lunatensor.models.blocks.pooling")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

local skipped_rows = {}

--- Some of a batch's positions.
---@class lt.RowSelection
---@field pieces lt.Tensor[] their flat indices, in runs of equal length; the last index is repeated to fill the runs
---@field spread lt.Tensor for each position, its place among them; one that is left out has a neighbour's

---@alias lt.WantedRows { unpadded: lt.RowSelection?, labelled: lt.RowSelection? }

--- With less padding than this share, gathering the rows costs about what it saves.
local LEAST_PADDING = 0.1

--- Under gradient checkpointing the logits are made in this many pieces, of which one is held at a time.
local LOGIT_PIECES = 8

local HEADS_BY_POSITION = { causal_lm = true, masked_lm = true, token_classification = true }

---@param wanted lt.Tensor bool [batch, length]
---@param count integer of pieces
---@return lt.RowSelection? nil if none is wanted
local function selection(wanted, count)
  local places = wanted:flatten():nonzero():flatten()
  local last = places:size(1) - 1
  if last < 0 then return nil end
  local pieces, length = {}, math.max(2, math.floor(last / count) + 1) -- A length of 1 may need a trace of its own.
  for i = 1, count do
    pieces[i] = places:index_select(1, (create.arange(length) + (i - 1) * length):clamp(0, last))
  end
  return { pieces = pieces, spread = (wanted:flatten():to("int64"):cumsum(1) - 1):clamp(0) }
end

--- Only the end of a row is left out: a head may read a masked position that comes before a token.
local function unpadded(batch, by_position)
  local used, positions = batch.attention_mask:ne(0), create.arange(batch.attention_mask:size(2))
  if by_position and batch.labels then used = used:logical_or(batch.labels:ne(IGNORED)) end
  return selection(positions:le((positions * used:to("int64")):max(2):unsqueeze(2)), 1)
end

local function labelled(batch, model, pieces)
  local wanted = batch.labels:ne(IGNORED)
  if model.head == "causal_lm" then wanted = wanted:logical_or(wanted:roll(-1, 2)) end -- The head may shift its labels.
  return selection(wanted, pieces)
end

--- A family that takes packed rows lets no position reach another except through the attention mask.
local function ignores_padding(model)
  if not model.accepts_segments then return false end
  if model.head ~= "sequence_classification" then return HEADS_BY_POSITION[model.head] end
  return models.assembly("trainer", model).recipe.pool ~= pooling.summary
end

local function has_much_padding(options, lengths)
  local sum, longest = 0, 0
  for _, length in ipairs(lengths) do
    sum, longest = sum + length, math.max(longest, length)
  end
  return options.batch_size > 1 and not options.group_by_length and sum < (1 - LEAST_PADDING) * longest * #lengths
end

--- Gives a function from a batch to the rows that the model's own loss needs.
---@param options lt.TrainerSettings
---@param data lt.Data
---@return fun(batch: table): lt.WantedRows
function skipped_rows.finder(options, data)
  local model = options.model --[[@as lt.Model]]
  local applies = options.compile and models.is(model) and not (options.loss or options.collate or options.text_fields)
  local skips_padding = applies and ignores_padding(model) and has_much_padding(options, data.lengths)
  local skips_logits = applies and heads[model.head].over_vocabulary
  local pieces = options.gradient_checkpointing and LOGIT_PIECES or 1
  return function(batch)
    return {
      unpadded = skips_padding and batch.attention_mask and unpadded(batch, HEADS_BY_POSITION[model.head]) or nil,
      labelled = skips_logits and batch.labels and labelled(batch, model, pieces) or nil,
    }
  end
end

--- Stands in the scope where a rewritten module's `lt.Rewriter` would.
---@class lt.RowRewriter
---@field wanted lt.WantedRows
---@field positions lt.Shape [batch, length]
---@field tapes lt.Tape[] the step's. Ops under `no_grad` or inside a custom gradient have others, and are left alone
---@field rows table<lt.Tensor, lt.Tensor> the matrix of a tensor's unpadded rows
---@field products table<lt.Tensor, { attributes: table, inputs: table }> the `linear` that made a tensor
local Rewriter = {}
Rewriter.__index = Rewriter

--- The sizes must be the very symbols of the batch: another axis may have the same length by chance.
local function is_by_position(x, positions)
  return #x._shape == 3 and x._shape[1] == positions[1] and x._shape[2] == positions[2]
end

local function as_matrix(x)
  return x:reshape({ x:axis(1) * x:axis(2), x:axis(3) })
end

local function spread(y, rows, positions)
  return ops.view(y:index_select(1, rows.spread), { shape = { positions[1], positions[2], y._shape[2] } })
end

--- A product always runs on the rows. A cheap op follows only where that saves a gather.
---@private
function Rewriter:runs_on_rows(op, inputs)
  if op == ops.linear then return is_by_position(inputs[1], self.positions) end
  if not (op.elementwise or op == ops.layer_norm or op == ops.rms_norm) then return false end
  local follows = false
  for _, x in ipairs(inputs) do
    if x and #x._shape > 1 and not is_by_position(x, self.positions) then return false end
    follows = follows or self.rows[x] ~= nil
  end
  return follows
end

---@private
function Rewriter:on_unpadded(op, attributes, inputs)
  local rows = self.wanted.unpadded --[[@as lt.RowSelection]]
  local operands = tables.map(inputs, function(x)
    if not x or #x._shape < 3 then return x end
    return self.rows[x] or as_matrix(x):index_select(1, rows.pieces[1])
  end)
  return tables.map(apply(op, attributes, operands), function(y)
    local whole = spread(y, rows, self.positions)
    self.rows[whole] = y
    return whole
  end)
end

--- The loss of every position, from logits that are made anew for the labelled ones. Each piece is traced as an item
--- of a list of modules, since that is what gradient checkpointing computes again.
---@private
function Rewriter:losses(product, labels)
  local rows, losses = assert(self.wanted.labelled), {}
  local x, weight, bias = as_matrix(product.inputs[1]), product.inputs[2], product.inputs[3]
  local flat_labels = labels:reshape({ x:axis(1) })
  local function piece_losses(piece)
    local logits = ops.linear(x:index_select(1, piece), weight, bias, product.attributes)
    return (ops.cross_entropy(logits, flat_labels:index_select(1, piece)))
  end
  for i, piece in ipairs(rows.pieces) do
    losses[i] = scope.current().trace:as_module("logits." .. i, piece_losses, piece)
  end
  return spread(join.cat(losses, 1), rows, labels._shape):masked_fill(labels:eq(IGNORED), 0)
end

local function rewritten(self, op, attributes, inputs)
  local wanted = self.wanted
  local product = op == ops.cross_entropy and wanted.labelled and self.products[inputs[1]]
  if product then return { self:losses(product, inputs[2]) } end
  local operands = tables.slice(inputs, 1)
  local outputs = wanted.unpadded and self:runs_on_rows(op, inputs) and self:on_unpadded(op, attributes, inputs)
    or apply(op, attributes, inputs)
  if op == ops.linear then self.products[outputs[1]] = { attributes = attributes, inputs = operands } end
  return outputs
end

--- In place of `apply`.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@return lt.Tensor[]
function Rewriter:apply(op, attributes, inputs)
  if op == ops.update then -- What was noted may no longer hold.
    self.rows, self.products = {}, {}
  end
  if scope.current().tapes ~= self.tapes then return scope.with({ rewriter = false }, apply, op, attributes, inputs) end
  return scope.with({ rewriter = false }, rewritten, self, op, attributes, inputs)
end

---@param _ lt.Module
---@param body function
---@param ... any
---@return any ...
function Rewriter.inside(_, _, body, ...)
  return body(...)
end

local function is_users_function(value)
  return type(value) == "function" and not core.is_library_function(value)
end

--- The user's own code in a model may read the padding, or mix it with the rest.
local function has_users_code(model)
  for _, each in pairs(module.Module.modules(model)) do
    local values = fields.watched(each)
    if scope.depend(values, protocol.HOOKS, true) or getmetatable(each).is_rewritten then return true end
    if is_users_function(each.forward) then return true end
    for _, value in pairs(values) do
      if is_users_function(value) then return true end
    end
  end
  return false
end

--- Calls `compute(batch)`, which gives the model's loss. Under a trace, only the wanted rows are computed.
---@param model lt.Module
---@param wanted lt.WantedRows
---@param compute fun(batch: table): lt.Outcome
---@param batch table
---@return lt.Outcome
function skipped_rows.only(model, wanted, compute, batch)
  local current = scope.current()
  if not (current.trace and next(wanted)) then return compute(batch) end
  local rewriter = { wanted = { labelled = wanted.labelled }, tapes = current.tapes, rows = {}, products = {} }
  if wanted.unpadded and not has_users_code(model) then
    rewriter.wanted.unpadded, rewriter.positions = wanted.unpadded, batch.input_ids._shape
  end
  return scope.with({ rewriter = setmetatable(rewriter, Rewriter) }, compute, batch)
end

return skipped_rows
