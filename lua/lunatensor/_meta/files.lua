---@meta
--- The functions of src/bind/files.c. They raise on failure.

---@class lt.core
local core = {}

---@class lt.File
local File = {}

--- Up to `count` bytes: fewer only at the end, and then "".
---@param count integer
---@return string
function File:read(count) end

---@param bytes string
function File:write(bytes) end

function File:sync() end

--- Renames a draft, and closes it.
---@param target string
function File:keep(target) end

---@return boolean
function File:try_lock() end

function File:close() end

---@param path string
---@param mode "read"|"append"
---@return lt.File
function core.open_file(path, mode) end

--- A new file that is removed when it is closed or collected, unless it was kept.
---@param path string
---@param target string
---@return lt.File
function core.open_draft(path, target) end

---@param path string
---@param follow_links boolean
---@return "file"|"folder"|"link"|nil kind
---@return integer size
---@return number modified seconds since 1970
function core.file_status(path, follow_links) end

---@param path string
---@return string[]
function core.list_folder(path) end

---@param path string
---@param private? boolean
---@return boolean made
function core.make_folder(path, private) end

---@param path string
function core.remove_path(path) end

---@param from string
---@param to string
function core.rename_path(from, to) end

---@param target string
---@param path string
function core.make_link(target, path) end

---@param path string
---@return string
function core.real_path(path) end

---@return string
function core.unique_word() end

---@param name string
---@return string?
function core.environment(name) end

---@param seconds number at most 1
function core.sleep(seconds) end

---@return integer?
function core.terminal_width() end

---@param text string
function core.write_stderr(text) end

---@param path string
function core.sync_folder(path) end

---@param model string
---@param path string
---@return boolean
function core.copy_permissions(model, path) end

---@type "linux"|"macos"|"windows"|"posix"
core.system = "linux"
