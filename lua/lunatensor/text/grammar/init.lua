--- Grammars over a tokenizer's tokens: compiling and keeping them, and following one through a reply.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local grammars = {}

-- A matcher learns as it is used, so the last few are kept: but not one that has grown past some megabytes.
local KEPT_GRAMMARS, KEPT_SIZE = 16, 100000

-- Healing looks back over so many of the forced tokens.
local HEALED_TOKENS = 4

---@class lt.Grammar
---@field key string
---@field matcher lt.Matcher
---@field vocabulary lt.NativeVocabulary
---@field start lt.Language
---@field parts table what else its source built

---@class lt.GrammarStore
---@field vocabularies table<string, { native: lt.NativeVocabulary, ready: boolean }>
---@field recent lt.Grammar[] the last used first

-- A tokenizer gets new parts when tokens are added.
---@type table<lt.TokenizerParts, lt.GrammarStore>
local stores = setmetatable({}, { __mode = "k" })

-- Several jobs may take turns at building one vocabulary.
local function vocabulary_of(tokenizer, store, spelled)
  local key = table.concat(spelled, " ")
  local entry = store.vocabularies[key] or { native = core.vocabulary() }
  while not entry.ready do
    store.vocabularies[key] = nil -- A step that runs out of memory leaves it half done.
    entry.ready = entry.native:build(tokenizer, spelled)
    store.vocabularies[key] = entry
    jobs.pause()
    entry = store.vocabularies[key] or { native = core.vocabulary() }
  end
  return entry.native
end

local function take_recent(store, key)
  local found
  for position = #store.recent, 1, -1 do
    local grammar = store.recent[position]
    local is_small = grammar.matcher:size() <= KEPT_SIZE
    if grammar.key == key or not is_small then table.remove(store.recent, position) end
    if grammar.key == key and is_small then found = grammar end
  end
  return found
end

---@class lt.GrammarSource
---@field key string the same for equal grammars
---@field label string what messages start with
---@field build fun(matcher: lt.Matcher): lt.Language, table?
---@field spelled? integer[] special tokens that count as their text; the others are never allowed

---@param tokenizer lt.Tokenizer
---@param source lt.GrammarSource
---@return lt.Grammar
function grammars.compile(tokenizer, source)
  local store = stores[tokenizer.parts] or { vocabularies = {}, recent = {} }
  stores[tokenizer.parts] = store
  local grammar = take_recent(store, source.key)
  if not grammar then
    local vocabulary = vocabulary_of(tokenizer.parts.native, store, source.spelled or {})
    local matcher = core.matcher(vocabulary)
    grammar = { key = source.key, vocabulary = vocabulary, matcher = matcher }
    grammar.start, grammar.parts = source.build(matcher)
    while not matcher:settle() do
      jobs.pause()
    end
    if not matcher:read(grammar.start, "") then
      errors.raise("%s allows no text, or none that this model's tokens can spell", source.label)
    end
  end
  table.insert(store.recent, 1, grammar)
  store.recent[KEPT_GRAMMARS + 1] = nil
  return grammar
end

local COMPILERS = {
  regex = "lunatensor.text.grammar.regex",
  grammar = "lunatensor.text.grammar.gbnf",
  schema = "lunatensor.text.grammar.schema",
}

--- The source for one of the options `regex`, `grammar` and `schema`.
---@param caller string
---@param option "regex"|"grammar"|"schema"
---@param given any
---@return lt.GrammarSource
function grammars.source(caller, option, given)
  local compiler, label = require(COMPILERS[option]), ("%s: the %s"):format(caller, option)
  local text = option == "schema" and compiler.text(given, label) or given
  local function build(matcher)
    return compiler.compile(matcher, text, label)
  end
  return { key = option .. ":" .. text, label = label, build = build }
end

--- A reply's place in a grammar.
---@class lt.GrammarCursor
---@field may_end boolean the text so far is a whole match
---@field private tokenizer lt.Tokenizer
---@field private grammar lt.Grammar
---@field private position lt.Language
---@field private opening boolean the next token is the first of a text
---@field private last string the last token's bytes
local Cursor = {}
Cursor.__index = Cursor

