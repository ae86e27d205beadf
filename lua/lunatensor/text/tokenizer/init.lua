--- Tokenizers: text to ids and back, exactly as the `tokenizers` library does it.

local build = require("lunatensor.text.tokenizer.build")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.text.tokenizer.families")
local files = require("lunatensor.util.files")
local folder = require("lunatensor.text.tokenizer.folder")
local json = require("lunatensor.util.json")
local new_stream = require("lunatensor.text.tokenizer.stream")
local new_tokens = require("lunatensor.text.tokenizer.new_tokens")
local post_processors = require("lunatensor.text.tokenizer.post_processor")
local sources = require("lunatensor.io.source")
local staging = require("lunatensor.util.staging")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

local tokenizers = {}

local OFF, ON = check.default(check.boolean, false), check.default(check.boolean, true)

--- Each role (bos, eos, unk, sep, pad, cls, mask) that has a token gives two fields, as `pad_token` does.
---@class lt.Tokenizer
---@field name string
---@field vocab_size integer one more than the highest id
---@field model_max_length? integer
---@field chat_template? string
---@field special_tokens string[]
---@field pad_token? string
---@field pad_token_id? integer
---@field eos_token? string
---@field eos_token_id? integer
---@field bos_token? string
---@field bos_token_id? integer
---@field cls_token_id? integer
---@field mask_token? string
---@field mask_token_id? integer
---@field compiled_templates? table<string, lt.Template> for the library only
---@field parts lt.TokenizerParts for the library only
---@field folder lt.TokenizerFolder for the library only
local Tokenizer = { __name = "tokenizer" }
Tokenizer.__index = Tokenizer

tokenizers.KIND = check.kind("a tokenizer", function(value)
  return getmetatable(value) == Tokenizer
end)

local function usual_token(self, role)
  for _, token in ipairs(families.USUAL_TOKENS[role]) do
    if self.parts.added[token] then return token end
  end
end

local function name_special_tokens(self)
  for _, role in ipairs(folder.ROLES) do
    local token = self.folder.tokens[role]
    if token == nil and not self.folder.family then token = usual_token(self, role) end
    local id = token and self:token_to_id(token)
    if id then
      self[role .. "_token"], self[role .. "_token_id"] = token, id
    end
  end
  for content, token in tables.sorted_pairs(self.parts.added) do
    if token.special then table.insert(self.special_tokens, content) end
  end
end

local function read(source, model_config, file)
  local found = folder.read(source, model_config, file)
  local parts = build(found.definition, found.label)
  found.definition = nil
  local self = setmetatable({ name = source.name, parts = parts, folder = found, special_tokens = {} }, Tokenizer)
  self.vocab_size, self.model_max_length, self.chat_template =
    parts.native:size(), found.model_max_length, found.templates.default
  name_special_tokens(self)
  return self
end

--- The source's tokenizer, or nil if it has none that can be read.
---@param source lt.Source
---@param model_config? table its config.json, if that is already read
---@return lt.Tokenizer?
function tokenizers.from_source(source, model_config)
  if not folder.has_tokenizer(source) then return nil end
  return read(source, model_config or source:json("config.json") or {})
end

--- As `lt.tokenizer`, and also gives the source.
---@param name any
---@param options lt.SourceOptions
---@return lt.Tokenizer, lt.Source
function tokenizers.open(name, options)
  local file
  if type(name) == "string" and files.is_file(name) then
    name, file = files.split(name)
    if file == "vocab.txt" or file == "vocab.json" or file == "merges.txt" then file = nil end
  end
  local source = sources.open(name, options)
  if not file and not folder.has_tokenizer(source) then
    local model = source:has("spiece.model") or source:has("tokenizer.model") or source:has("sentencepiece.bpe.model")
    if model then
      errors.raise("%s has only a SentencePiece model: save it with transformers to get a tokenizer.json", source.name)
    end
    source:need("tokenizer.json")
  end
  return read(source, source:json("config.json") or {}, file), source
end

--- Loads a tokenizer.
---@param name string|table<string, string> a Hub name, a folder, a tokenizer.json, or the files' contents by name
---@param options? lt.SourceOptions
---@return lt.Tokenizer
function tokenizers.load(name, options)
  check.argument("tokenizer", "the name", name, check.either(check.path, check.table))
  return (tokenizers.open(name, check.options("tokenizer", options, sources.OPTIONS)))
end

