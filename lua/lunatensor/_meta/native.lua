---@meta
--- Native tensors, runs and programs. Offsets count from 0.

---@class lt.core
local core = {}

---@class lt.Native
---@field view fun(self, dtype: string, shape: integer[], strides: integer[]?, byte_offset: integer): lt.Native
---@field span fun(self): integer, integer
---@field read fun(self, offset: integer, count: integer): any[]
---@field write fun(self, offset: integer, list: any[]): integer?
---@field read_bytes fun(self, offset: integer, count: integer): string
---@field write_bytes fun(self, offset: integer, text: string, text_offset: integer, count: integer)
---@field release_pages fun(self)
---@field is_mapped fun(self): boolean
---@field close fun(self)

---@class lt.Run
---@field advance fun(self, deadline: number, background: boolean): boolean?, string?, integer?
---@field cost fun(self, step: integer): number, number, number
---@field close fun(self)

---@param dtype string
---@param shape integer[]
---@return lt.Native
function core.new_tensor(dtype, shape) end

---@param size integer
---@param items lt.Native[]
---@return lt.Native
function core.new_list(size, items) end

---@param path string
---@return lt.Native, integer
function core.map_file(path) end

---@param name string
---@param inputs (lt.Native|false)[]
---@param outputs lt.Native[]
---@param integers integer[]
---@param reals number[]
---@return lt.Run
function core.start_op(name, inputs, outputs, integers, reals) end

---@class lt.NativeProgram
---@field start fun(self, sizes: integer[], natives: lt.Native[], more_natives: lt.Native[]): lt.Run
---@field measure fun(self, sizes: integer[]): integer, integer
---@field close fun(self)

---@param lists table<string, any[]>
---@param size_arguments integer
---@param externals integer
---@return lt.NativeProgram
function core.new_program(lists, size_arguments, externals) end
