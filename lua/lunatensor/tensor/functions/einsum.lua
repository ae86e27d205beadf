--- `lt.einsum`. Operands are contracted from left to right, each pair by one batched matrix product.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local promotion = require("lunatensor.tensor.promotion")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- A tensor with a label for each axis: a letter, or for the axes of "..." their distance from the last of them.
---@alias lt.Term { tensor: lt.Tensor, labels: (string|integer)[] }

local function refuse(equation, format, ...)
  errors.raise("einsum: %s: " .. format, errors.describe(equation), ...)
end

--- The labels of one side of an equation. `count_dots` gives the number of axes that "..." stands for.
local function parse_labels(equation, text, count_dots)
  local before, dots, after = text:match("^([A-Za-z]*)(%.*)([A-Za-z]*)$")
  if dots ~= "" and dots ~= "..." then refuse(equation, "'%s' must be letters, with at most one '...'", text) end
  local labels = {}
  for letter in before:gmatch(".") do
    labels[#labels + 1] = letter
  end
  for distance = dots == "..." and count_dots(#before + #after) or 0, 1, -1 do
    labels[#labels + 1] = distance
  end
  for letter in after:gmatch(".") do
    labels[#labels + 1] = letter
  end
  return labels
end

--- Without "->", the result has the axes of "...", and then the letters that occur once, in alphabetical order.
local function implicit_output(uses)
  local letters = ""
  for label, count in tables.sorted_pairs(uses) do
    if type(label) == "string" and count == 1 then letters = letters .. label end
  end
  return "..." .. letters
end

---@return lt.Term[] terms, (string|integer)[] output
local function parse(equation, tensors)
  local compact = equation:gsub(" ", "")
  local left, right = compact:match("^(.-)%->(.*)$")
  local texts, uses = {}, {}
  for text in ((left or compact) .. ","):gmatch("([^,]*),") do
    texts[#texts + 1] = text
  end
  if #texts ~= #tensors then refuse(equation, "it has %d operands, but %d tensors were given", #texts, #tensors) end
  local terms = tables.map(tensors, function(x, i)
    local labels = parse_labels(equation, texts[i], function(letters)
      return #x._shape - letters
    end)
    if #labels ~= #x._shape then refuse(equation, "'%s' doesn't fit the shape %s", texts[i], shapes.text(x._shape)) end
    for _, label in ipairs(labels) do
      uses[label] = (uses[label] or 0) + 1
    end
    return { tensor = x, labels = labels }
  end)
  local output = parse_labels(equation, right or implicit_output(uses), function()
    return #uses
  end)
  for i, label in ipairs(output) do
    if not uses[label] then refuse(equation, "the result's '%s' is in no operand", label) end
    if tables.find(output, label) < i then refuse(equation, "the result has '%s' twice", label) end
  end
  return terms, output
end

--- Each label's size. A size of 1 broadcasts, but not against another axis of the same operand.
local function sizes_of(equation, terms)
  local sizes = {}
  for _, term in ipairs(terms) do
    for axis, label in ipairs(term.labels) do
      local known, length = sizes[label] or 1, term.tensor._shape[axis]
      local own = term.tensor._shape[tables.find(term.labels, label)]
      if not dims.require_equal(own, length) then
        refuse(equation, "'%s' has the sizes %s and %s in one operand", label, dims.text(own), dims.text(length))
      end
      sizes[label] = dims.broadcast(known, length)
      if not sizes[label] then
        local name = type(label) == "string" and label or "..."
        refuse(equation, "'%s' has the sizes %s and %s", name, dims.text(known), dims.text(length))
      end
    end
  end
  return sizes
end

local function lookup(labels, values)
  return tables.map(labels, function(label)
    return values[label]
  end)
end

--- A view of a term's tensor with its axes in the order of `labels`.
local function arranged(term, labels)
  return term.tensor:permute(tables.map(labels, function(label)
    return tables.find(term.labels, label)
  end))
end

--- Takes the diagonal wherever a term has a label twice.
local function without_repeats(term)
  for second, label in ipairs(term.labels) do
    local first = tables.find(term.labels, label) --[[@as integer]]
    if first < second then
      local x = term.tensor
      local ids = create.positions(x._shape[first])
      for _ = first + 1, #x._shape do
        ids = ids:unsqueeze(-1)
      end
      local diagonal = x:gather(second, ids:expand(shapes.replace(x._shape, second, 1))):squeeze(second)
      return without_repeats({ tensor = diagonal, labels = shapes.replace(term.labels, second) })
    end
  end
  return term
end

--- The labels for which `test` holds, and the others.
local function partition(labels, test)
  local yes, no = {}, {}
  for _, label in ipairs(labels) do
    table.insert(test(label) and yes or no, label)
  end
  return yes, no
end

local function among(labels)
  return function(label)
    return tables.find(labels, label)
  end
end

local function joined(...)
  local all = {}
  for _, labels in ipairs({ ... }) do
    tables.extend(all, labels)
  end
  return all
end

--- Sums over the labels that are not needed.
local function summed(term, needed)
  local kept, dropped = partition(term.labels, among(needed))
  if #dropped == 0 then return term end
  local axes = tables.map(dropped, function(label)
    return tables.find(term.labels, label)
  end)
  return { tensor = term.tensor:sum(axes), labels = kept }
end

local function contract(a, b, needed, sizes)
  a, b = summed(a, joined(needed, b.labels)), summed(b, joined(needed, a.labels))
  local shared, rows = partition(a.labels, among(b.labels))
  local batch, inner = partition(shared, among(needed))
  local _, columns = partition(b.labels, among(a.labels))
  local function matrices(term, down, across)
    local shape =
      joined(lookup(batch, sizes), { shapes.count(lookup(down, sizes)), shapes.count(lookup(across, sizes)) })
    local x = arranged(term, joined(batch, down, across))
    return shapes.view_strides(x, shape) and x:view(shape) or x:reshape(shape)
  end
  local left, right = matrices(a, rows, inner), matrices(b, inner, columns)
  local labels = joined(batch, rows, columns)
  local product
  if #inner == 0 then
    product = left * right
  elseif dtypes.is_float[left._dtype] then
    product = left:matmul(right)
  else
    product = (promotion.cast(left, "int64"):unsqueeze(-1) * right:unsqueeze(-3)):sum(-2)
  end
  return { tensor = product:view(lookup(labels, sizes)), labels = labels }
end

local TENSORS = check.list_of(class.kind)

--- A sum of products in Einstein's notation, such as `lt.einsum("bij,bjk->bik", a, b)`. A letter that the result lacks
--- is summed over, and "..." stands for any further axes, which broadcast.
---@param equation string
---@param ... lt.Tensor|lt.Tensor[] a tensor for each operand, or one list of them
---@return lt.Tensor
return function(equation, ...)
  check.argument("einsum", "the equation", equation, check.string)
  local given = compat.pack(...)
  local tensors = given.n == 1 and TENSORS.accept(given[1]) or {}
  for i = 1, #tensors == 0 and given.n or 0 do
    tensors[i] = class.expect("einsum", given[i])
  end
  local terms, output = parse(equation, tensors)
  local sizes, dtype = sizes_of(equation, terms), promotion.common(tensors)
  terms = tables.map(terms, function(term)
    local x = promotion.cast(term.tensor, dtype):expand(lookup(term.labels, sizes))
    return without_repeats({ tensor = x, labels = term.labels })
  end)
  local result = terms[1]
  for i = 2, #terms do
    local needed = joined(output)
    for later = i + 1, #terms do
      tables.extend(needed, terms[later].labels)
    end
    result = contract(result, terms[i], needed, sizes)
  end
  return arranged(summed(result, output), output):clone()
end
