--- Turning a head's few logits into scores, in Lua's double precision.

local tables = require("lunatensor.util.tables")

local scores = {}

--- The position of the first largest.
---@param values number[]
---@return integer
function scores.best(values)
  local best = 1
  for i = 2, #values do
    if values[i] > values[best] then best = i end
  end
  return best
end

---@param logits number[]
---@return number[]
function scores.softmax(logits)
  local largest, total = logits[scores.best(logits)], 0
  for _, logit in ipairs(logits) do
    total = total + math.exp(logit - largest)
  end
  return tables.map(logits, function(logit)
    return math.exp(logit - largest) / total
  end)
end

---@param logits number[]
---@return number[]
function scores.sigmoid(logits)
  return tables.map(logits, function(logit)
    return 1 / (1 + math.exp(-logit))
  end)
end

--- A score for printing, the same in every locale.
---@param score number
---@return string
function scores.text(score)
  return (("%.4f"):format(score):gsub(",", "."))
end

return scores
