--- Reads a tokenizer's files, whichever of them a checkpoint has, into one description.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.text.tokenizer.families")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local old_files = require("lunatensor.text.tokenizer.old_files")
local tables = require("lunatensor.util.tables")

local folder = {}

folder.ROLES = tables.sorted_keys(families.USUAL_TOKENS)

--- Where transformers keeps the chat templates other than the default one.
folder.TEMPLATES = "additional_chat_templates"

-- Files write "no limit" as 1e30.
local NO_LIMIT = 2 ^ 31

---@class lt.TokenizerFolder
---@field label string
---@field definition table in the form of tokenizer.json
---@field contents table<string, string> the files that were read
---@field config table tokenizer_config.json, with its nulls
---@field model_config table
---@field family? lt.TokenizerFamily
---@field tokens table<string, string|false> the special tokens by role; false if the files say that there is none
---@field model_max_length? integer
---@field extra_tokens table<string, string> those beyond the usual roles, such as `image_token`, for templates
---@field templates table<string, string> the chat templates by name: "default", "tool_use" and any others

local function without_nulls(object)
  local kept = {}
  for key, value in pairs(object) do
    if value ~= json.null then kept[key] = value end
  end
  return kept
end

local function read_object(source, contents, file, options)
  contents[file] = source:read(file)
  local object = json.decode(contents[file] or "{}", source:label(file), options)
  if not json.is_object(object) then errors.raise("%s must hold a JSON object", source:label(file)) end
  return object
end

-- A special token is written as a string or as an object.
local function special_entry(source, name, value)
  local entry = json.is_object(value) and without_nulls(value) or { content = value }
  check.argument(source.name, name, entry.content, check.string)
  return tables.merge({ normalized = false }, entry, { special = true })
end

