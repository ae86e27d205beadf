--- Reading the user's lines: on a terminal with a prompt, and with editing and history if lua-readline is installed.

local files = require("lunatensor.util.files")
local inspect = require("lunatensor.cli.inspect")
local streams = require("lunatensor.cli.streams")
local terminal = require("lunatensor.terminal")

local editor = {}

local KEPT_LINES = 1000

--- The path of a history, which is first cut to its last lines.
local function open_history(name)
  local root = os.getenv("XDG_STATE_HOME") or files.join(assert(os.getenv("HOME")), ".local/state")
  local path, lines = files.join(root, "lunatensor", name .. "_history"), {}
  files.make_folder((files.split(path)))
  files.append(path, "")
  for line in io.lines(path, "L") do
    lines[#lines + 1] = line
  end
  if #lines > KEPT_LINES then files.write(path, table.concat(lines, "", #lines - KEPT_LINES + 1)) end
  return path
end

--- Readline's blocking call would swallow Ctrl-C, so it is given the keys one by one.
local function edit(readline, prompt)
  local line, entered = nil, false
  readline.handler_install(prompt, function(text)
    line, entered = text, true
    readline.handler_remove()
  end)
  local ok, message = pcall(function()
    while not entered do
      if terminal.await_input() then readline.read_char() end
    end
  end)
  if not ok then
    readline.sigcleanup()
    readline.handler_remove()
    error(message, 0)
  end
  return line
end

--- Without a place to write, the history lasts only as long as the process.
local function with_readline(readline, name, complete)
  local is_kept, path = pcall(open_history, name)
  readline.set_options({ histfile = is_kept and path or "", completion = complete ~= nil })
  readline.set_complete_function(function(...)
    readline.set_completion_append_character("")
    return complete(...)
  end)
  return function(prompt)
    local line = edit(readline, prompt)
    if line and line:find("%S") then
      readline.add_history(line)
      if is_kept then pcall(files.append, path, line .. "\n") end
    end
    return line
  end
end

--- Gives a function that reads a line. That returns nil at the end of the input, and raises at Ctrl-C.
---@param name string of the history
---@param complete? fun(line: string, first: integer, last: integer): string[] what could stand at those positions
---@return fun(prompt: string): string?
function editor.new(name, complete)
  if not terminal.is_interactive() then return streams.read_line end
  local found, readline = pcall(require, "readline")
  if found then return with_readline(readline, name, complete) end
  return function(prompt)
    streams.write(prompt)
    return streams.read_line()
  end
end

--- Calls `take_turn` until it returns false. On a terminal, an error or Ctrl-C ends only that turn.
---@param welcome string
---@param take_turn fun(): boolean
function editor.converse(welcome, take_turn)
  local interactive = terminal.is_interactive()
  if interactive then streams.write(welcome) end
  repeat
    local ok, result = pcall(take_turn)
    if not ok and not interactive then error(result, 0) end
    if not ok then
      local message = type(result) == "string" and result or inspect(result)
      io.stderr:write(message:find("interrupted$") and "\ninterrupted" or message, "\n")
    end
  until ok and not result
  if interactive then streams.write("\n") end
end

return editor
