--- Folders from before tokenizer.json: vocab.txt, or vocab.json and merges.txt.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.text.tokenizer.families")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")

local old_files = {}

-- Calls `visit` with each line and its number. Blank lines at the end are not lines.
local function each_line(text, label, visit)
  local valid, position = compat.utf8.len(text)
  if not valid then
    errors.raise("%s, line %d: not valid UTF-8", label, select(2, text:sub(1, position):gsub("\n", "")) + 1)
  end
  local ending, last = text:find("\n", 1, true) and "\n" or "\r", #text
  while text:find("^[ \t\r\n]", last) and last > 0 do
    last = last - 1
  end
  local number = 0
  for line in (text:sub(text:find("^\239\187\191") and 4 or 1, last) .. ending):gmatch("(.-)" .. ending) do
    number = number + 1
    visit(line:match("^.*[^ \t\r]") or "", number)
    if number % 1024 == 0 then jobs.pause() end
  end
end

local function read_word_list(source, contents)
  local vocab = {}
  each_line(contents["vocab.txt"], source:label("vocab.txt"), function(token, number)
    vocab[token] = number - 1
  end)
  return { vocab = vocab }
end

-- XLM's lines end in a count, and its vocabulary leaves out the results of rare merges.
local function read_merges(source, contents, family)
  local vocab, merges = json.decode(contents["vocab.json"], source:label("vocab.json")), {}
  if not json.is_object(vocab) then errors.raise("%s must map tokens to ids", source:label("vocab.json")) end
  local lenient = family.class == "XLMTokenizer"
  each_line(contents["merges.txt"], source:label("merges.txt"), function(line, number)
    if line == "" or line:find("^#version") then return end
    local left, right = line:match(lenient and "^([^ ]+) ([^ ]+)" or "^([^ ]+) ([^ ]+)$")
    if not left then
      errors.raise(
        "%s, line %d: %s is not two tokens and a space",
        source:label("merges.txt"),
        number,
        errors.describe(line)
      )
    end
    if not lenient or (vocab[left] and vocab[right] and vocab[left .. right]) then
      merges[#merges + 1] = left .. " " .. right
    end
  end)
  if #merges == 0 then errors.raise("%s has no merges: it may have been cut short", source:label("merges.txt")) end
  return { type = "BPE", vocab = vocab, merges = merges }
end

--- The family of a folder that names none, from the tokens that only it has.
---@param source lt.Source
---@return lt.TokenizerFamily
function old_files.guess_family(source)
  if source:has("vocab.txt") then return assert(families.find("BertTokenizer")) end
  source:need("vocab.json")
  local vocab = source:json("vocab.json") or {}
  local class = vocab["<special1>"] and "XLM" or vocab["<|im_start|>"] == nil and vocab["<|endoftext|>"] and "GPT2"
  class = class or vocab["<s>"] and vocab["<mask>"] and "Roberta"
  if not class then
    errors.raise(
      "%s does not say which tokenizer reads vocab.json: give tokenizer_class in tokenizer_config.json",
      source.name
    )
  end
  return assert(families.find(class .. "Tokenizer"))
end

--- A definition in the form of tokenizer.json.
---@param source lt.Source
---@param contents table<string, string> the family's files
---@param family lt.TokenizerFamily
---@param config table
---@param tokens table<string, string> the special tokens, by role
---@return table
function old_files.define(source, contents, family, config, tokens)
  local model = contents["vocab.txt"] and read_word_list(source, contents) or read_merges(source, contents, family)
  local definition = family.define(model, config, function(role)
    local token = tokens[role] or family.tokens[role]
    if not model.vocab[token] then
      errors.raise("%s has no %s token '%s'", source:label(family.files[1]), role, token)
    end
    return { token, model.vocab[token] }
  end)
  definition.model, definition.added_tokens = model, {}
  return definition
end

--- Packs a model's vocabulary and merges, as reading tokenizer.json does (src/text/packed.h).
---@param model table
function old_files.pack(model)
  local function packed(bracket, entries, pack_entry)
    local parts = { bracket }
    for key, value in (bracket == "[" and ipairs or pairs)(entries) do
      parts[#parts + 1] = pack_entry(key, value)
      if #parts % 1024 == 0 then jobs.pause() end
    end
    return table.concat(parts) .. "]"
  end
  model.vocab = packed("{", model.vocab, function(token, id)
    return compat.pack_bytes("=c1s4c1d", "s", token, "n", type(id) == "number" and id or -1)
  end)
  model.merges = model.merges
    and packed("[", model.merges, function(_, merge)
      return compat.pack_bytes("=c1s4", "s", merge)
    end)
end

return old_files
