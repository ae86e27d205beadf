-- lighttpd runs this for each request. What it requires stays loaded, so the models are loaded once.

local json = require("dkjson")
local service = require("service")

local request = lighty.r

-- The encoder and these headers keep whatever the request said a piece of text, for any client.
local function reply(status, value)
  request.resp_header["Content-Type"] = "application/json; charset=utf-8"
  request.resp_header["X-Content-Type-Options"] = "nosniff"
  request.resp_body.set({ json.encode(value), "\n" })
  return status
end

local function text_of(body)
  local parsed, fields, position = pcall(json.decode, body)
  local text = parsed and type(fields) == "table" and not body:find("%S", position) and fields.text
  return type(text) == "string" and utf8.len(text) and text
end

local serve = service[request.req_attr["uri.path"]:sub(2)]
if not serve then return reply(404, { error = "there are /classify and /search" }) end
if request.req_attr["request.method"] ~= "POST" then
  request.resp_header["Allow"] = "POST"
  return reply(405, { error = "use POST" })
end
if not request.req_body.collect then return 0 end -- lighttpd comes back when the body is whole.

-- lighttpd 1.4.69 puts the headers before a body that came in the same packet.
local received = request.req_body.get or ""
local text = text_of(received:sub(#received - request.req_body.len + 1))
if not text then return reply(400, { error = 'the body must be JSON in UTF-8, such as {"text": "a fine film"}' }) end
return reply(200, serve(text))
