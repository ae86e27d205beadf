---@meta lunatensor.httpd
--- The optional module of the server. src/http/server/httpd.c describes the methods.

local httpd = {}

---@class lt.NativeHttpServer
---@field poll fun(self, seconds: number): table[]
---@field respond fun(self, id: integer, status: integer, headers: table<string, string>, length: number?)
---@field send fun(self, id: integer, bytes: string, last: boolean)
---@field stop_listening fun(self)
---@field close fun(self)

---@param host string
---@param port string
---@param max_body integer
---@param connections integer
---@param silence integer
---@return lt.NativeHttpServer?
---@return string port_or_cause
function httpd.listen(host, port, max_body, connections, silence) end

return httpd
