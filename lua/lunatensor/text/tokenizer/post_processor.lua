--- Post-processors: how one text, or a pair, is wrapped in special tokens.

local check = require("lunatensor.util.check")
local component = require("lunatensor.text.tokenizer.component")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")

local field, OBJECT, ON = component.field, component.OBJECT, component.ON

--- A special token's id, or the place of the first or the second text.
---@class lt.Slot
---@field id? integer
---@field sequence? 1|2
---@field type_id integer

---@class lt.Wrapping
---@field single lt.Slot[]
---@field pair lt.Slot[]
---@field trim_offsets? boolean
---@field keep_first_space? boolean

local post_processors = {}

local function text(sequence, type_id)
  return { sequence = sequence, type_id = type_id or 0 }
end

local function token(id, type_id)
  return { id = id, type_id = type_id or 0 }
end

local function arrange(result, single, pair)
  if result.single then errors.raise("only one post_processor may add special tokens") end
  result.single, result.pair = single, pair
end

local function named_id(object, name)
  return check.argument(object.type, name .. "'s id", field(object, name, check.list)[2], check.count)
end

local function add_slots(slots, item, special_tokens)
  local entry = field(item, item.Sequence and "Sequence" or "SpecialToken", OBJECT)
  local type_id = field(entry, "type_id", check.default(check.count, 0))
  if item.Sequence then
    slots[#slots + 1] = text(field(entry, "id", check.one_of({ "A", "B" })) == "A" and 1 or 2, type_id)
    return
  end
  local special = field(special_tokens, field(entry, "id", check.string), OBJECT)
  for _, id in ipairs(field(special, "ids", check.list_of(check.count))) do
    slots[#slots + 1] = token(id, type_id)
  end
end

local function template(object, name)
  local slots = {}
  for _, item in ipairs(field(object, name, check.list_of(OBJECT))) do
    add_slots(slots, item, field(object, "special_tokens", check.default(OBJECT, {})))
  end
  for _, slot in ipairs(slots) do
    if name == "single" and slot.sequence == 2 then errors.raise("the template for a single text has a second text") end
  end
  return slots
end

local processors = {}

function processors.ByteLevel(object, result)
  result.trim_offsets, result.keep_first_space =
    field(object, "trim_offsets", ON), field(object, "add_prefix_space", ON)
end

function processors.BertProcessing(object, result)
  local cls, sep = named_id(object, "cls"), named_id(object, "sep")
  arrange(result, { token(cls), text(1), token(sep) }, { token(cls), text(1), token(sep), text(2, 1), token(sep, 1) })
end

function processors.RobertaProcessing(object, result)
  local cls, sep = token(named_id(object, "cls")), token(named_id(object, "sep"))
  arrange(result, { cls, text(1), sep }, { cls, text(1), sep, sep, text(2), sep })
  processors.ByteLevel(object, result)
end

function processors.TemplateProcessing(object, result)
  arrange(result, template(object, "single"), template(object, "pair"))
end

---@param post_processor any
---@return lt.Wrapping
function post_processors.read(post_processor)
  local result = {}
  component.visit("post_processor", post_processor, "processors", processors, result)
  if not result.single then arrange(result, { text(1) }, { text(1), text(2, 1) }) end
  return result
end

--- The slots of a row.
---@param of lt.Wrapping
---@param is_pair boolean
---@param add_special_tokens boolean
---@return lt.Slot[]
function post_processors.slots(of, is_pair, add_special_tokens)
  local all = is_pair and of.pair or of.single
  if add_special_tokens then return all end
  local texts = {}
  for _, slot in ipairs(all) do
    if slot.sequence then texts[#texts + 1] = slot end
  end
  return texts
end

--- Lays out one list for each text. A special token's place gets `filler`, or without one its id.
---@param slots lt.Slot[]
---@param lists any[][]
---@param filler? any
---@return any[]
function post_processors.fill(slots, lists, filler)
  if #slots == 1 and slots[1].sequence then return lists[slots[1].sequence] end
  local count = 0
  for _, slot in ipairs(slots) do
    count = count + (slot.id and 1 or #lists[slot.sequence])
  end
  local filled, done = core.repeated(0, count), 0
  for _, slot in ipairs(slots) do
    local list = lists[slot.sequence]
    if list then
      table.move(list, 1, #list, done + 1, filled)
    else
      filled[done + 1] = filler or slot.id
    end
    done = done + (list and #list or 1)
  end
  return filled
end

return post_processors
