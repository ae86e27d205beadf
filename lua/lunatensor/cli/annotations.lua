--- Reads the LuaCATS comments of the library's own files.

local files = require("lunatensor.util.files")
local tables = require("lunatensor.util.tables")

--- A parameter, a field or a result.
---@class lt.Annotated
---@field name? string ends in "?" if it is optional
---@field type string
---@field text string

--- One run of comment lines, and the line of code after it.
---@class lt.Comment
---@field text string
---@field params lt.Annotated[]
---@field returns lt.Annotated[]
---@field fields lt.Annotated[] the public ones
---@field aliases table<string, string> the types that it gives names to
---@field class? string
---@field parents? string[]
---@field code string
---@field file string
---@field line integer of the code

local annotations = {}

local DEPTHS = { ["("] = 1, ["{"] = 1, ["<"] = 1, ["["] = 1, [")"] = -1, ["}"] = -1, [">"] = -1, ["]"] = -1 }

--- A type ends at a space that is outside brackets and follows no colon or comma.
local function split_type(text)
  local depth = 0
  for position, character in text:gmatch("()(.)") do
    depth = depth + (DEPTHS[character] or 0)
    if character == " " and depth == 0 and not text:find("^[:,]", position - 1) then
      return text:sub(1, position - 1), text:sub(position + 1)
    end
  end
  return text, ""
end

local function named(text)
  local name, rest = text:match("^(%S+) (.*)$")
  local kind, remark = split_type(rest)
  return { name = name, type = kind, text = remark }
end

local TAGS = {}

function TAGS.param(comment, text)
  table.insert(comment.params, named(text))
end

TAGS["return"] = function(comment, text)
  table.insert(comment.returns, { type = text, text = "" })
end

function TAGS.field(comment, text)
  local first = text:match("^%S+")
  if first ~= "private" and first ~= "package" and first:find("^%a") then table.insert(comment.fields, named(text)) end
end

function TAGS.alias(comment, text)
  local name, meaning = text:match("^(%S+) (.*)$")
  if name then comment.aliases[name] = meaning end
end

function TAGS.class(comment, text)
  comment.class, comment.parents = text:match("^[%w_.]+"), {}
  for parent in (text:match(":(.*)") or ""):gmatch("[%w_.]+") do
    table.insert(comment.parents, parent)
  end
end

local function new_comment(file)
  return { text = "", params = {}, returns = {}, fields = {}, aliases = {}, file = file }
end

--- The comments of a file. A function without one gets an empty one.
---@param path string
---@return lt.Comment[]
function annotations.read(path)
  local comments, comment, number, begun = {}, new_comment(path), 0, false
  for line in (files.read(path) .. "\n"):gmatch(" *([^\n]*)\n") do
    local tag, rest = line:match("^%-%-%-@(%a+) ?(.*)")
    number = number + 1
    if tag then
      begun = true
      if TAGS[tag] then TAGS[tag](comment, rest) end
    elseif line:find("^%-%-%-") then
      begun, comment.text = true, (comment.text .. " " .. line:sub(5)):gsub("^ ", "")
    elseif begun or line:find("^function ") then
      comment.code, comment.line = line, number
      comments[#comments + 1], comment, begun = comment, new_comment(path), false
    end
  end
  return comments
end

--- What a type such as `fun(x: lt.Tensor, axis?: integer): lt.Tensor` says, as a comment would. nil for other types.
---@param kind string
---@param text string
---@return lt.Comment?
function annotations.of_function_type(kind, text)
  local list, result = kind:match("^fun(%b())%:? ?(.*)$")
  if not list then return nil end
  local comment, rest = new_comment(""), list:sub(2, -2) .. ", "
  local depth, start = 0, 1
  for position, character in rest:gmatch("()(.)") do
    depth = depth + (DEPTHS[character] or 0)
    if character == "," and depth == 0 then
      local name, of = rest:sub(start, position - 1):match("^ *([^:]+): (.*)$")
      if name and name ~= "self" then table.insert(comment.params, { name = name, type = of, text = "" }) end
      start = position + 1
    end
  end
  comment.text, comment.returns = text, { result ~= "" and { type = result, text = "" } or nil }
  return comment
end

--- The comments of all the library's files.
---@return lt.Comment[]
function annotations.read_library()
  local root, comments = debug.getinfo(1, "S").source:match("^@(.*)/cli/annotations%.lua$"), {}
  for _, path in ipairs(files.list_tree(root)) do
    if path:find("%.lua$") then tables.extend(comments, annotations.read(files.join(root, path))) end
  end
  return comments
end

return annotations
