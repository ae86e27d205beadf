--- A progress bar on standard error. It shows only on a terminal, and only once the work has taken a moment.

local core = require("lunatensor.util.core")

local progress = {}

local REDRAW_SECONDS, BAR_COLUMNS = 0.1, 20

---@class lt.Bar
---@field label string
---@field total? number
---@field unit string
---@field first number how much was done before it started
---@field started number
---@field drawn? number when it was last drawn
local Bar = { __name = "progress bar" }
Bar.__index = Bar

local function decimal(number)
  return (("%.1f"):format(number):gsub(",", "."))
end

--- "512 B", "90.9 MB".
---@param count number
---@return string
function progress.bytes(count)
  if count < 1000 then return math.floor(count) .. " B" end
  local units, power = { "kB", "MB", "GB", "TB" }, 1
  while power < #units and count >= 999.95 * 1000 ^ power do
    power = power + 1
  end
  return decimal(count / 1000 ^ power) .. " " .. units[power]
end

--- "0:07", "1:02:03".
---@param seconds number
---@return string
function progress.duration(seconds)
  local whole = math.floor(math.min(seconds, 1e9) + 0.5)
  local minutes = math.floor(whole / 60)
  if minutes < 60 then return ("%d:%02d"):format(minutes, whole % 60) end
  return ("%d:%02d:%02d"):format(math.floor(minutes / 60), minutes % 60, whole % 60)
end

---@class lt.BarOptions
---@field unit? string what is counted, for the rate: "steps" by default; "bytes" are scaled
---@field first? number how much is done already, which does not count toward the rate

---@param label string
---@param total? number
---@param options? lt.BarOptions
---@return lt.Bar
function progress.bar(label, total, options)
  options = options or {}
  local unit, first = options.unit or "steps", options.first or 0
  return setmetatable({ label = label, total = total, unit = unit, first = first, started = core.clock() }, Bar)
end

function Bar:amount(count)
  return self.unit == "bytes" and progress.bytes(count) or tostring(math.floor(count))
end

--- The bar's text after `elapsed` seconds.
---@param done number
---@param elapsed number
---@param note? string
---@return string
function Bar:line(done, elapsed, note)
  local parts, total, rate = { self.label, self:amount(done) }, self.total, (done - self.first) / elapsed
  if total and total > 0 then
    local filled = math.floor(BAR_COLUMNS * math.min(done / total, 1))
    parts[2] = ("[%s%s] %s/%s"):format(("#"):rep(filled), ("."):rep(BAR_COLUMNS - filled), parts[2], self:amount(total))
  end
  parts[#parts + 1] = note
  if rate > 0 and rate < math.huge then
    parts[#parts + 1] = (self.unit == "bytes" and progress.bytes(rate) or decimal(rate) .. " " .. self.unit) .. "/s"
    if total and done < total then parts[#parts + 1] = progress.duration((total - done) / rate) .. " left" end
  end
  return table.concat(parts, "  ")
end

--- Cheap enough to call at every step.
---@param done number
---@param note? string such as "loss 0.42"
function Bar:update(done, note)
  local now = core.clock()
  local finishing = self.drawn and done == self.total
  local columns = (finishing or now - (self.drawn or self.started) >= REDRAW_SECONDS) and core.terminal_width()
  if not columns then return end
  self.drawn = now
  -- A line that wrapped could not be drawn over. Its end says the most, so its start gives way.
  core.write_stderr("\r" .. self:line(done, now - self.started, note):sub(1 - math.max(columns, 2)) .. "\27[K")
end

--- Ends the bar's line, so that other output starts on a new one. A later `update` draws it again.
function Bar:close()
  if self.drawn then core.write_stderr("\n") end
  self.drawn = nil
end

return progress
