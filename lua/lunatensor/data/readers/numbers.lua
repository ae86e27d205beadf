--- Numbers in the cells of a column, written with a decimal point or a decimal comma.

local jobs = require("lunatensor.util.jobs")
local text = require("lunatensor.data.readers.text")

local numbers = {}

local LONGEST_NUMERAL = 64
local OTHER_MARK = { ["."] = ",", [","] = "." }

--- Whether a whole part is digits in threes, as in 1,234,567.
local function is_grouped(whole, separator)
  local rest = whole:match("^[1-9]%d?%d?(%" .. separator .. ".*)$")
  return rest ~= nil and rest:gsub("%" .. separator .. "%d%d%d", "") == ""
end

--- The number that a cell spells, if `mark` is the decimal mark.
---@param cell string
---@param mark "."|","
---@return number?
function numbers.parse(cell, mark)
  if #cell > LONGEST_NUMERAL then return nil end
  local sign, digits, exponent = text.trim(cell):gsub("^\226\136\146", "-"):match("^([-+]?)([%d.,]+)([-+eE%d]*)$")
  if not sign or not (exponent == "" or exponent:find("^[eE][-+]?%d+$")) then return nil end
  local whole, point, fraction = digits:match("^([^%" .. mark .. "]*)(%" .. mark .. "?)(%d*)$")
  if not whole or not (whole:find("^%d*$") or is_grouped(whole, OTHER_MARK[mark])) then return nil end
  return tonumber(sign .. whole:gsub("%D", "") .. (point == "" and "" or ".") .. fraction .. exponent)
end

---@param cell string
---@return boolean
function numbers.is_numeral(cell)
  return (numbers.parse(cell, ".") or numbers.parse(cell, ",")) ~= nil
end

--- The decimal mark that reads every one of `cells` that is not blank. If there is none, or there are two that
--- disagree, it is nil, and the position of a cell to blame and a cause follow.
---@param cells string[]
---@param given? "."|","
---@param point_is_usual boolean whether 1.234 is taken to have a decimal point unless another cell says otherwise
---@return "."|","|nil mark
---@return integer? position
---@return "text"|"mixed"|"ambiguous"|nil cause
function numbers.find_mark(cells, given, point_is_usual)
  local possible, ambiguous = { ["."] = given ~= ",", [","] = given ~= "." }, nil
  for position, cell in ipairs(cells) do
    local with_point, with_comma = numbers.parse(cell, "."), numbers.parse(cell, ",")
    if with_point or with_comma then
      possible["."], possible[","] = possible["."] and with_point, possible[","] and with_comma
      if not possible["."] and not possible[","] then return nil, position, "mixed" end
      local usual = point_is_usual and not cell:find(",", 1, true)
      ambiguous = ambiguous or (with_point ~= with_comma and not usual and position)
    elseif text.trim(cell) ~= "" then
      return nil, position, "text"
    end
    jobs.pause()
  end
  if possible["."] and possible[","] and ambiguous then return nil, ambiguous, "ambiguous" end
  return possible["."] and "." or ","
end

return numbers
