-- Calls every public function with wrong arguments and closed objects: lua5.4 spec/hosts/runs/arguments.lua CALLS SEED
-- A call may succeed, or raise a message that points at this file. It may not crash, or fail inside the library.

local compat = require("lunatensor.util.compat")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local reference = require("lunatensor.cli.reference")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")

local calls, seed = tonumber(arg[1]), tonumber(arg[2])
local draw = require("lunatensor.util.shuffle").generator(seed)
local ROWS = { { text = "a fine film", label = "yes" }, { text = "no", label = "no" } }

local function double(x)
  return x * 2
end

local function model(name)
  return lt.load(tiny.folder(name))
end

local function service()
  return lt.openai({ model = model("chat") })
end

-- A way to make an object of each class that has methods. Some have several.
local MAKERS = {
  tensor = {
    function()
      return lt.ones({ 2, 3 })
    end,
    function()
      return lt.tensor({ 1, 0 }, "int64")
    end,
    function()
      return lt.zeros({ 0, 2 }):transpose(1, 2)
    end,
    function()
      return lt.tensor(true, "bool")
    end,
  },
  size = {
    function()
      return lt.size(2)
    end,
  },
  module = {
    function()
      return lt.nn.Sequential(lt.nn.Linear(3, 2))
    end,
  },
  model = {
    function()
      return model("chat")
    end,
    function()
      return model("classifier")
    end,
  },
  stream = {
    function()
      return (model("chat"):stream("a", { max_new_tokens = 2 }))
    end,
  },
  chat = {
    function()
      return model("chat"):chat({ max_length = 48 })
    end,
  },
  tokenizer = {
    function()
      return lt.tokenizer(tiny.folder("chat"))
    end,
  },
  tensorizer = {
    function()
      return lt.tensorizer(tiny.folder("classifier"))
    end,
  },
  dataset = {
    function()
      return lt.dataset(ROWS)
    end,
  },
  graph = {
    function()
      return lt.trace(double, lt.input({ "rows", 3 }))
    end,
  },
  compiled = {
    function()
      return lt.compile(double)
    end,
  },
  state = {
    function()
      return lt.state.new()
    end,
  },
  optimizer = {
    function()
      return lt.optim.adamw(lt.ones({ 2, 3 }))
    end,
  },
  trainer = {
    function()
      return lt.trainer({ model = model("classifier"), train = ROWS, max_steps = 1 })
    end,
  },
  turn = {
    function()
      return model("chat"):start("a", { max_new_tokens = 2 })
    end,
  },
  hook = {
    function()
      return lt.nn.Sequential(lt.nn.Linear(3, 2)):hook("0", double)
    end,
  },
  plot = {
    function()
      return lt.plot({ loss = { 2, 1 } })
    end,
  },
  progress = {
    function()
      return lt.trainer({ model = model("classifier"), train = ROWS, max_steps = 1, logging_steps = 1 }):train()
    end,
  },
  sweep = {
    function()
      local function classifier()
        return model("classifier")
      end
      local trainer = { train = ROWS, eval = ROWS, max_steps = 1 }
      return lt.sweep({ model = classifier, trainer = trainer, space = { learning_rate = { 0.1 } } })
    end,
  },
  service = { service },
  exchange = {
    function()
      return service():request({ method = "GET", path = "/v1/models" })
    end,
  },
  job = {
    function()
      return lt.job(function()
        return 1
      end)
    end,
  },
}

local function closed(object)
  if object.close then object:close() end
  return object
end

