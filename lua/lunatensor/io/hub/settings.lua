--- The environment variables that huggingface_hub reads, read in the same order.

local environment = require("lunatensor.util.environment")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")

---@class lt.HubSettings
---@field cache string
---@field endpoint string
---@field offline boolean
---@field token fun(): string? read only when a request needs it
---@field ca_file? string
---@field ca_folder? string
---@field head_timeout number seconds of silence after which a request has failed
---@field download_timeout number
---@field bars boolean

local settings = {}

local function variable(name, ...)
  return environment.get(name) or (... and variable(...))
end

local function is_on(...)
  local value = variable(...) or ""
  return value == "1"
    or (value:find("^[Oo][Nn]$") or value:find("^[Yy][Ee][Ss]$") or value:find("^[Tt][Rr][Uu][Ee]$")) ~= nil
end

local function expand(path)
  local home = (path == "~" or path:find("^~/")) and (variable("HOME") or ".")
  path = home and home .. path:sub(2) or path
  return (path:gsub("%${([A-Za-z0-9_]+)}", environment.get):gsub("%$([A-Za-z0-9_]+)", environment.get))
end

local function seconds(name)
  local value = tonumber(variable(name) or 10)
  if value and value > 0 then return value end
  errors.raise("%s must be a positive number of seconds, not %s", name, errors.describe(variable(name)))
end

local function read_token(home)
  if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") then return nil end
  local path = expand(variable("HF_TOKEN_PATH") or files.join(home, "token"))
  local text = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") or (files.is_file(path) and files.read(path)) or ""
  local token = text:match("^[ \t\r\n]*([!-~]*)[ \t\r\n]*$")
  if not token then errors.raise("the Hub token, from HF_TOKEN or %s, must be one word of ASCII", path) end
  return token ~= "" and token or nil
end

---@return lt.HubSettings
function settings.read()
  local home = expand(variable("HF_HOME") or files.join(variable("XDG_CACHE_HOME") or "~/.cache", "huggingface"))
  local bundle = variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
  local bundle_is_folder = bundle and files.is_folder(bundle)
  return {
    cache = expand(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or files.join(home, "hub")),
    endpoint = (variable("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", ""),
    offline = is_on("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
    token = function()
      return read_token(home)
    end,
    ca_file = not bundle_is_folder and bundle or nil,
    ca_folder = bundle_is_folder and bundle or variable("SSL_CERT_DIR"),
    head_timeout = seconds("HF_HUB_ETAG_TIMEOUT"),
    download_timeout = seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
    bars = not is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
  }
end

return settings
