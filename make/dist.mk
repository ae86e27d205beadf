# `make dist` builds, for each platform, one file that a game can ship, with the licences beside it. See docs/platforms.md.
#   make dist LUA=luajit PLATFORMS=windows-x86_64
# It runs on x86-64 Debian, whose archive supplies the cross compilers, and the sources of what is linked in.

PLATFORMS ?= linux-x86_64 linux-arm64 windows-x86_64
VENDOR ?= $(COMMON_BUILD)/vendor
DIST ?= $(COMMON_BUILD)/dist
ZIG ?= zig
export VENDOR DIST

PLATFORM_PACKAGES_linux-arm64 = gcc-aarch64-linux-gnu libc6-dev-arm64-cross
PLATFORM_PACKAGES_windows-x86_64 = gcc-mingw-w64-x86-64-posix
PLATFORM_SETTINGS_linux-arm64 = CC=aarch64-linux-gnu-gcc BLIS_ROOT=$(VENDOR)/arm64
PLATFORM_SETTINGS_windows-x86_64 = CC=x86_64-w64-mingw32-gcc-posix BLIS=none
PLATFORM_SETTINGS_macos-arm64 = CC='$(ZIG) cc -target aarch64-macos' BLIS=none SYSTEM_LIBS=

# $(call for_platform,platform): a make that builds for it. This machine's own platform reuses the ordinary objects.
cross_build = $(COMMON_BUILD)/cross/$(1)$(BUILD:$(COMMON_BUILD)%=%)
for_platform = $(MAKE) $(SUBMAKE_FLAGS) PLATFORM=$(1) $(PLATFORM_SETTINGS_$(1)) \
	$(if $(PLATFORM_SETTINGS_$(1)),BUILD=$(call cross_build,$(1)) LUA_INCDIR=$(or $(LUA_INCDIR),$(VENDOR)/$(LUA_NAME)/src))
# $(call dist_folder,platform)
dist_folder = $(DIST)/$(LUA_NAME)-$(1)

.PHONY: dist dist-sources dist-module
dist: $(addprefix dist-for-,$(PLATFORMS))

dist-for-%: build-packages
	@make/install-packages dpkg-dev $(PLATFORM_PACKAGES_$*)
	@$(MAKE) $(SUBMAKE_FLAGS) dist-sources $(if $(filter linux-arm64,$*),$(VENDOR)/arm64)
	+@$(call for_platform,$*) dist-module

dist-sources: $(VENDOR)/include $(if $(LUA_INCDIR),,$(VENDOR)/$(LUA_NAME))

$(VENDOR)/pcre2 $(VENDOR)/utf8proc $(VENDOR)/yajl:
	make/fetch-debian source $@ $(@F)

$(VENDOR)/lua5.4 $(VENDOR)/luajit:
	make/fetch-debian upstream $@ $(@F)

$(VENDOR)/arm64:
	make/fetch-debian arm64 $@ libblis-serial-dev lua5.4 luajit libc6 libgcc-s1 libreadline8 libtinfo6

