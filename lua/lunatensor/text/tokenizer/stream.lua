--- Decoding ids as they arrive. A token's text can depend on the one before (a space) and on the one after
--- (half a character), so the ids last shown are decoded again with the new ones, and the difference is given.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

local REPLACEMENT = compat.utf8.char(0xfffd)

---@class lt.StreamDecoder
---@field package decode fun(ids: integer[]): string
---@field package ids integer[] those last shown, then those held back
---@field package shown integer how many were shown
---@field package shown_text string
local Decoder = { __name = "streaming decoder" }
Decoder.__index = Decoder

local function show(self, text)
  local fresh = tables.slice(self.ids, self.shown + 1)
  local alone = self.decode(fresh)
  local continues = text:sub(1, #self.shown_text) == self.shown_text
  local piece = continues and text:sub(#self.shown_text + 1) or alone
  self.ids, self.shown, self.shown_text = fresh, #fresh, alone
  return piece
end

--- Takes the next id, and gives the whole characters that it completes, which may be none.
---@param id integer
---@return string
function Decoder:push(id)
  check.self("push", self, Decoder)
  self.ids[#self.ids + 1] = check.argument("push", "the id", id, check.count)
  local text = self.decode(self.ids)
  if text == self.shown_text or text:sub(-#REPLACEMENT) == REPLACEMENT then return "" end
  return show(self, text)
end

--- Gives what was held back, with U+FFFD for an unfinished character.
---@return string
function Decoder:finish()
  check.self("finish", self, Decoder)
  local text = self.decode(self.ids)
  return text == self.shown_text and "" or show(self, text)
end

function Decoder:__tostring()
  return ("streaming decoder (%d ids held back)"):format(#self.ids - self.shown)
end

stray_options.guard_all(Decoder)

---@param decode fun(ids: integer[]): string
---@param after integer[] ids whose text is already shown
---@return lt.StreamDecoder
return function(decode, after)
  return setmetatable({ decode = decode, ids = after, shown = #after, shown_text = decode(after) }, Decoder)
end
