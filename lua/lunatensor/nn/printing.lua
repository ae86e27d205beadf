--- A module as text: the tree of the modules inside it, with runs of equal ones shown once.

local fields = require("lunatensor.nn.fields")
local parameters = require("lunatensor.nn.parameters")
local shapes = require("lunatensor.tensor.sizes.shapes")

local printing = {}

local function title(value)
  local Class = getmetatable(value)
  if not Class then return "" end
  return Class.__name .. (Class.describe and "(" .. Class.describe(value) .. ")" or "")
end

--- nil for a plain table with no module in it, and for the place that a layer keeps for adapters while it has none.
local function tree(value, open)
  if open[value] or not fields.is_container(value) then return nil end
  open[value] = true
  local runs = {}
  for name, child in fields.named(value) do
    local text, run = tree(child, open), runs[#runs]
    if run and run.text == text and name:find("^%d+$") and run.first:find("^%d+$") then
      run.last = name
    elseif text then
      runs[#runs + 1] = { first = name, text = text }
    end
  end
  open[value] = nil
  if #runs == 0 and title(value) == "Adapters" and next(open) then return nil end
  local lines = { title(value) }
  for _, run in ipairs(runs) do
    local label = run.first .. (run.last and "-" .. run.last or "") .. ":"
    lines[#lines + 1] = "  " .. label .. (run.text:find("^\n") and "" or " ") .. run.text:gsub("\n", "\n  ")
  end
  return (#runs > 0 or fields.is_module(value)) and table.concat(lines, "\n") or nil
end

local function grouped(count)
  local digits = ("%d"):format(count):reverse():gsub("%d%d%d", "%0,"):reverse()
  return (digits:gsub("^,", ""))
end

---@param module lt.Module
---@return string
function printing.text(module)
  local count = 0
  for _, x in pairs(parameters.of(module)) do
    count = count + shapes.count(x._shape) --[[@as integer]]
  end
  local first, rest = assert(tree(module, {})):match("^([^\n]*)(.*)$")
  return first .. (count > 0 and ": " .. grouped(count) .. " parameters" or "") .. rest
end

return printing
