--- A little of everything that a host does. It needs nothing but the library, so a bare state can be given it.

local work = {}

local CODE = [[
local lt = require("lunatensor")
local files, how = ...
lt.set_threads(2)
lt.seed(1)
local model = lt.load(files)
local chat = model:chat({ system = "Be brief." })
local function talk() return chat:say("Who is there?", { max_new_tokens = 4, temperature = 0.7, top_p = 0.9 }) end
local wide = lt.ones({ 320, 320 })
local huge_pages = lt.job(function() return lt.ones({ 5 * 2 ^ 18 }):close() end)
huge_pages:step(0)
if how == "leave a job" then
  local jobs = { lt.job(talk), lt.job(function() return wide:matmul(wide) end, { background = true }) }
  for _ = 1, 3 do
    jobs[1]:step(0)
  end
  jobs[2]:step(0)
  KEPT = { jobs, huge_pages }
  return "left"
end
local job = lt.job(talk, { background = true })
repeat
until job:step(0.001) and huge_pages:step(0.001)
local sum = wide:matmul(wide):sum():item()
return ("%s; %d; %s"):format(table.concat(job:result().ids, " "), sum, lt.tensor({ 0.5, 1.25 }))
]]

--- A chunk that does the work with the tiny chat model, whose files are in the chunk.
---@param how? "leave a job"
---@param prelude? string
---@return string
function work.chunk(how, prelude)
  local fields = {}
  for name, contents in pairs(require("spec.support.tiny").buffers("chat")) do
    fields[#fields + 1] = ("[%q] = %q"):format(name, contents)
  end
  local form = "%s return (function(...) %s end)({ %s }, %q)"
  return form:format(prelude or "", CODE, table.concat(fields, ", "), how or "finish")
end

return work