local function special_tokens(source, named, family)
  local tokens, entries = {}, {}
  for _, role in ipairs(folder.ROLES) do
    local value = named[role .. "_token"]
    if value == json.null then
      tokens[role] = false
    elseif value ~= nil or (family and family.tokens[role]) then
      local entry = special_entry(source, role .. "_token", value or family.tokens[role])
      entry.usual = value == nil
      if entry.content == "<mask>" and entry.lstrip == nil then entry.lstrip = true end
      tokens[role], entries[#entries + 1] = entry.content, entry
    end
  end
  for _, key in ipairs({ "additional_special_tokens", "extra_special_tokens" }) do
    for _, value in ipairs(json.is_array(named[key]) and named[key] or {}) do
      entries[#entries + 1] = special_entry(source, key, value)
    end
  end
  return tokens, entries
end

-- The tokens that have a name of the model's own. Their entries join `entries`.
local function extra_tokens(source, named, entries)
  local given, tokens = {}, {}
  for key, value in pairs(named) do
    local role = key:match("^(.+)_token$")
    local is_token = type(value) == "string" or json.is_object(value)
    if role and is_token and not families.USUAL_TOKENS[role] then given[key] = value end
  end
  for _, key in ipairs({ "model_specific_special_tokens", "extra_special_tokens" }) do
    if json.is_object(named[key]) then given = tables.merge(given, without_nulls(named[key])) end
  end
  for name, value in tables.sorted_pairs(given) do
    entries[#entries + 1] = special_entry(source, name, value)
    tokens[name] = entries[#entries].content
  end
  return tokens
end

-- The added tokens that the files beside the vocabulary list, in the order of their ids.
local function listed_tokens(source, config, ids)
  local by_id = {}
  for content, id in pairs(ids) do
    by_id[check.argument(source:label("added_tokens.json"), "an id", id, check.count)] = { content = content }
  end
  for key, entry in pairs(json.is_object(config.added_tokens_decoder) and config.added_tokens_decoder or {}) do
    local id = check.argument(source.name, "an added token's id", tonumber(key), check.count)
    by_id[id] = without_nulls(check.argument(source.name, "an added token", entry, check.table))
  end
  return tables.map(tables.sorted_keys(by_id), function(id)
    return by_id[id]
  end)
end

local function add_old_tokens(definition, listed, specials)
  local special_of = {}
  for _, entry in ipairs(specials) do
    special_of[entry.content] = entry
  end
  for _, entry in ipairs(listed) do
    table.insert(definition.added_tokens, tables.merge(special_of[entry.content], entry))
  end
  for _, entry in ipairs(specials) do
    if definition.model.vocab[entry.content] or not entry.usual then table.insert(definition.added_tokens, entry) end
  end
end

-- A Hub repository or a host's buffers cannot be listed, so the one name that is chosen by itself is asked for.
local function template_files(source)
  local templates, path = { default = source:read("chat_template.jinja") }, source:path("chat_template.jinja")
  local beside = path and files.join(files.split(path), folder.TEMPLATES)
  local listed = beside and files.is_folder(beside) and files.list(beside) or {}
  for _, file in ipairs(tables.extend({ "tool_use.jinja" }, listed)) do
    local name = file:match("^(.+)%.jinja$")
    if name then templates[name] = source:read(folder.TEMPLATES .. "/" .. file) end
  end
  return templates
end

local function chat_templates(source, config)
  if source:has("chat_template.jinja") then return template_files(source) end
  local given, templates = config.chat_template, {}
  if type(given) ~= "table" then
    return { default = given and check.argument(source.name, "chat_template", given, check.string) }
  end
  for _, entry in ipairs(given) do
    check.argument(source.name, "an item of chat_template", entry, check.table)
    local name = check.argument(source.name, "a chat template's name", entry.name, check.string)
    templates[name] = check.argument(source.name, "the " .. name .. " chat template", entry.template, check.string)
  end
  return templates
end

local function length_limit(source, config)
  local limit = config.model_max_length or config.max_len
  if limit == nil or (type(limit) == "number" and limit >= NO_LIMIT) then return nil end
  return check.argument(source:label("tokenizer_config.json"), "model_max_length", limit, check.positive_integer)
end

local function old_family(source, family, class)
  if class and not (family and family.files) then
    errors.raise(
      "%s has no tokenizer.json, which %s needs here: save it again with transformers",
      source.name,
      errors.describe(class)
    )
  end
  return family and family.files and family or old_files.guess_family(source)
end

--- Whether a source has a tokenizer that can be read.
---@param source lt.Source
---@return boolean
function folder.has_tokenizer(source)
  return source:has("tokenizer.json") or source:has("vocab.txt") or source:has("vocab.json")
end

-- Fills in the definition from the vocabulary files.
local function read_old_files(source, found, config)
  for _, name in ipairs(found.family.files) do
    source:need(name)
    found.contents[name] = source:read(name)
  end
  found.label = source.name
  found.definition = old_files.define(source, found.contents, found.family, config, found.tokens)
end

-- Fills in the family, and the definition if there is a tokenizer.json.
local function identify(source, found, class, file)
  found.family = families.find(class, found.model_config.model_type)
  if not source:has(file) then
    found.family = old_family(source, found.family, class)
    return
  end
  local contents = {}
  found.label, found.definition =
    source:label(file), read_object(source, contents, file, { packed = { vocab = true, merges = true } })
  found.contents["tokenizer.json"] = contents[file]
  if class == nil and found.model_config.model_type == nil then found.family = families.guess(found.definition) end
end

---@param source lt.Source
---@param model_config table config.json, or an empty table
---@param file? string another name for tokenizer.json
---@return lt.TokenizerFolder
function folder.read(source, model_config, file)
  local contents = {}
  local found = { contents = contents, model_config = model_config }
  found.config = read_object(source, contents, "tokenizer_config.json", { keep_null = true })
  local config, map = without_nulls(found.config), read_object(source, contents, "special_tokens_map.json")
  found.model_max_length, found.templates = length_limit(source, config), chat_templates(source, config)
  identify(source, found, config.tokenizer_class or model_config.tokenizer_class, file or "tokenizer.json")
  local named = config.added_tokens_decoder and tables.merge(map, found.config) or tables.merge(found.config, map)
  local tokens, specials = special_tokens(source, named, found.family)
  local listed = listed_tokens(source, config, read_object(source, contents, "added_tokens.json"))
  found.tokens, found.extra_tokens = tokens, extra_tokens(source, named, specials)
  if found.definition then
    local added = check.argument(found.label, "added_tokens", found.definition.added_tokens or {}, check.list)
    found.definition.added_tokens = tables.extend(added, listed)
  else
    read_old_files(source, found, config)
    add_old_tokens(found.definition, listed, specials)
    old_files.pack(found.definition.model)
  end
  return found
end

return folder
