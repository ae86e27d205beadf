--- Lua's own coroutine functions. nginx replaces them with ones whose coroutines belong to a request, and keeps the
--- originals under other names. A model's jobs outlive requests, so they need the originals.

-- luacheck: read globals coroutine

local function original(name)
  return rawget(coroutine, "_" .. name) or coroutine[name]
end

return {
  create = original("create"),
  resume = original("resume"),
  status = original("status"),
  yield = original("yield"),
}
