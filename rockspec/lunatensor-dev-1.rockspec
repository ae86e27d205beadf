rockspec_format = "3.0"
package = "lunatensor"
version = "dev-1"
-- Install from a checkout: luarocks --lua-version=5.4 make
source = { url = "git+file://." }
description = {
  summary = "Load, trace, shard, run and fine-tune Hugging Face transformers on a CPU",
  license = "MIT",
  labels = { "machine-learning", "tensor", "transformers" },
}
supported_platforms = { "linux" }
-- LuaRocks calls LuaJIT 5.1.
dependencies = { "lua >= 5.1, ~= 5.2, ~= 5.3, < 5.6", "argparse >= 0.7" }
external_dependencies = {
  -- Debian keeps blis.h where LuaRocks does not look for it.
  BLIS = { library = "blis" },
  DLPACK = { header = "dlpack/dlpack.h" },
  PCRE2 = { header = "pcre2.h", library = "pcre2-8" },
  UTF8PROC = { header = "utf8proc.h", library = "utf8proc" },
  YAJL = { header = "yajl/yajl_parse.h", library = "yajl" },
}
build = {
  type = "make",
  variables = {
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS) -I$(DLPACK_INCDIR) -I$(PCRE2_INCDIR) -I$(UTF8PROC_INCDIR) -I$(YAJL_INCDIR)",
    LDFLAGS = "-L$(PCRE2_LIBDIR) -L$(UTF8PROC_LIBDIR) -L$(YAJL_LIBDIR)",
    LIBFLAG = "$(LIBFLAG)",
    LUA_INCDIR = "$(LUA_INCDIR)",
    BLIS_INCDIR = "$(BLIS_INCDIR)",
    BLIS_LIBDIR = "$(BLIS_LIBDIR)",
  },
  install_target = "install-module",
  install = { bin = { lunatensor = "make/launcher.lua" } },
  install_variables = { LIBDIR = "$(LIBDIR)", LUADIR = "$(LUADIR)" },
  copy_directories = { "docs" },
}
test = { type = "command", command = "make test" }
