---@meta
--- The functions of lunatensor.core that concern the runtime. Other files here add to the class.

---@class lt.core
local core = {}

--- A list of that many times the value.
---@generic T
---@param value T
---@param count integer
---@return T[]
function core.repeated(value, count) end

---@param path string
function core.mark_library(path) end

---@param f function
---@return boolean
function core.is_library_function(f) end

---@return string?
function core.where() end

---@return boolean
function core.can_yield() end

---@param number number
---@param size integer 4 or 8
---@return string
function core.pack_float(number, size) end

---@param bytes string
---@return number
function core.unpack_float(bytes) end

---@return number seconds
function core.clock() end

---@param count? integer
---@return integer
function core.threads(count) end

---@return string isa, string blis_kernel
function core.processor() end

---@return integer used, integer peak, integer spare_arena, integer? limit
function core.memory() end

---@param bytes? integer
function core.set_memory_limit(bytes) end

function core.reclaim() end

function core.trim() end

---@param make fun(): table
---@return table
function core.expendable(make) end

function core.merge_freed() end

---@param time number
---@param paced? boolean
---@return boolean due
function core.collect_ahead(time, paced) end

function core.note_collection() end

---@return number seconds
function core.thread_clock() end

---@param bytes number
function core.expect_growth(bytes) end

function core.reset_peak() end

---@param allocations integer
---@return integer left
function core.plan_failure(allocations) end
