-- Our cases for the rows of shipping.py.
local json = require("lunatensor.util.json")
local lt = require("lunatensor")

local cases = {}

function cases.pack(given)
  return function()
    lt.load(given.model, { precision = given.precision }):save(given.folder, { packed = true })
    return true
  end
end

--- The whole life of a process that loads a model and picks one token. It prints that, and its peak resident bytes.
function cases.first_token(request)
  local given = json.decode(request)
  local ids = lt.load(given.model, given.options):generate(given.prompt, { max_new_tokens = 1, temperature = 0 }).ids
  local status = assert(io.open("/proc/self/status")):read("*a")
  print(json.encode({ ids = ids, resident = 1024 * tonumber(status:match("VmHWM:%s*(%d+)")) }))
  os.exit(0)
end

return cases