# Each library builds from its sources with no configure step, given these files.
$(VENDOR)/include: | $(VENDOR)/pcre2 $(VENDOR)/utf8proc $(VENDOR)/yajl
	@cd $(VENDOR) && rm -rf headers && mkdir -p headers/yajl && cp -r /usr/include/dlpack utf8proc/utf8proc.h headers && \
		cp yajl/src/api/*.h headers/yajl && cp pcre2/src/pcre2.h.generic headers/pcre2.h && \
		cp pcre2/src/config.h.generic pcre2/src/config.h && cp pcre2/src/pcre2_chartables.c.dist pcre2/src/pcre2_chartables.c && \
		mv headers include

ifdef PLATFORM
VENDOR_CFLAGS = -isystem $(VENDOR)/include -DPCRE2_STATIC -DUTF8PROC_STATIC
REQUIRED_CFLAGS += $(if $(PLATFORM_SETTINGS_$(PLATFORM)),$(VENDOR_CFLAGS))

PCRE2_LEFT_OUT = dftables fuzzsupport jit_match jit_misc jit_test printint ucptables
VENDOR_SOURCES = $(filter-out $(PCRE2_LEFT_OUT:%=$(VENDOR)/pcre2/src/pcre2_%.c),$(wildcard $(VENDOR)/pcre2/src/pcre2_*.c)) \
	$(VENDOR)/utf8proc/utf8proc.c $(patsubst %,$(VENDOR)/yajl/src/yajl%.c,_alloc _buf _encode _lex _parser) $(VENDOR)/yajl/src/yajl.c
VENDOR_OBJECTS = $(VENDOR_SOURCES:$(VENDOR)/%.c=$(COMMON_BUILD)/obj/vendor/%.o)
PCRE2_SETTINGS = -DHAVE_CONFIG_H -DPCRE2_CODE_UNIT_WIDTH=8 -DSUPPORT_PCRE2_8 -DSUPPORT_UNICODE -DSUPPORT_JIT -DHAVE_MEMMOVE

$(COMMON_BUILD)/obj/vendor/%.o: $(VENDOR)/%.c
	@echo "cc $<"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) -g0 -w -fPIC $(VENDOR_CFLAGS) $(PCRE2_SETTINGS) -c $< -o $@

# From an archive the linker takes only what is used, and on Linux exports none of it.
$(COMMON_BUILD)/obj/vendor.a: $(VENDOR_OBJECTS)
	@rm -f $@ && $(if $(filter macos,$(SYSTEM)),$(ZIG) ar,$(shell $(CC) -print-prog-name=ar)) rcs $@ $^

# On Windows a module names the DLL in which the host has Lua. LÖVE's and Neovim's is lua51.dll.
LUA_DLL ?= lua$(subst .,,$(LUA_VERSION)).dll
LUA_IMPORTS = $(if $(filter windows,$(SYSTEM)),$(BUILD)/static/$(LUA_DLL).a)
DIST_MODULE = $(call dist_folder,$(PLATFORM))/lunatensor.$(if $(filter windows,$(SYSTEM)),dll,so)
DIST_OBJECTS = $(CORE_OBJECTS) $(patsubst %,$(BUILD)/obj/src/bind/static/%.o,preload module) $(BUILD)/static/files.o

$(BUILD)/static/%.dll.a: $(DIST_OBJECTS)
	@{ echo EXPORTS; x86_64-w64-mingw32-nm --undefined-only $^ | sed -nE 's/.* (lua(L|JIT)?_.*)/\1/p' | sort -u; } >$@.def
	@x86_64-w64-mingw32-dlltool --input-def $@.def --dllname $*.dll --output-lib $@

$(DIST_MODULE): $(DIST_OBJECTS) $(COMMON_BUILD)/obj/vendor.a $(LUA_IMPORTS)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) -s $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(BLIS_LIBS) $(SYSTEM_LIBS) -o $@

# Pairs of a name and its licence's file.
LICENCES = lunatensor:LICENSE PCRE2:$(VENDOR)/pcre2/LICENCE utf8proc:$(VENDOR)/utf8proc/LICENSE.md YAJL:$(VENDOR)/yajl/COPYING \
	DLPack:/usr/share/doc/libdlpack-dev/copyright $(if $(BLIS_LIBS),BLIS:/usr/share/doc/libblis-serial-dev/copyright) \
	$(if $(filter windows,$(SYSTEM)),MinGW-w64:/usr/share/doc/mingw-w64-common/copyright)

dist-module: $(DIST_MODULE)
	@for pair in $(LICENCES); do printf '==== %s ====\n\n' "$${pair%%:*}" && cat "$${pair#*:}" && echo || exit; done \
		>$(dir $<)LICENSES.txt
endif