---@param tokenizer lt.Tokenizer
---@param grammar lt.Grammar
---@param opening boolean whether the reply is a text of its own, and doesn't continue one
---@return lt.GrammarCursor
function grammars.cursor(tokenizer, grammar, opening)
  local self = { tokenizer = tokenizer, grammar = grammar, opening = opening, last = "" }
  self.position, self.may_end = grammar.matcher:read(grammar.start, "")
  return setmetatable(self, Cursor)
end

---@return lt.GrammarCursor
function Cursor:fork()
  return setmetatable(tables.merge(self), Cursor)
end

--- Moves past a token, if the grammar allows it, and tells whether it does.
---@param id integer
---@return boolean
function Cursor:accept(id)
  local vocabulary = self.grammar.vocabulary
  local bytes = vocabulary:spelling(id, self.opening)
  if bytes == "" and vocabulary:spelling(id) == "" then return false end
  local position, may_end = self.grammar.matcher:read(self.position, bytes)
  if not position then return false end
  self.position, self.may_end, self.opening, self.last = position, may_end or false, false, bytes
  return true
end

--- Whether nothing more may follow.
---@return boolean
function Cursor:done()
  return self.may_end and not self.grammar.matcher:can_continue(self.position)
end

--- The tokens of the shortest text that completes the match, or nil if they cannot spell it.
---@return integer?
function Cursor:tokens_needed()
  return self.grammar.matcher:tokens_needed(self.position)
end

--- A bit for each token that may come next, from the lowest id.
---@param remaining? integer the most tokens that the reply may yet have, with this one
---@return string
function Cursor:mask(remaining)
  return self.grammar.matcher:mask(self.position, self.opening, remaining and remaining - 1)
end

--- Gives each token that may not come next the score of minus infinity, and tells whether any is left.
---@param scores any a dense native tensor of float32
---@param remaining integer
---@param end_ids integer[]
---@return boolean
function Cursor:restrict(scores, remaining, end_ids)
  return self.grammar.matcher:restrict(self.position, self.opening, remaining - 1, scores, end_ids)
end

--- The last tokens of `context .. text` if they spell just `text`. With the context, a tokenizer that starts each text
--- with a space doesn't put one before this one.
---@private
function Cursor:tokens_after(context, text)
  if not compat.utf8.len(context .. text) then return nil end
  local ids, spelled = self.tokenizer.parts.native:encode(context .. text), ""
  for first = #ids, 1, -1 do
    spelled = self.grammar.vocabulary:spelling(ids[first], self.opening and first == 1) .. spelled
    if #spelled >= #text then return spelled == text and tables.slice(ids, first) or nil end
  end
end

--- Drops the last tokens if a longer one could start where they do. A model that is handed `order` when it would have
--- written `orderId` as one token is pushed away from all that it was trained on.
---@private
function Cursor:heal(ids, text)
  local matcher, tail, kept = self.grammar.matcher, "", #ids
  local after = matcher:read(self.position, text) --[[@as lt.Language]]
  for last = #ids, math.max(#ids - HEALED_TOKENS + 1, 1), -1 do
    tail = self.grammar.vocabulary:spelling(ids[last]) .. tail
    if matcher:can_extend(after, tail) then kept = last - 1 end
  end
  return tables.slice(ids, 1, kept)
end

--- The tokens of the text that must come next, as the tokenizer would cut it. Nil if there is none, or no room for it.
---@param remaining integer
---@return integer[]?
function Cursor:forced(remaining)
  local text = self.grammar.matcher:forced_bytes(self.position)
  text = text:sub(1, (select(2, compat.utf8.len(text)) or #text + 1) - 1)
  local ids = text ~= "" and (self:tokens_after(self.last, text) or self:tokens_after("", text))
  if not ids then return nil end
  local ahead, healed = self:fork(), self:heal(ids, text)
  for _, id in ipairs(healed) do
    if not ahead:accept(id) then return nil end
  end
  return healed[1] and #healed + (ahead:tokens_needed() or math.huge) <= remaining and healed or nil
end

return grammars
