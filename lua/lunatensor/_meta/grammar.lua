---@meta
--- The native matcher. src/bind/grammar.c describes the methods.

---@class lt.core
local core = {}

--- A part of a grammar, or a position in one. 0 matches nothing, and 1 the empty text.
---@alias lt.Expression integer

---@class lt.NativeVocabulary
---@field build fun(self, tokenizer: lt.NativeTokenizer, spelled: integer[]): boolean
---@field spelling fun(self, id: integer, opening: boolean?): string
---@field close fun(self)

---@class lt.Matcher
---@field literal fun(self, bytes: string): lt.Expression
---@field characters fun(self, ranges: integer[]): lt.Expression
---@field sequence fun(self, parts: (lt.Expression|string)[]): lt.Expression
---@field choice fun(self, parts: (lt.Expression|string)[]): lt.Expression
---@field repeated fun(self, item: lt.Expression, least: number, most: number?): lt.Expression
---@field both fun(self, a: lt.Expression, b: lt.Expression): lt.Expression
---@field except fun(self, a: lt.Expression, b: lt.Expression): lt.Expression
---@field multiple fun(self, divisor: integer): lt.Expression
---@field rule fun(self): lt.Expression
---@field define fun(self, rule: lt.Expression, body: lt.Expression)
---@field settle fun(self): boolean
---@field fault fun(self, expression: lt.Expression): string?
---@field size fun(self): integer
---@field read fun(self, position: lt.Expression, bytes: string): lt.Expression?, boolean?
---@field tokens_needed fun(self, position: lt.Expression, room: number?): integer?
---@field forced_bytes fun(self, position: lt.Expression): string
---@field can_continue fun(self, position: lt.Expression): boolean
---@field can_extend fun(self, position: lt.Expression, prefix: string): boolean
---@field mask fun(self, position: lt.Expression, opening: boolean, room: number?): string
---@field restrict fun(self, position: lt.Expression, opening: boolean, room: number, scores: any, ends: integer[]): boolean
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
