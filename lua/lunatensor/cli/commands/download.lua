--- `lunatensor download`.

local arguments = require("lunatensor.cli.arguments")
local errors = require("lunatensor.util.errors")
local formats = require("lunatensor.loading.formats")
local load = require("lunatensor.loading.load")
local peft = require("lunatensor.nn.adapters.peft")
local streams = require("lunatensor.cli.streams")

local download = { summary = "Put a model, or any repository's files, in the cache, and print its folder." }

function download.configure(parser)
  parser:argument("model", "A Hub name. Of a model that lunatensor cannot load, all files are fetched."):args("+")
  parser
    :option("--include", "Fetch just the files of this name, where * is any text. May be repeated.")
    :argname("NAME")
    :count("*")
  arguments.add_source(parser)
  arguments.add_json(parser)
end

--- Fetches the file, and gives the folder of the source's files.
local function fetch_file(origin, file)
  origin:need(file)
  return assert(origin:path(file)):sub(1, -#file - 2)
end

--- Opens each part as `lt.load` does, but leaves the weights in their file.
local function fetch_model(name, options)
  local origin, located = formats.locate(name, options)
  if located.gguf_file then return fetch_file(origin, located.gguf_file) end
  local opened = load.open(origin, options)
  load.small_files(opened)
  opened.files.open_weights():close()
  return fetch_file(origin, opened.adapter and peft.CONFIG or "config.json")
end

local function fetch_matching(origin, wanted, listed)
  if not wanted:find("*", 1, true) then return fetch_file(origin, wanted) end
  local pattern, folder = "^" .. wanted:gsub("%p", "%%%0"):gsub("%%%*", ".*") .. "$", nil
  for _, file in ipairs(listed or origin:list() or errors.raise("%s is not on the Hub", origin.name)) do
    folder = file:find(pattern) and fetch_file(origin, file) or folder
  end
  return folder or errors.raise("%s has no file like '%s'", origin.name, wanted)
end

local function fetch(name, options, include)
  local origin, folder = formats.locate(name, options), nil
  for _, wanted in ipairs(include) do
    folder = fetch_matching(origin, wanted)
  end
  if folder then return folder end
  local loads, result = pcall(fetch_model, name, options)
  if loads then return result end
  local listable, listed = false, nil
  if not tostring(result):find("interrupted$") then
    listable, listed = pcall(origin.list, origin)
  end
  if not (listable and listed) then error(result, 0) end
  io.stderr:write("lunatensor: fetching all files, as it is no model that loads: ", errors.cause(result), "\n")
  return fetch_matching(origin, "*", listed)
end

function download.run(given)
  for _, name in ipairs(given.model) do
    local folder = fetch(name, arguments.source(given), given.include)
    streams.report(given, { model = name, folder = folder }, folder)
  end
end

return download
