-- Writes seeded random Lua functions of views, indexing, writes, broadcasts, size branches, loops, and the ops that
-- rearrange elements.
-- Each takes inputs { a = [n, m], b = [m], c = [n, 3] }, holds w = [3, 3] and a buffer state = [2, 3], and returns
-- a loss and two more tensors.

local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

local Writer = {}
Writer.__index = Writer

function Writer:pick(list)
  return list[self.draw(#list)]
end

function Writer:line(format, ...)
  table.insert(self.lines, format:format(...))
end

-- A size is a number, or a text that stands for one; one with a "?" may be 0.
function Writer:define(shape, like, format, ...)
  local variable = { name = "v" .. #self.variables + 1, shape = shape, frozen = like and like.frozen, dense = not like }
  self:line("local %s = " .. format, variable.name, ...)
  table.insert(self.variables, variable)
  return variable
end

function Writer:any(accept)
  local fitting = {}
  for _, variable in ipairs(self.variables) do
    if not accept or accept(variable) then table.insert(fitting, variable) end
  end
  return #fitting > 0 and fitting[math.max(self.draw(#fitting), self.draw(#fitting))] or nil
end

function Writer:broadcasting_to(x)
  return self:any(function(y)
    for back = 0, #y.shape - 1 do
      local size, wanted = y.shape[#y.shape - back], x.shape[#x.shape - back]
      if not wanted or (size ~= wanted and size ~= 1) then return false end
    end
    return true
  end)
end

function Writer:with_axis()
  local x = self:any(function(y)
    return #y.shape > 0
  end)
  local axis = self.draw(#x.shape)
  return x, axis, tostring(x.shape[axis]):find("?", 1, true)
end

local function replaced(shape, axis, ...)
  return tables.extend(tables.extend(tables.slice(shape, 1, axis - 1), { ... }), tables.slice(shape, axis + 1))
end

local function flat(shape)
  return { #shape == 1 and shape[1] or "(" .. table.concat(shape, "*") .. ")" }
end

function Writer:write_text()
  local x = self:any(function(y)
    return not y.frozen
  end)
  local y = self:broadcasting_to(x).name
  return x.name
    .. self
      :pick({ ":mul_(0.5)", ":fill_(0.25)", ":add_(%s)", ":copy_(%s)", ":mul_(%s:tanh())", ":sub_(%s * 0.5)" })
      :format(y)
end

--- A key that has `index` for that axis, and takes the axes before it whole.
local function key(axis, index)
  return "{ " .. ("{}, "):rep(axis - 1) .. index .. " }"
end

--- The int64 positions along an axis, backwards.
local function backwards(x, axis)
  return ("lt.arange(%s:axis(%d)):flip(1)"):format(x.name, axis)
end

function Writer:assignment_text()
  local x = self:any(function(y)
    return not y.frozen and #y.shape > 0
  end)
  local axis = self.draw(#x.shape)
  local forms = {
    "X[X:gt(0.123)] = 0.25",
    "X:masked_fill_(X:lt(-0.123), 0.5)",
    ("X[%s] = X:tanh()"):format(key(axis, backwards(x, axis))),
    ("X[%s] = X:slice(%d, 1, nil, 2) * 0.5"):format(key(axis, ("{ 1, X:axis(%d), 2 }"):format(axis)), axis),
  }
  return (self:pick(forms):gsub("X", x.name))
end

function Writer:condition()
  local x, axis = self:with_axis()
  return self
    :pick({ "%s:axis(%d):gt(2)", "%s:axis(%d):eq(1)", "%s:size(%d) == 3", "(%s:axis(%d) %% 2):eq(0)" })
    :format(x.name, axis)
end

local STATEMENTS = {
  function(self)
    local x = self:any()
    self:define(
      x.shape,
      nil,
      self:pick({ "%s:tanh()", "%s:sigmoid()", "-%s", "%s:clone()", "%s * 0.5 + 1", "%s:detach()" }),
      x.name
    )
  end,
  function(self)
    local x = self:any()
    local y = self:broadcasting_to(x)
    self:define(x.shape, nil, self:pick({ "%s + %s", "%s * %s:tanh()", "%s - %s" }), x.name, y.name)
  end,
  function(self)
    local x, axis = self:with_axis()
    local other = self.draw(#x.shape)
    local shape = replaced(replaced(x.shape, axis, x.shape[other]), other, x.shape[axis])
    self:define(shape, x, "%s:transpose(%d, %d)", x.name, axis, other)
  end,
  function(self)
    local x, axis, may_be_empty = self:with_axis()
    local size = x.shape[axis]
    if may_be_empty then return end
    local choice = self:pick({
      { "1, 1", 1 },
      { "-1", 1 },
      { "2", "?" .. size .. "-1" },
      { ("1, %s:axis(%d) - 1"):format(x.name, axis), "?" .. size .. "-1" },
      { ("1, (%s:axis(%d) + 1):floor_div(2)"):format(x.name, axis), "half" .. size },
    })
    self:define(replaced(x.shape, axis, choice[2]), x, "%s:slice(%d, %s)", x.name, axis, choice[1])
  end,
  function(self)
    local x, axis, may_be_empty = self:with_axis()
    if not may_be_empty then
      self:define(replaced(x.shape, axis), x, "%s:select(%d, %d)", x.name, axis, self:pick({ 1, -1 }))
    end
  end,
  function(self)
    local x = self:any(function(y)
      return #y.shape < 3
    end)
    local sizes = tables.map(x.shape, function(_, axis)
      return (", %s:axis(%d)"):format(x.name, axis)
    end)
    self:define(tables.extend({ 2 }, x.shape), x, "%s:expand({ 2%s })", x.name, table.concat(sizes)).frozen = true
  end,
  function(self)
    local x = self:with_axis()
    if x.dense or self.draw(12) == 1 then return self:define(flat(x.shape), x, "%s:view({ -1 })", x.name) end
    self:define(flat(x.shape), nil, "%s:reshape({ -1 })", x.name)
  end,
  function(self)
    local x = self:any(function(y)
      return #y.shape < 3
    end)
    self:define(tables.extend(tables.slice(x.shape, 1), { 1 }), x, "%s:unsqueeze(-1)", x.name)
  end,
  function(self)
    local x, axis = self:with_axis()
    self:define(replaced(x.shape, axis), nil, "%s:sum(%d) / (%s:axis(%d) + 1)", x.name, axis, x.name, axis)
  end,
  function(self)
    local x = self:any(function(y)
      return #y.shape > 1 and y.shape[#y.shape] == 3
    end)
    self:define(
      x.shape,
      nil,
      self:pick({ "%s:matmul(w)", "%s:linear(w)", "%s:softmax(-1)", "%s * lt.tensor({ 1, 2, -1 })" }),
      x.name
    )
  end,
  function(self)
    local x, axis = self:with_axis()
    self:define(
      replaced(x.shape, axis, "2*" .. x.shape[axis]),
      nil,
      "lt.cat({ %s, %s:tanh() }, %d)",
      x.name,
      x.name,
      axis
    )
  end,
  function(self)
    local x, axis = self:with_axis()
    local index = ("{ 1, %s:axis(%d), 2 }"):format(x.name, axis)
    self:define(replaced(x.shape, axis, "odd" .. x.shape[axis]), x, "%s[%s]", x.name, key(axis, index))
  end,
  function(self)
    local x, axis = self:with_axis()
    local form = self:pick({
      "X:flip(A)",
      "X:roll(-1, A)",
      "X:sort(A)",
      "X:pad({ 1, 0 }):slice(-1, 1, X:axis(-1))",
      "X:tanh():expm1():atan()",
      "X * X:tanh():prod(A, { keepdim = true })",
      ("X[%s]"):format(key(axis, backwards(x, axis))),
      ("X:index_add(A, %s:floor_divide(2), X:tanh())"):format(backwards(x, axis)),
    })
    self:define(x.shape, nil, "%s", (form:gsub("%u", { X = x.name, A = axis })))
  end,
  function(self)
    local x = self:any(function(y)
      return #y.shape == 2 and y.shape[2] == 3
    end)
    local form = self:pick({
      "X:tril()",
      "lt.einsum('ij,kj->ik', X, w)",
      "X:unsqueeze(2):conv1d(w:slice(1, 1, 1):unsqueeze(1), nil, { padding = 1 }):flatten(2)",
      "X:unsqueeze(2):avg_pool1d(3, { stride = 1, padding = 1 }):flatten(2)",
      "X:unsqueeze(2):max_pool1d(3, { stride = 1, padding = 1 }):flatten(2)",
    })
    self:define(x.shape, nil, "%s", (form:gsub("X", x.name)))
  end,
  function(self)
    self:line("%s", self:assignment_text())
  end,
  function(self)
    self:line("%s", self:write_text())
  end,
  function(self)
    self:line("%s", self:write_text())
  end,
  function(self)
    self:line("%s", self:write_text())
  end,
  function(self)
    self:line("if %s then %s else %s end", self:condition(), self:write_text(), self:write_text())
  end,
  function(self)
    local count = self:pick({ "2", "3", "math.min(v2:size(1), 3)" })
    self:line("for _ = 1, %s do %s end", count, self:write_text())
  end,
}

--- The source of a chunk that takes `lt`, `w` and `state`, and returns the function.
return function(seed)
  local self = setmetatable({ draw = shuffle.generator(seed), lines = {}, variables = {} }, Writer)
  self:line("local lt, w, state = ...\nreturn function(inputs)")
  for _, start in ipairs({
    { "inputs.a", { "n", "m" } },
    { "inputs.b", { "m" } },
    { "inputs.c", { "n", 3 } },
    { "w", { 3, 3 }, true },
    { "state", { 2, 3 } },
  }) do
    self:define(start[2], nil, start[1]).frozen = start[3]
  end
  for _ = 1, 3 + self.draw(12) do
    self:pick(STATEMENTS)(self)
  end
  local loss = "%s:tanh():sum() + (%s * %s:tanh():sum()):sigmoid():sum()"
  self:line(
    "return " .. loss .. ", %s, %s\nend",
    self:any().name,
    self:any().name,
    self:any().name,
    self:any().name,
    self:any().name
  )
  return table.concat(self.lines, "\n")
end
