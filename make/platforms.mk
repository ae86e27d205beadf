# The other platforms, tried from x86-64 Linux with the module of `make dist`: `make test-windows` under Wine and
# `make test-arm` under qemu. MODEL names a real chat model in place of a tiny one. `make check-macos` only compiles.
#   make test-windows LUA=luajit MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

WINDOWS_LUA = $(call cross_build,windows-x86_64)/interpreter
MINGW = x86_64-w64-mingw32-gcc-posix
run_platform_specs = MODEL='$(MODEL)' LUA_NAME=$(LUA_NAME) $(IN_TREE) $(BUSTED) --run=platforms --tags=$(1)

.PHONY: test-windows test-arm check-macos

test-windows: test-packages dist-for-windows-x86_64
	@make/install-packages wine wine64
	+@$(MAKE) $(SUBMAKE_FLAGS) all $(WINDOWS_LUA)/$(LUA_NAME).exe
	WINDOWS_LUA=$(WINDOWS_LUA)/$(LUA_NAME).exe $(call run_platform_specs,windows)

$(WINDOWS_LUA)/luajit.exe:
	@rm -rf $(@D) && mkdir -p $(@D) && cp -r $(VENDOR)/luajit/src $(VENDOR)/luajit/dynasm $(@D)
	+@MAKEOVERRIDES= env -u MAKEFLAGS make --silent -C $(@D)/src CROSS=x86_64-w64-mingw32- CC=gcc-posix HOST_CC=cc \
		TARGET_SYS=Windows CCOPT=-O1 CFLAGS= LDFLAGS=
	@cp $(@D)/src/luajit.exe $(@D)/src/lua51.dll $(@D)

$(WINDOWS_LUA)/lua5.4.exe:
	@mkdir -p $(@D)
	$(MINGW) -O1 -shared -DLUA_BUILD_AS_DLL $(filter-out %/lua.c %/luac.c,$(wildcard $(VENDOR)/lua5.4/src/*.c)) -o $(@D)/lua54.dll
	$(MINGW) -O1 $(VENDOR)/lua5.4/src/lua.c $(@D)/lua54.dll -o $@

test-arm: test-packages dist-for-linux-arm64
	@make/install-packages qemu-user
	+@$(MAKE) $(SUBMAKE_FLAGS) all
	$(call run_platform_specs,arm)

# It needs zig, whose C compiler has the headers of macOS. The result is not fit to ship: it has not been run.
check-macos: build-packages
	@make/install-packages dpkg-dev
	+@$(MAKE) $(SUBMAKE_FLAGS) dist-sources
	+@$(call for_platform,macos-arm64) CFLAGS='-O0 -fno-sanitize=undefined -Werror' DIST=$(call cross_build,macos-arm64) dist-module
