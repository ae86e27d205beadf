---@meta

---@class lt.core
---@field elementwise_functions table<string, integer> each function's number in an elementwise program
