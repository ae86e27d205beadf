std = "lua54"
max_line_length = false -- StyLua sets the width.
self = false
exclude_files = { "build" }
files["spec"] = { std = "+busted" }
files["lua/lunatensor/_meta"] = { unused_args = false, ignore = { "241" } } -- stubs fill tables that nothing reads
files["spec/hosts"] = { read_globals = { "host" } } -- spec/hosts/host.c gives it
files["examples/edge"] = { globals = { "lighty" } }