-- Any string may be taken for a path or a Hub name, so each is a path below the scratch folder, or no valid name.
local FOLDER = scratch.folder()
local cycle = {}
cycle[1], cycle.self = cycle, cycle
-- stylua: ignore
local VALUES = {
  false, true, 0, 1, 2, 3, -1, -7, 0.5, 0 / 0, math.huge, -math.huge, 2 ^ 53, math.maxinteger or 2 ^ 63,
  math.mininteger or -2 ^ 63, "",
  "\0", files.join(FOLDER, "a"), files.join(FOLDER, "\255%s"), {}, { 1 }, { 2, 3 }, { 3, -1 }, { 0 }, { 1.5 }, { {} },
  { "" }, { 2 ^ 40, 2 ^ 40 }, { 1, nil, 3 }, { x = 1 }, { [true] = 1 }, { input_ids = { -1 } }, cycle, ROWS, io.stdout,
  coroutine.create(print), function() end, setmetatable({}, { __index = function() return 1 end }),
}
for _, makers in tables.sorted_pairs(MAKERS) do
  for _, make in ipairs(makers) do
    VALUES[#VALUES + 1] = closed(make())
  end
end

local function pick(list)
  return list[draw(#list)]
end

local function any_value()
  local kind = draw(8)
  if kind == 1 then return nil end
  if kind == 2 then return pick(MAKERS.tensor)() end
  return kind == 3 and { pick(MAKERS.tensor)(), pick(VALUES) } or pick(VALUES)
end

-- A value that its annotation allows, so that the checks of later arguments are reached too.
local function fitting(row)
  if row.type:find("^lt.Tensor%f[^%w%[]") then return pick(MAKERS.tensor)() end
  if row.type:find("^lt.Row") then return "a text" end
  if row.type:find("^integer%f[^%w%[]") or row.type:find("^number") then return draw(2) end
  if row.type:find("^fun") then return double end
  return row.type:find("^string") and files.join(FOLDER, "b") or row.type:find("%[%]") and { 2, 3 } or nil
end

local function arguments_for(entry)
  local list, count = {}, 0
  for _, row in ipairs(entry.rows) do
    local option = row.name:match("^%a+%.([%w_]+)")
    if not option then
      count = count + 1
      list[count] = draw(2) == 1 and fitting(row) or any_value()
    elseif draw(#entry.rows) == 1 then
      list[count] = { [option] = any_value() }
    end
  end
  if count == 0 and draw(2) == 1 then
    list, count = { any_value(), any_value() }, 2
  end
  return compat.unpack(list, 1, count)
end

local faults, threads, say = {}, lt.info().threads, print
_G.print = function() end -- For state:print.

-- Some calls change how the rest would run.
local function restore_settings()
  lt.set_memory_limit(2 ^ 28)
  lt.set_threads(threads)
end

local function try(name, f, ...)
  local given = compat.pack(...)
  local ok, message = pcall(function()
    return tostring((f(compat.unpack(given, 1, given.n))))
  end)
  restore_settings()
  if ok or (type(message) == "string" and message:find("^[^:]*arguments%.lua:%d+: ")) then return end
  local key = tostring(message):match("^[^:]*:%d+") or tostring(message)
  faults[key] = faults[key] or name .. ": " .. tostring(message)
end

local function try_method(entry, noun, name)
  local objects = tables.map(MAKERS[noun], function(make)
    return make()
  end)
  for call = 1, calls do
    local object = pick(objects)
    local method = object[name]
    if call > calls * 0.8 then closed(object) end
    try(entry.name, method, call % 5 == 0 and any_value() or object, arguments_for(entry))
  end
end

restore_settings()
local count = 0
for _, section in ipairs(reference.sections()) do
  for position, entry in ipairs(section.entries) do
    local noun, name = entry.name:match("^(%w+):(.*)")
    if name then try_method(entry, noun, name) end
    for _ = 1, entry.value and calls or 0 do
      try(entry.name, entry.value, arguments_for(entry))
    end
    -- A class's callable fields are methods too, but for the optional ones, which the user writes; and its objects may be callable themselves.
    for _, row in ipairs(position == 1 and MAKERS[entry.name] and entry.rows or {}) do
      local field = row.name
      if type(MAKERS[entry.name][1]()[field]) == "function" then
        try_method({ name = entry.name .. ":" .. field, rows = {} }, entry.name, field)
        count = count + 1
      end
    end
    local object = position == 1 and MAKERS[entry.name] and MAKERS[entry.name][1]()
    for _ = 1, object and getmetatable(object).__call and calls or 0 do
      try(entry.name .. "()", object, any_value(), any_value())
    end
    count = count + ((name or entry.value) and 1 or 0)
  end
end

for _, fault in tables.sorted_pairs(faults) do
  say(fault)
end
assert(next(faults) == nil, "some calls failed inside the library")
assert(model("classifier"):classify("still here").label)
say(("%d functions, %d calls each"):format(count, calls))
