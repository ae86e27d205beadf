--- `lunatensor repl`.

local complete = require("lunatensor.cli.complete")
local editor = require("lunatensor.cli.editor")
local inspect = require("lunatensor.cli.inspect")
local lt = require("lunatensor")
local streams = require("lunatensor.cli.streams")

local repl = { summary = "Start Lua with the library loaded as lt.", configure = function() end }

local WELCOME = "lunatensor %s. help() lists the API, Tab completes, Ctrl-C stops a call, and Ctrl-D leaves.\n"

--- A `local` would be gone by the next line, so one that starts the input declares a global.
local function compile(text, environment)
  local global = text:match("^%s*local%s+(function%s.*)") or text:match("^%s*local%s+([%w_,%s]+=.*)")
  local expression = load("return " .. text, "=repl", "t", environment)
  if expression then return expression end
  return load(global or text, "=repl", "t", environment)
end

local function is_unfinished(text, environment)
  local chunk, problem = compile(text, environment)
  local _, as_expression = load("return " .. text, "=repl", "t")
  return not chunk and (problem .. "\n" .. as_expression .. "\n"):find("<eof>'?\n") ~= nil
end

local function show(...)
  local texts = {}
  for i = 1, select("#", ...) do
    texts[i] = inspect((select(i, ...)))
  end
  if texts[1] then streams.write(table.concat(texts, "\t") .. "\n") end
end

--- Reads one statement or expression, and shows its values. Returns false at the end of the input.
local function take_turn(read, environment)
  local text = read("> ")
  if not text then return false end
  while is_unfinished(text, environment) do
    local more = read(">> ")
    if not more then break end
    text = text .. "\n" .. more
  end
  local chunk, problem = compile(text, environment)
  if not chunk then error(problem, 0) end
  show(chunk())
  return true
end

function repl.run()
  local function help(subject)
    streams.write(require("lunatensor.cli.help")(subject) .. "\n")
  end
  local environment = setmetatable({ lt = lt, help = help }, { __index = _G })
  local read = editor.new("repl", function(line, first, last)
    return complete(environment, line:sub(first, last))
  end)
  editor.converse(WELCOME:format(lt.info().version), function()
    return take_turn(read, environment)
  end)
end

return repl
