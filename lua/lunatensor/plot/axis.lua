--- An axis of a plot: its range, its round ticks, and where a value falls on it.

local axis = {}

---@class lt.Axis
---@field ticks { value: number, text: string }[]
---@field place fun(value: number): number from 0 at one end to 1 at the other

-- Allows for rounding where a tick falls on the very end of a range.
local SLACK = 1e-9

--- Like `string.format` of one number, with a decimal point in every locale and no padding in the exponent.
---@param form string
---@param value number
---@return string
function axis.format(form, value)
  return (form:format(value + 0.0):gsub(",", "."):gsub("e%+?(%-?)0*(%d)", "e%1%2"))
end

local function log10(value)
  return math.log(value) / math.log(10)
end

--- The least of 1, 2 or 5 times a power of ten that cuts the span into no more than that many parts.
---@param span number
---@param parts integer
---@return number
function axis.round_step(span, parts)
  local power = 10 ^ math.floor(log10(span / parts))
  for _, factor in ipairs({ 1, 2, 5 }) do
    if factor * power * parts >= span * (1 - SLACK) then return factor * power end
  end
  return 10 * power
end

local function linear_ticks(least, most, step)
  local largest, lowest_digit = math.max(math.abs(least), math.abs(most)), math.floor(log10(step) + SLACK)
  local form = ("%%.%df"):format(math.max(-lowest_digit, 0))
  if largest >= 1e7 or largest < 1e-3 then form = ("%%.%dg"):format(math.floor(log10(largest)) - lowest_digit + 1) end
  local ticks = {}
  for multiple = math.ceil(least / step - SLACK), math.floor(most / step + SLACK) do
    ticks[#ticks + 1] = { value = multiple * step, text = multiple == 0 and "0" or axis.format(form, multiple * step) }
  end
  return ticks
end

--- Powers of ten; with 2 and 5 times each over a short range, and only some of them over a long one.
local function log_ticks(least, most, parts)
  local decades, ticks = log10(most) - log10(least), {}
  if decades < 1 then return linear_ticks(least, most, axis.round_step(most - least, parts)) end
  local stride = math.ceil(decades / parts)
  for power = math.floor(log10(least)), math.ceil(log10(most)) do
    for _, factor in ipairs(power % stride ~= 0 and {} or 3 * decades <= parts + 2 and { 1, 2, 5 } or { 1 }) do
      local value = factor * 10 ^ power
      if value >= least * (1 - SLACK) and value <= most * (1 + SLACK) then
        ticks[#ticks + 1] = { value = value, text = axis.format("%g", value) }
      end
    end
  end
  return ticks
end

---@class lt.AxisRange
---@field least number
---@field most number
---@field log? boolean
---@field whole? boolean all its values are integers, and so are its ticks
---@field padded? boolean it goes on to the next tick at each end

--- A range of one value, or of none, gets some room around it.
local function widened(range)
  local least, most = range.least, range.most
  if least > most then return 1, range.log and 10 or 2 end
  if most - least > 1e-12 * math.max(math.abs(most), 1e-280) then return least, most end
  if range.log then return least / 2, most * 2 end
  local room = (least == 0 or range.whole and math.abs(least) < 1e9) and 1 or math.abs(least) / 10
  return least - room, most + room
end

---@param range lt.AxisRange
---@param parts integer the most that its ticks should cut it into
---@return lt.Axis
function axis.new(range, parts)
  local least, most = widened(range)
  if range.log then
    local room = range.padded and (most / least) ^ 0.04 or 1
    least, most = least / room, most * room
    local function place(value)
      return (log10(value) - log10(least)) / (log10(most) - log10(least))
    end
    return { ticks = log_ticks(least, most, parts), place = place }
  end
  local step = math.max(axis.round_step(most - least, parts), range.whole and 1 or 0)
  if range.padded then
    least, most = math.floor(least / step + SLACK) * step, math.ceil(most / step - SLACK) * step
  end
  local function place(value)
    return (value - least) / (most - least)
  end
  return { ticks = linear_ticks(least, most, step), place = place }
end

return axis
