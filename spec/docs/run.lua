-- Runs the Lua examples of Markdown pages: lua5.4 spec/docs/run.lua PAGE...
--
-- A page's blocks run as one chunk, with `lt` defined, in a process and a folder of their own, which has a link to
-- examples/. A block below the line "<!-- not run -->" is only compiled.

local files = require("lunatensor.util.files")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")

local CHECKOUT = files.real_path(".")

-- The code to run, in which each line has the number that it has on the page, and the blocks that are not to be run.
local function read_page(path)
  local lines, fragments, previous, inside = {}, {}, nil, nil
  for written in io.lines(path) do
    local line = written
    if line:find("^%s*```") then
      inside = line:find("```lua$") and (previous:find("<!-- not run -->", 1, true) and "fragment" or "code")
      if inside == "fragment" then fragments[#fragments + 1] = ("\n"):rep(#lines + 1) end
      line = ""
    end
    if inside == "fragment" and line ~= "" then fragments[#fragments] = fragments[#fragments] .. line .. "\n" end
    lines[#lines + 1], previous = inside == "code" and line or "", line
  end
  return table.concat(lines, "\n"), fragments
end

local function absolute(paths)
  return (paths:gsub("[^;]+", function(path)
    return path:find("^/") and path or files.join(CHECKOUT, path)
  end))
end

-- Returns what went wrong, if anything.
local function check(path)
  local code, fragments = read_page(path)
  for _, fragment in ipairs(fragments) do
    local _, problem = load(fragment, "@" .. path)
    if problem then return problem end
  end
  local folder = scratch.folder()
  files.symlink(files.join(CHECKOUT, "examples"), files.join(folder, "examples"))
  local script = ("lt = require('lunatensor'); assert(load(%q, %q))()"):format(code, "@" .. path)
  local command = process.command(script, { LUA_PATH = absolute(package.path), LUA_CPATH = absolute(package.cpath) })
  local output, succeeded = process.start(("cd %s && %s </dev/null"):format(process.quote(folder), command))()
  return not succeeded and (output:match("lua5%.4: (.-)\nstack traceback") or output) or nil
end

local failures = 0
for _, path in ipairs(arg) do
  local problem = check(path)
  print(path .. ": " .. (problem or "ok"))
  failures = failures + (problem and 1 or 0)
end
print(("%d successes / %d failures / 0 errors / 0 pending"):format(#arg - failures, failures))
os.exit(failures == 0, true)
