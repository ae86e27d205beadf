--- What one rendering may use, and the line that it has reached. Whatever loops, recurses or allocates pays here first.

local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")

local MAX_STEPS = 5000000
local MAX_DEPTH = 500
local MAX_TEXT_BYTES = 16 * 1024 * 1024
local BYTES_A_STEP = 64
local STEPS_BETWEEN_PAUSES = 500

---@class lt.TemplateBudget
---@field line integer
---@field package steps number
---@field package next_pause number
---@field package depth integer
local Budget = {}
Budget.__index = Budget

---@return lt.TemplateBudget
function Budget.new()
  return setmetatable({ line = 1, steps = 0, next_pause = 0, depth = 0 }, Budget)
end

---@param line integer
---@param format string
---@param ... any
function Budget.fail_at(line, format, ...)
  errors.raise("chat template, line %d: %s", line, format:format(...))
end

---@param format string
---@param ... any
function Budget:fail(format, ...)
  Budget.fail_at(self.line, format, ...)
end

---@param steps number
function Budget:spend(steps)
  self.steps = self.steps + steps
  if self.steps < self.next_pause then return end
  if self.steps > MAX_STEPS then self:fail("it takes more than %d steps", MAX_STEPS) end
  self.next_pause = self.steps + STEPS_BETWEEN_PAUSES
  jobs.pause()
end

--- Pays for a pass in C over that many bytes.
---@param bytes number
function Budget:scan(bytes)
  self:spend(1 + bytes / BYTES_A_STEP)
end

---@param bytes number the length of a text that is about to be made
function Budget:check_length(bytes)
  if bytes > MAX_TEXT_BYTES then self:fail("it makes a text of more than %d bytes", MAX_TEXT_BYTES) end
end

--- `table.concat`, paid for.
---@param parts string[]
---@param separator? string
---@return string
function Budget:join(parts, separator)
  local bytes = #(separator or "") * math.max(#parts - 1, 0)
  for i = 1, #parts do
    bytes = bytes + #parts[i]
  end
  self:check_length(bytes)
  self:scan(bytes)
  return table.concat(parts, separator)
end

--- Calls `body(self, ...)` one level deeper, and returns its first result.
---@param body function
---@param ... any
---@return any
function Budget:descend(body, ...)
  if self.depth == MAX_DEPTH then self:fail("it nests more than %d deep", MAX_DEPTH) end
  self:spend(1)
  self.depth = self.depth + 1
  local result = body(self, ...)
  self.depth = self.depth - 1
  return result
end

return Budget
