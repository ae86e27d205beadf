--- What a process holds, as Linux tells it.

local files = require("lunatensor.util.files")

local usage = {}

--- A number from /proc's status: "VmRSS" and "VmSize" are in kilobytes, and "Threads" is a count.
---@param field string
---@param process? integer|string this one by default
---@return integer
function usage.status(field, process)
  return tonumber(files.read(("/proc/%s/status"):format(process or "self")):match(field .. ":%s*(%d+)"))
end

return usage
