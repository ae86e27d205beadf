--- Environment variables, and the settings that a host gives in their place.

local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")

local environment = {}

local ON_WINDOWS = { HOME = "USERPROFILE", TMPDIR = "TEMP" }

local overrides = {}

--- A variable's value, unless it is unset or empty.
---@param name string
---@return string?
function environment.get(name)
  local value = overrides[name] or core.environment(core.system == "windows" and ON_WINDOWS[name] or name)
  return value ~= "" and value or nil
end

-- Each setting's kind, and the variable that it stands for.
local SETTINGS = {
  cache_dir = { check.path, "HF_HUB_CACHE" },
  offline = { check.boolean, "HF_HUB_OFFLINE" },
  endpoint = { check.path, "HF_ENDPOINT" },
  token = { check.path, "HF_TOKEN" },
  ca_bundle = { check.path, "REQUESTS_CA_BUNDLE" },
  disable_progress_bars = { check.boolean, "HF_HUB_DISABLE_PROGRESS_BARS" },
}

---@class lt.ConfigureOptions
---@field cache_dir? string the Hub's cache, in place of `HF_HUB_CACHE`
---@field offline? boolean never use the network, in place of `HF_HUB_OFFLINE`
---@field endpoint? string the Hub's address, in place of `HF_ENDPOINT`
---@field token? string the Hub token, in place of `HF_TOKEN`
---@field ca_bundle? string a file or folder of certificates to trust, in place of `REQUESTS_CA_BUNDLE`
---@field disable_progress_bars? boolean draw no bar for downloads, in place of `HF_HUB_DISABLE_PROGRESS_BARS`

--- Gives this Lua state settings that otherwise come from the environment, which some hosts clear. They win over the
--- environment, and settings that are left out stay as they are.
---@param options lt.ConfigureOptions
function environment.configure(options)
  local schema = {}
  for name, setting in pairs(SETTINGS) do
    schema[name] = setting[1]
  end
  options = check.options("configure", check.argument("configure", "the settings", options, check.table), schema)
  for name, value in pairs(options) do
    overrides[SETTINGS[name][2]] = value == true and "1" or value or "0"
  end
  if options.token then overrides.HF_HUB_DISABLE_IMPLICIT_TOKEN = "0" end
end

return environment
