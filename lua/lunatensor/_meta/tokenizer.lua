---@meta
--- The native tokenizer. src/bind/tokenizer.c describes the methods.

---@class lt.core
local core = {}

---@class lt.NativeTokenizer
---@field configure fun(self, settings: table)
---@field load fun(self, what: "ids"|"scores"|"merges", packed: string, done: integer): integer?
---@field add_step fun(self, step: lt.TextStep, decoding: boolean)
---@field add_token fun(self, token: table)
---@field encode fun(self, text: string, places: boolean?, split: boolean?, plain: string?): integer[], ...
---@field decode fun(self, ids: integer[], skip_special_tokens: boolean?): string?, integer?
---@field find fun(self, token: string): integer?
---@field token fun(self, id: integer): string?
---@field size fun(self): integer
---@field close fun(self)

---@return lt.NativeTokenizer
function core.tokenizer() end

---@param regex string in PCRE2's syntax
---@param text string
---@return boolean
function core.regex_matches(regex, text) end
