--- Requests to the Hub: time limits, the token, redirects and retries. They pause like any long work.

local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")

local session = {}

local MAX_REDIRECTS, MAX_RETRIES, FIRST_WAIT, LONGEST_WAIT = 10, 5, 0.1, 60
local LONGEST_MESSAGE = 300
local TRANSIENT = { [408] = true, [429] = true, [500] = true, [502] = true, [503] = true, [504] = true }

---@class lt.HttpRequest
---@field method "GET"|"HEAD"
---@field url string
---@field first_byte? integer
---@field receive? fun(bytes: string, response: lt.HttpResponse) is given the body of a successful response
---@field suffices? fun(response: lt.HttpResponse): any whether a redirect need not be followed

---@class lt.HttpResponse
---@field status? integer
---@field headers table<string, string> by name in lower case
---@field location? string
---@field failure? string what went wrong, unless it is a success or a redirect
---@field transient? boolean whether another try may do better
---@field progressed? boolean set by a caller whose try got further than any before it

---@class lt.HubSession
---@field settings lt.HubSettings
---@field http lt.http
---@field origin string
---@field idle? lt.HttpClient
local Session = {}
Session.__index = Session

--- A session, or nil and the reason why there can be none.
---@param settings lt.HubSettings
---@return lt.HubSession? session
---@return string? reason
function session.open(settings)
  local built, http = pcall(require, "lunatensor.http")
  if not built then
    local reason = tostring(http):gsub(":\n\tno .*", ""):gsub("\n\t", " ")
    return nil, "downloading needs lunatensor.http, which is built where libcurl and Nettle are installed: " .. reason
  end
  local origin = http.origin(settings.endpoint)
  if not origin then errors.raise("HF_ENDPOINT must be an http:// or https:// address, not '%s'", settings.endpoint) end
  return setmetatable({ settings = settings, http = http, origin = origin }, Session), nil
end

local function lower_letter(letter)
  return string.char(letter:byte() + 32)
end

local function read_response(client)
  local status, head, location = client:response()
  local headers = {}
  for name, value in head:gmatch("\n([^:\r\n]+):[ \t]*([^\r\n]*)") do
    headers[name:gsub("[A-Z]", lower_letter)] = value:match("^.*[^ \t]")
  end
  local failure = (status < 200 or status >= 300) and not location and ("the server answered " .. status) or nil
  if failure and headers["x-error-message"] then
    failure = ("%s (%s)"):format(failure, headers["x-error-message"]:sub(1, LONGEST_MESSAGE):gsub("[^ -~]", "?"))
  end
  return { status = status, headers = headers, location = location, failure = failure, transient = TRANSIENT[status] }
end

local function failed(failure, transient)
  return { headers = {}, failure = failure, transient = transient }
end

local function await(client, request, timeout)
  local silence, response = 0, nil
  repeat
    local start = core.clock()
    jobs.pause()
    local bytes, finished = client:poll(math.min(jobs.deadline() - core.clock(), timeout - silence))
    -- A host that leaves its job alone for a minute has not given the server a minute.
    silence = silence + math.min(core.clock() - start, 1)
    if bytes ~= "" then
      response = response or read_response(client)
      if response.status < 300 then request.receive(bytes, response) end
      silence = 0
    elseif not finished and silence > timeout then
      return failed(("no answer for %s seconds"):format(errors.describe(timeout)), response ~= nil)
    end
  until finished
  local failure, transient = client:failure()
  return failure and failed(failure, transient) or read_response(client)
end

function Session:header_lines(request, url)
  local lines = { "User-Agent: lunatensor", "Accept-Encoding: identity" }
  local token = self.http.origin(url) == self.origin and self.settings.token()
  if token then lines[#lines + 1] = "Authorization: Bearer " .. token end
  if (request.first_byte or 0) > 0 then lines[#lines + 1] = ("Range: bytes=%d-"):format(request.first_byte) end
  return lines
end

-- A client is taken while it is in use, since two jobs may share a session.
function Session:exchange(request, url)
  local client, settings = self.idle or self.http.client(), self.settings
  self.idle = nil
  local response
  errors.finally(function()
    client:start(request.method, url, self:header_lines(request, url), settings.ca_file, settings.ca_folder)
    response = await(client, request, request.method == "HEAD" and settings.head_timeout or settings.download_timeout)
  end, function(succeeded)
    if succeeded and response.status then
      self.idle = client
    else
      client:close()
    end
  end)
  return response
end

--- Makes a request and follows its redirects. The token goes to the endpoint's own scheme, host and port alone.
---@param request lt.HttpRequest
---@return lt.HttpResponse
function Session:send(request)
  local url = request.url
  for _ = 0, MAX_REDIRECTS do
    local response = self:exchange(request, url)
    if response.failure or (request.suffices and request.suffices(response)) or not response.location then
      return response
    end
    local origin = self.http.origin(response.location)
    if not origin or (self.origin:find("^https:") and not origin:find("^https:")) then
      return failed("the server redirects to an address that is not HTTP, or from HTTPS to HTTP")
    end
    url = response.location
  end
  return failed("the server redirects without end")
end

--- The seconds that a server asks for. The Hub's RateLimit is like `"resolvers";r=0;t=55`: requests left, and the time
--- until there are more.
local function asked_wait(response)
  local limit = response.status == 429 and response.headers.ratelimit or ""
  return tonumber((response.headers["retry-after"] or ""):match("^[0-9]+$") or limit:match("; *t=([0-9]+)") or "")
end

--- Calls `attempt` until its response is no transient failure, waiting longer each time, or as the server asks.
---@param attempt fun(): lt.HttpResponse
---@return lt.HttpResponse
function session.persist(attempt)
  local retries = 0
  while true do
    local response = attempt()
    if response.progressed then retries = 0 end
    if not (response.failure and response.transient) or retries == MAX_RETRIES then return response end
    files.wait(math.min(asked_wait(response) or FIRST_WAIT * 3 ^ retries, LONGEST_WAIT))
    retries = retries + 1
  end
end

return session
