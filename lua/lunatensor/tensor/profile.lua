--- `lt.profile`: where native time goes, by op and by module.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

--- `bytes` counts each operand once, whole, so it overstates an op that reads only a part, such as an embedding.
---@alias lt.ProfileRow { name: string, calls: integer, seconds: number, flops: number, bytes: number }

---@class lt.Profile
---@field seconds number all of the call, Lua included
---@field ops lt.ProfileRow[] the slowest first
---@field modules lt.ProfileRow[] likewise, with the layers of a list added up as `layers.*`
local Profile = { __name = "profile" }

local Collector = {}
Collector.__index = Collector

local function add_to(rows, name, seconds, flops, bytes)
  local row = rows[name] or { name = name, calls = 0, seconds = 0, flops = 0, bytes = 0 }
  row.calls, row.seconds, row.flops, row.bytes =
    row.calls + 1, row.seconds + seconds, row.flops + flops, row.bytes + bytes
  rows[name] = row
end

---@param run lt.Run
---@param labels lt.Label[]
function Collector:add(run, labels)
  for step, label in ipairs(labels) do
    local module = label.module and label.module ~= "" and label.module:gsub("%f[0-9A-Za-z_]%d+%f[^0-9A-Za-z_]", "*")
    add_to(self.ops, label.op, run:cost(step))
    add_to(self.modules, module or "(top)", run:cost(step))
  end
end

local function slowest_first(rows)
  local list = tables.map(tables.sorted_keys(rows), function(name)
    return rows[name]
  end)
  table.sort(list, function(a, b)
    return a.seconds > b.seconds
  end)
  return list
end

local function add_table(lines, title, rows, total)
  local width = #title
  for _, row in ipairs(rows) do
    width = math.max(width, #row.name)
  end
  local function padded(name)
    return name .. (" "):rep(width - #name)
  end
  lines[#lines + 1] = "\n" .. padded(title) .. "    calls         ms  share  GFLOP/s     GB/s"
  for _, row in ipairs(rows) do
    local nanoseconds = math.max(row.seconds * 1e9, 1)
    local figures =
      { row.calls, row.seconds * 1e3, 100 * row.seconds / total, row.flops / nanoseconds, row.bytes / nanoseconds }
    lines[#lines + 1] = padded(row.name)
      .. (" %8d %10.3f %5.1f%% %8.1f %8.1f"):format(compat.unpack(figures)):gsub(",", ".")
  end
end

function Profile:__tostring()
  local native = 0
  for _, row in ipairs(self.ops) do
    native = native + row.seconds
  end
  local lines = { (("%.3f ms in all; %.3f ms in ops"):format(self.seconds * 1e3, native * 1e3):gsub(",", ".")) }
  add_table(lines, "op", self.ops, self.seconds)
  add_table(lines, "module", self.modules, self.seconds)
  return table.concat(lines, "\n")
end

--- Calls `f(...)`, and returns a report of its ops, then its results. Modules are known for graphs and compiled code.
---@param f function
---@param ... any
---@return lt.Profile, any ...
return function(f, ...)
  check.argument("profile", "its argument", f, check.callable)
  local collector, start = setmetatable({ ops = {}, modules = {} }, Collector), core.clock()
  local results = compat.pack(scope.with({ profile = collector }, f, ...))
  local report =
    { seconds = core.clock() - start, ops = slowest_first(collector.ops), modules = slowest_first(collector.modules) }
  return setmetatable(report, Profile), compat.unpack(results, 1, results.n)
end
