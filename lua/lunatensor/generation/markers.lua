--- Finding markers, such as stop strings, in text that arrives in pieces.

local markers = {}

--- Where the first of the markers starts.
---@param text string
---@param list string[]
---@return integer?
function markers.first(text, list)
  local first
  for _, marker in ipairs(list) do
    local start = text:find(marker, 1, true)
    if start and start < (first or math.huge) then first = start end
  end
  return first
end

--- From where the text may be the beginning of one; past its end if nowhere.
---@param text string
---@param list string[]
---@return integer
function markers.first_possible(text, list)
  local first = #text + 1
  for _, marker in ipairs(list) do
    for start = math.max(#text - #marker + 2, 1), first - 1 do
      if text:sub(start) == marker:sub(1, #text - start + 1) then
        first = start
        break
      end
    end
  end
  return first
end

return markers
