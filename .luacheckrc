-- What Lua 5.4 and LuaJIT both have. util/compat.lua gives the library the rest.
stds.portable = { read_globals = { package = { fields = { "searchpath" } }, table = { fields = { "move" } } } }
std = "lua54"
files["lua"] = {
  std = "min+portable",
  not_globals = { "coroutine.create", "coroutine.resume", "coroutine.wrap", "coroutine.yield" }, -- see util/coroutines.lua
}
max_line_length = false -- StyLua sets the width.
self = false
exclude_files = { "build" }
files["spec"] = { std = "+busted" }
files["lua/lunatensor/_meta"] = { unused_args = false, ignore = { "241" } } -- stubs fill tables that nothing reads
files["spec/hosts"] = { read_globals = { "host" } } -- spec/hosts/host.c gives it
files["examples/love"] = { std = "luajit+love" }
files["examples/nginx"] = { std = "ngx_lua" }
files["examples/neovim"] = { std = "luajit", globals = { "vim" } }
files["examples/edge"] = { globals = { "lighty" } }
