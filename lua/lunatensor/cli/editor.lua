--- Reading the user's lines: on a terminal with a prompt, and with editing and history if lua-readline is installed.

local files = require("lunatensor.util.files")
local inspect = require("lunatensor.cli.inspect")
local streams = require("lunatensor.cli.streams")
local terminal = require("lunatensor.terminal")

local editor = {}

local function history_file(name)
  local home = os.getenv("HOME")
  local root = os.getenv("XDG_STATE_HOME") or home and files.join(home, ".local/state")
  local folder = root and files.join(root, "lunatensor")
  return folder and pcall(files.make_folder, folder) and files.join(folder, name .. "_history") or ""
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

local function with_readline(readline, name, complete)
  readline.set_options({ histfile = history_file(name), keeplines = 1000, completion = complete ~= nil })
  readline.set_completion_append_character("")
  if complete then readline.set_complete_function(complete) end
  return function(prompt)
    local line = edit(readline, prompt)
    if line and line:find("%S") then
      readline.add_history(line)
      readline.save_history()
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
