---@meta
--- The optional module lunatensor.http.

---@class lt.http
local http = {}

---@class lt.HttpClient
local Client = {}

--- Ends any request that is under way.
---@param method "GET"|"HEAD"
---@param url string
---@param headers string[] whole lines
---@param ca_file? string
---@param ca_folder? string
function Client:start(method, url, headers, ca_file, ca_folder) end

---@param seconds number the longest that it may wait
---@return string bytes
---@return boolean finished
function Client:poll(seconds) end

---@return integer status
---@return string head
---@return string? location
function Client:response() end

---@return string? message
---@return boolean transient
function Client:failure() end

function Client:close() end

---@class lt.Digest
local Digest = {}

---@param bytes string
function Digest:update(bytes) end

---@return string hexadecimal
function Digest:finish() end

---@return lt.HttpClient
function http.client() end

---@param url string
---@return string?
function http.origin(url) end

---@param name "sha1"|"sha256"
---@return lt.Digest
function http.digest(name) end
