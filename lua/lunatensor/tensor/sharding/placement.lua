--- Where a sharded tensor's elements are. A replicated tensor is a plain one, and has no placement.

local tables = require("lunatensor.util.tables")

--- Ranks that share a model. They count from 0.
---@class lt.Group
---@field size integer
---@field ranks integer[] those of this process, in order: all of them on threads
---@field transport? { first: integer, stride: integer } set if rank r is the process first + r * stride of an MPI job

--- Positions along an axis, counted from 0. Ranges in a list are in order, not empty, and don't touch.
---@alias lt.Range { offset: integer, count: integer }

--- Partial: every piece has the whole shape, and the tensor is their sum. Otherwise a rank's piece is its ranges of
--- `axis`, laid end to end.
---@class lt.Placement
---@field group lt.Group
---@field partial? true
---@field axis? integer
---@field ranges? lt.Range[][] for rank r, at r + 1

local placement = {}

local thread_groups, process_groups = {}, {}

--- The group of that many ranks in this process.
---@param size integer
---@return lt.Group
function placement.threads(size)
  if not thread_groups[size] then
    thread_groups[size] = { size = size, ranks = {} }
    for rank = 0, size - 1 do
      thread_groups[size].ranks[rank + 1] = rank
    end
  end
  return thread_groups[size]
end

--- The group of `size` evenly spaced processes, of which this one is the rank `own`.
---@param first integer
---@param stride integer
---@param size integer
---@param own integer
---@return lt.Group
function placement.processes(first, stride, size, own)
  if size == 1 then return placement.threads(1) end
  local key = table.concat({ first, stride, size }, " ")
  process_groups[key] = process_groups[key]
    or { size = size, ranks = { own }, transport = { first = first, stride = stride } }
  return process_groups[key]
end

--- Whether any tensor can be sharded over processes.
---@return boolean
function placement.has_processes()
  return next(process_groups) ~= nil
end

---@param group lt.Group
---@return lt.Placement
function placement.partial(group)
  return { group = group, partial = true }
end

--- Appends a range that starts at or after the end of the last one.
---@param ranges lt.Range[]
---@param offset integer
---@param count integer
function placement.append(ranges, offset, count)
  local last = ranges[#ranges]
  if last and last.offset + last.count == offset then
    last.count = last.count + count
  elseif count > 0 then
    ranges[#ranges + 1] = { offset = offset, count = count }
  end
end

--- Splits an axis into one contiguous range for each rank, in whole units such as heads. Left-over units go to the
--- first ranks, and the axis's last unit may be short.
---@param group lt.Group
---@param axis integer
---@param size integer
---@param unit? integer
---@return lt.Placement
function placement.even(group, axis, size, unit)
  unit = unit or 1
  local units, ranges, offset = math.ceil(size / unit), {}, 0
  for rank = 0, group.size - 1 do
    local share = math.floor(units / group.size) + (rank < units % group.size and 1 or 0)
    local count = math.min(share * unit, size - offset)
    ranges[rank + 1] = {}
    placement.append(ranges[rank + 1], offset, count)
    offset = offset + count
  end
  return { group = group, axis = axis, ranges = ranges }
end

--- The positions that a list of ranges holds.
---@param ranges lt.Range[]
---@return integer
function placement.count(ranges)
  local count = 0
  for _, range in ipairs(ranges) do
    count = count + range.count
  end
  return count
end

--- All ranks' ranges in the order of the axis, each with its `rank`.
---@param where lt.Placement
---@return { rank: integer, offset: integer, count: integer }[]
function placement.owners(where)
  local owners = {}
  for i, ranges in ipairs(where.ranges) do
    for _, range in ipairs(ranges) do
      owners[#owners + 1] = { rank = i - 1, offset = range.offset, count = range.count }
    end
  end
  table.sort(owners, function(a, b)
    return a.offset < b.offset
  end)
  return owners
end

--- The same ranks on another axis, each with the ranges that `transform` makes of its own; nil if that gives nil.
---@param from lt.Placement
---@param axis integer
---@param transform? fun(ranges: lt.Range[]): lt.Range[]?
---@return lt.Placement?
function placement.moved(from, axis, transform)
  local moved = {}
  for i, ranges in ipairs(from.ranges) do
    moved[i] = not transform and ranges or transform and transform(ranges)
    if not moved[i] then return nil end
  end
  return { group = from.group, axis = axis, ranges = moved }
end

--- Rescales ranges from an axis of size `from` to one of size `to`; nil if a border would not be a whole position.
---@param ranges lt.Range[]
---@param from integer
---@param to integer
---@return lt.Range[]?
function placement.scaled(ranges, from, to)
  local scaled = {}
  for _, range in ipairs(ranges) do
    if range.offset * to % from ~= 0 or range.count * to % from ~= 0 then return nil end
    placement.append(scaled, math.floor(range.offset * to / from), math.floor(range.count * to / from))
  end
  return scaled
end

--- The parts of the ranges inside a window, counted from its start; and how many positions come before it.
---@param ranges lt.Range[]
---@param offset integer
---@param count integer
---@return lt.Range[], integer
function placement.window(ranges, offset, count)
  local inside, before = {}, 0
  for _, range in ipairs(ranges) do
    local first, past = math.max(range.offset, offset), math.min(range.offset + range.count, offset + count)
    if past > first then placement.append(inside, first - offset, past - first) end
    before = before + math.max(0, math.min(range.count, offset - range.offset))
  end
  return inside, before
end

--- Repeats the ranges of one period several times along the axis.
---@param ranges lt.Range[]
---@param period integer
---@param times integer
---@return lt.Range[]
function placement.repeated(ranges, period, times)
  local repeated = {}
  for turn = 0, times - 1 do
    for _, range in ipairs(ranges) do
      placement.append(repeated, turn * period + range.offset, range.count)
    end
  end
  return repeated
end

--- "0-383 768-1151": inclusive, from 0.
---@param ranges lt.Range[]
---@return string
function placement.ranges_text(ranges)
  local function text(range)
    return range.offset .. "-" .. range.offset + range.count - 1
  end
  return #ranges > 0 and table.concat(tables.map(ranges, text), " ") or "none"
end

--- "axis 1: 0-3 | 4-7". Within one group it identifies the placement, so placements are compared by it.
---@param where lt.Placement
---@return string
function placement.text(where)
  if where.partial then return "partial" end
  return "axis " .. where.axis .. ": " .. table.concat(tables.map(where.ranges, placement.ranges_text), " | ")
end

---@param a lt.Placement?
---@param b lt.Placement?
---@return boolean
function placement.same(a, b)
  if a == b or not (a and b) then return a == b end
  if a.group ~= b.group or a.axis ~= b.axis then return false end
  return a.ranges == b.ranges or placement.text(a) == placement.text(b)
end

return placement
