--- The names that a request may give as its `model`. A name only ever picks among what is loaded.

local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local catalog = {}

--- The model's own name, its adapters', and those of the encoders.
---@param service lt.Service
---@return string[]
function catalog.names(service)
  local names = service.model and tables.extend({ service.name }, service.model:list_adapters()) or {}
  for _, role in ipairs({ "embedding", "reranker" }) do
    if service[role] and not tables.find(names, service[role].name) then names[#names + 1] = service[role].name end
  end
  return names
end

local function not_found(format, ...)
  error({ status = 404, param = "model", code = "model_not_found", message = format:format(...) }, 0)
end

local function not_among(name, names)
  not_found("the model %s does not exist here; there is %s", errors.describe(name), table.concat(names, ", "))
end

--- The adapter that a request for text names, or false. The model's own name means its adapter "default", if it has one:
--- that is where `lt.load` puts the one that a folder was saved with.
---@param service lt.Service
---@param name? string
---@return string|false
function catalog.adapter(service, name)
  if not service.model then not_found("this server has no model that generates text") end
  local adapters = service.model:list_adapters()
  if name == nil or name == service.name then return tables.find(adapters, "default") and "default" or false end
  if not tables.find(adapters, name) then not_among(name, tables.extend({ service.name }, adapters)) end
  return name
end

--- The encoder in that role. Many clients have one name for a whole server, so any of the server's names will do.
---@param service lt.Service
---@param role "embedding"|"reranker"
---@param name? string
---@return lt.Model
function catalog.encoder(service, role, name)
  if not service[role] then not_found("this server has no %s model", role) end
  if name and not tables.find(catalog.names(service), name) then not_among(name, { service[role].name }) end
  return service[role]
end

--- The body for /v1/models, or for /v1/models/NAME.
---@param service lt.Service
---@param name? string
---@return string json
function catalog.describe(service, name)
  local function entry(id)
    return { id = id, object = "model", created = service.created, owned_by = "lunatensor" }
  end
  local names = catalog.names(service)
  if name and not tables.find(names, name) then not_among(name, names) end
  return json.encode(name and entry(name) or { object = "list", data = tables.map(names, entry) })
end

return catalog
