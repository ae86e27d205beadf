-- Comparing tensors, and nested tables of them.

local lt = require("lunatensor")

local tensors = {}

--- Where two values differ by more than `tolerance`, relative to the larger of 1 and the expected value; or nil.
function tensors.difference(actual, expected, tolerance)
  if lt.is_tensor(actual) and lt.is_tensor(expected) then
    local shape, other = table.concat(actual:shape(), "x"), table.concat(expected:shape(), "x")
    if shape ~= other then return (" has the shape %s, not %s"):format(shape, other) end
  end
  if lt.is_tensor(actual) then actual = actual:totable() end
  if lt.is_tensor(expected) then expected = expected:totable() end
  if type(actual) == "table" and type(expected) == "table" then
    for key, field in pairs(expected) do
      local found = actual[key] ~= field and tensors.difference(actual[key], field, tolerance)
      if found then return "[" .. key .. "]" .. found end
    end
    for key in pairs(actual) do
      if expected[key] == nil then return "[" .. key .. "] should not be there" end
    end
    return nil
  end
  local numbers = type(actual) == "number" and type(expected) == "number"
  if actual == expected or (numbers and math.abs(actual - expected) <= tolerance * math.max(1, math.abs(expected))) then
    return nil
  end
  return (" is %s, not %s"):format(tostring(actual), tostring(expected))
end

function tensors.assert_close(actual, expected, tolerance)
  local found = tensors.difference(actual, expected, tolerance or 1e-5)
  if found then error("the value" .. found, 2) end
end

--- Calls `f`, which must raise a message that holds each of the texts. Returns the message.
function tensors.assert_raises(f, ...)
  local ok, message = pcall(f)
  if ok then error("nothing was raised", 2) end
  for _, text in ipairs({ ... }) do
    if not message:find(text, 1, true) then error(("%q is not in %q"):format(text, message), 2) end
  end
  return message
end

return tensors
