-- Writes seeded random Lua functions of views, writes, broadcasts, size branches and loops.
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
