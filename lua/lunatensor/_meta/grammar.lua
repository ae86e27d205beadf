---@meta
--- The native matcher. src/bind/grammar.c describes the methods.

---@class lt.core
local core = {}

--- An expression: the set of texts that a part of a grammar matches, or that may follow a position in it.
--- 0 matches nothing, and 1 the empty text.
---@alias lt.Language integer

---@class lt.NativeVocabulary
---@field build fun(self, tokenizer: lt.NativeTokenizer, spelled: integer[]): boolean
---@field spelling fun(self, id: integer, opening: boolean?): string
---@field close fun(self)

---@class lt.Matcher
---@field literal fun(self, bytes: string): lt.Language
---@field characters fun(self, ranges: integer[]): lt.Language
---@field sequence fun(self, parts: (lt.Language|string)[]): lt.Language
---@field choice fun(self, parts: (lt.Language|string)[]): lt.Language
---@field repeated fun(self, item: lt.Language, least: number, most: number?): lt.Language
---@field both fun(self, a: lt.Language, b: lt.Language): lt.Language
---@field except fun(self, a: lt.Language, b: lt.Language): lt.Language
---@field multiple fun(self, divisor: integer): lt.Language
---@field rule fun(self): lt.Language
---@field define fun(self, rule: lt.Language, body: lt.Language)
---@field settle fun(self): boolean
---@field fault fun(self, expression: lt.Language): string?
---@field size fun(self): integer
---@field read fun(self, position: lt.Language, bytes: string): lt.Language?, boolean?
---@field tokens_needed fun(self, position: lt.Language, room: number?): integer?
---@field forced_bytes fun(self, position: lt.Language): string
---@field can_continue fun(self, position: lt.Language): boolean
---@field can_extend fun(self, position: lt.Language, prefix: string): boolean
---@field mask fun(self, position: lt.Language, opening: boolean, room: number?): string
---@field restrict fun(self, position: lt.Language, opening: boolean, room: number, scores: any, ends: integer[]): boolean
---@field close fun(self)

---@return lt.NativeVocabulary
function core.vocabulary() end

---@param vocabulary lt.NativeVocabulary
---@return lt.Matcher
function core.matcher(vocabulary) end

---@param prefix string of a general category, such as "L" or "Lu"
---@param first integer
---@param last integer
---@return integer[] ranges
function core.category_ranges(prefix, first, last) end