---@class lt.EncodeOptions
---@field pair? string a second text
---@field add_special_tokens? boolean true by default
---@field split_special_tokens? boolean read special tokens in the text as plain text

local ENCODE_OPTIONS = { pair = check.string, add_special_tokens = ON, split_special_tokens = OFF }

--- The text's ids, never padded or cut.
---@param text string
---@param options? lt.EncodeOptions
---@return integer[]
function Tokenizer:encode(text, options)
  check.self("encode", self, Tokenizer)
  check.argument("encode", "the text", text, check.string)
  local native = self.parts.native
  if options == nil then return post_processors.fill(self.parts.wrapping.single, { native:encode(text) }) end
  options = check.options("encode", options, ENCODE_OPTIONS)
  local lists = tables.map({ text, options.pair }, function(part)
    return native:encode(part, false, options.split_special_tokens)
  end)
  return post_processors.fill(
    post_processors.slots(self.parts.wrapping, #lists == 2, options.add_special_tokens),
    lists
  )
end

local function decode(self, caller, ids, skip_special_tokens)
  local text, position = self.parts.native:decode(ids, skip_special_tokens)
  if not text then check.argument(caller, "item " .. position .. " of the ids", ids[position], check.count) end
  return text or ""
end

local IDS = check.kind("a list of ids", function(ids)
  return type(ids) == "table" and (rawget(ids, 1) ~= nil or next(ids) == nil)
end)

--- The text of a list of ids. An id outside the vocabulary gives nothing.
---@param ids integer[]
---@param options? { skip_special_tokens?: boolean }
---@return string
function Tokenizer:decode(ids, options)
  check.self("decode", self, Tokenizer)
  options = check.options("decode", options, { skip_special_tokens = OFF })
  return decode(self, "decode", check.argument("decode", "the ids", ids, IDS), options.skip_special_tokens)
end

--- A decoder for ids that arrive one by one. `after` is the ids that they follow, such as a prompt's.
---@param options? { skip_special_tokens?: boolean, after?: integer[] }
---@return lt.StreamDecoder
function Tokenizer:decoder(options)
  check.self("decoder", self, Tokenizer)
  options = check.options("decoder", options, { skip_special_tokens = OFF, after = check.list_of(check.count) })
  return new_stream(function(ids)
    return decode(self, "decoder", ids, options.skip_special_tokens)
  end, options.after or {})
end

--- The id of a token, spelt as in the vocabulary; nil if there is none.
---@param token string
---@return integer?
function Tokenizer:token_to_id(token)
  check.self("token_to_id", self, Tokenizer)
  local added = self.parts.added[check.argument("token_to_id", "the token", token, check.string)]
  return added and added.id or self.parts.native:find(token)
end

--- The token of an id, spelt as in the vocabulary; nil if there is none.
---@param id integer
---@return string?
function Tokenizer:id_to_token(id)
  check.self("id_to_token", self, Tokenizer)
  return self.parts.native:token(check.argument("id_to_token", "the id", id, check.count))
end

---@class lt.AddTokensOptions
---@field special_tokens? boolean they are never normalized, and decoding can skip them

local NEW_TOKENS = check.list_of(check.kind("a text that is not empty", function(token)
  return type(token) == "string" and token ~= "" and compat.utf8.len(token)
end))

--- Makes each of the texts one token, and tells by how many the vocabulary has grown. A model then needs
--- `resize_token_embeddings`.
---@param tokens string[]
---@param options? lt.AddTokensOptions
---@return integer
function Tokenizer:add_tokens(tokens, options)
  check.self("add_tokens", self, Tokenizer)
  tokens = check.argument("add_tokens", "the tokens", tokens, NEW_TOKENS)
  local contents =
    new_tokens(self, tokens, check.options("add_tokens", options, { special_tokens = OFF }).special_tokens)
  local before, grown = self.vocab_size, contents and read(sources.open(contents), self.folder.model_config) or self
  self.parts, self.folder, self.special_tokens = grown.parts, grown.folder, grown.special_tokens
  self.vocab_size = grown.vocab_size
  return self.vocab_size - before
end

---@class lt.ChatTemplateOptions
---@field add_generation_prompt? boolean end with the start of the assistant's turn
---@field tokenize? boolean true by default; false gives the text
---@field continue_final_message? boolean end inside the last message, for the model to go on with it
---@field split_special_tokens? boolean read special and control tokens inside the messages as plain text
---@field tools? table[]|string a list, or its JSON
---@field variables? table<string, any> more for the template, such as `enable_thinking`

local CHAT_OPTIONS = {
  add_generation_prompt = OFF,
  continue_final_message = OFF,
  tokenize = ON,
  split_special_tokens = OFF,
  tools = check.either(check.list, check.string),
  variables = check.table,
}

--- The ids of a conversation. The template writes the special tokens, and no others are added.
---@param messages { role: string, content: string }[]
---@param options? lt.ChatTemplateOptions
---@return integer[]|string
function Tokenizer:apply_chat_template(messages, options)
  check.self("apply_chat_template", self, Tokenizer)
  messages = check.argument("apply_chat_template", "the messages", messages, conversation.MESSAGES)
  options = check.options("apply_chat_template", options, CHAT_OPTIONS)
  local text = conversation.render(self, messages, options)
  if not options.tokenize then return text end
  if not options.split_special_tokens then return (self.parts.native:encode(text)) end
  local plain, rendered = conversation.typed_special_tokens(self, messages, options, text)
  return (self.parts.native:encode(rendered or text, false, false, plain))
end

local function saved_config(self)
  local config, family = tables.merge(self.folder.config), self.folder.family
  config.tokenizer_class = config.tokenizer_class or family and family.class or "PreTrainedTokenizerFast"
  config.model_max_length, config.max_len, config.chat_template = self.model_max_length, nil, nil
  for _, role in ipairs(folder.ROLES) do
    local name = role .. "_token"
    if config[name] == nil then config[name] = self[name] end
  end
  return config
end

--- What `save` writes, by file name: the files that it came from, with what only config.json told written in.
---@return table<string, string>
function Tokenizer:files()
  check.self("files", self, Tokenizer)
  local contents, config, templates = tables.merge(self.folder.contents), saved_config(self), conversation.sources(self)
  local names = tables.sorted_keys(templates)
  if #names == 1 and templates.default then
    contents["chat_template.jinja"] = templates.default
  elseif #names > 0 then
    config.chat_template = tables.map(names, function(name)
      return { name = name, template = templates[name] }
    end)
  end
  contents["tokenizer_config.json"] = json.document(config)
  return contents
end

local VOCABULARIES = { "vocab.txt", "vocab.json", "merges.txt" }
local FILE_NAMES = { "tokenizer.json", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja" }
tables.extend(tables.extend(FILE_NAMES, { "tensorizer.json", folder.TEMPLATES }), VOCABULARIES)

--- Whether a file of that name is a part of a tokenizer.
---@param name string
---@return boolean
function tokenizers.owns_file(name)
  return tables.find(FILE_NAMES, name:match("^[^/]*")) ~= nil
end

--- Whether a file that a save finds in its folder is an older tokenizer's, and could change how text is read. A
--- vocab.txt is never read beside a tokenizer that doesn't need it, and may well be the user's own. So may a whole
--- tokenizer beside a model that has none, unless it was saved with an older model.
---@param name string
---@param path string the folder
---@param contents table<string, any> the files being saved
---@return boolean
function tokenizers.is_stale(name, path, contents)
  local function has(file)
    return files.is_file(files.join(path, file))
  end
  local is_vocabulary = tables.find(VOCABULARIES, name)
  if contents["tokenizer_config.json"] then return tokenizers.owns_file(name) and not is_vocabulary end
  if not (has("config.json") and has("tensorizer.json")) then return false end
  if is_vocabulary then return not has("tokenizer.json") end
  return name == "tokenizer_config.json" or tokenizers.owns_file(name)
end

--- Writes all of the files or none, and removes those of any other tokenizer.
---@param path string
---@param contents table<string, string>
function tokenizers.write_files(path, contents)
  staging.write(check.argument("save", "the folder", path, check.path), function(write)
    for name, bytes in tables.sorted_pairs(contents) do
      write(name, bytes)
    end
  end, function(name)
    return tokenizers.is_stale(name, path, contents)
  end)
end

--- Saves it in a folder that transformers opens too.
---@param path string
function Tokenizer:save(path)
  check.self("save", self, Tokenizer)
  tokenizers.write_files(path, self:files())
end

--- Lets go of its memory now.
function Tokenizer:close()
  check.self("close", self, Tokenizer)
  self.parts.native:close()
end

Tokenizer.__close = Tokenizer.close

function Tokenizer:__tostring()
  return ("tokenizer %s (%s, %d tokens)"):format(self.name, self.parts.model, self.vocab_size)
end

stray_options.guard_all(Tokenizer)

return tokenizers
