# Which Lua to build for. A module serves one Lua only, so each has a build folder of its own.
#   make LUA=luajit        make LUA=/opt/lua/bin/lua LUA_INCDIR=/opt/lua/include

# Debian's names are known before they are installed. Any other interpreter is asked.
LUA_NAME := $(or $(filter lua5.4 luajit,$(LUA)),$(shell $(LUA) -e 'print(jit and "luajit" or "lua" .. _VERSION:sub(5))'))
LUA_VERSION = $(if $(filter luajit,$(LUA_NAME)),5.1,$(LUA_NAME:lua%=%))
LUA_PACKAGES = $(if $(filter luajit,$(LUA)),luajit libluajit-5.1-dev,lua5.4 liblua5.4-dev)

LUA_CFLAGS ?= $(if $(LUA_INCDIR),-isystem $(LUA_INCDIR),$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LUA_NAME) 2>/dev/null)))
LUA_LIBS ?= $(shell pkg-config --libs $(LUA_NAME) 2>/dev/null)

BUILD ?= build$(addprefix /,$(filter-out lua5.4,$(LUA_NAME)))
# The objects that don't see Lua serve every Lua: build/luajit takes them from build.
COMMON_BUILD = $(patsubst %/$(LUA_NAME),%,$(BUILD))
