---@meta
--- The tables of src/kernels/weights.h and gguf.h.

---@class lt.FormatInfo
---@field code integer C's number for it
---@field bits integer of a value
---@field block_bytes integer
---@field precision lt.Precision the one that it counts as
---@field dtype lt.Dtype the narrowest that holds its values exactly
---@field quantized boolean

---@class lt.GgufType
---@field name string
---@field block_values integer
---@field block_bytes integer
---@field bits? integer of a level, if it is quantized
---@field affine? boolean int4_affine can keep its levels
---@field dtype? lt.Dtype if it is not quantized

---@class lt.WeightTables
---@field panel_rows integer
---@field block_columns integer
---@field plain integer the code of a weight that isn't packed
---@field formats table<lt.Format, lt.FormatInfo>
---@field gguf_types table<integer, lt.GgufType> by the number that files have

---@class lt.core
---@field weights lt.WeightTables
