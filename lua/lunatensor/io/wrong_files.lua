--- Recognising what is often found in place of a model's file.

local errors = require("lunatensor.util.errors")

local wrong_files = {}

local function diagnose(start)
  local text = start:gsub("^\239\187\191", ""):gsub("^[ \t\r\n]+", "")
  if text:find("^version https://[^\n]*/spec/v1") then
    return "is a Git LFS pointer, not the file itself: run 'git lfs pull' in that folder"
  elseif text:find("^<![Dd][Oo][Cc][Tt][Yy][Pp][Ee] +[Hh]") or text:find("^<[Hh][Tt][Mm][Ll]") then
    return "is an HTML page, not the file itself: download it again, from a /resolve/ address and not a /blob/ one"
  end
end

--- Raises if a file that starts with these bytes is a Git LFS pointer or a web page.
---@param label string the file, as the user knows it
---@param start string
function wrong_files.refuse(label, start)
  local diagnosis = diagnose(start:sub(1, 512))
  if diagnosis then errors.raise("%s %s", label, diagnosis) end
end

return wrong_files
