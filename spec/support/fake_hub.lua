--- A Hub and its storage host on loopback, which speak the protocol of the real ones. Files whose names end in
--- ".safetensors" are kept on the storage host.

local http = require("lunatensor.http")
local json = require("lunatensor.util.json")
local server = require("spec.support.server")

local fake_hub = {}

local function checksum(name, bytes)
  local digest = http.digest(name)
  digest:update(bytes)
  return digest:finish()
end

local function contents(request, bytes, headers)
  local first = (request.headers.range or ""):match("^bytes=(%d+)-$")
  return { status = first and 206 or 200, headers = headers, body = bytes:sub((first or 0) + 1) }
end

local function refusal(status, code, commit)
  return { status = status, headers = { ["X-Error-Code"] = code, ["X-Repo-Commit"] = commit } }
end

local function unescape(text)
  return (text:gsub("%%(%x%x)", function(code)
    return string.char(tonumber(code, 16))
  end))
end

local function listing(hub, name, revision)
  local commit, siblings = hub.refs[unescape(revision)] or revision, {}
  if name ~= hub.name then return refusal(401, "RepoNotFound") end
  if not hub.commits[commit] then return refusal(404, "RevisionNotFound") end
  for file in pairs(hub.commits[commit]) do
    siblings[#siblings + 1] = { rfilename = file }
  end
  return { status = 200, headers = {}, body = json.encode({ sha = commit, siblings = siblings }) }
end

local function resolve(hub, request)
  if request.path:find("^/api/") then return listing(hub, request.path:match("^/api/models/(.-)/revision/([^/]+)$")) end
  local name, revision, file = request.path:match("^/(.-)/resolve/([^/]+)/(.+)$")
  if name ~= hub.name then return refusal(401, "RepoNotFound") end
  local commit = hub.refs[unescape(revision)] or revision
  if not hub.commits[commit] then return refusal(404, "RevisionNotFound") end
  local bytes = hub.commits[commit][unescape(file)]
  if not bytes then return refusal(404, "EntryNotFound", commit) end
  if not file:find("%.safetensors$") then
    local etag = checksum("sha1", "blob " .. #bytes .. "\0" .. bytes)
    return contents(request, bytes, { ["X-Repo-Commit"] = commit, ETag = 'W/"' .. etag .. '"' })
  end
  local etag = checksum("sha256", bytes)
  hub.objects["/" .. etag] = bytes
  local headers = { ["X-Repo-Commit"] = commit, ["X-Linked-Etag"] = '"' .. etag .. '"', ["X-Linked-Size"] = #bytes }
  headers.Location, headers.ETag = hub.storage.url .. "/" .. etag, '"of-the-redirect"'
  return { status = 302, headers = headers, body = "Found" }
end

--- `hub.tamper(request, reply)`, if set, may change a reply of either host, or return another.
---@param name string the one repository
function fake_hub.start(name)
  local hub = { name = name, refs = {}, commits = {}, objects = {}, count = 0 }
  local function host(answer)
    return server.start(function(request)
      local reply = answer(request)
      return hub.tamper and hub.tamper(request, reply) or reply
    end)
  end
  hub.front = host(function(request)
    return resolve(hub, request)
  end)
  hub.storage = host(function(request)
    return contents(request, hub.objects[request.path] or "")
  end)
  hub.servers = { hub.front, hub.storage }

  --- Makes a commit of these files, and returns its name.
  function hub.push(files, branch)
    hub.count = hub.count + 1
    local commit = ("%040x"):format(0xabc0 + hub.count)
    hub.commits[commit], hub.refs[branch or "main"] = files, commit
    return commit
  end

  function hub.close()
    for _, each in ipairs(hub.servers) do
      each:close()
    end
  end

  return hub
end

return fake_hub
