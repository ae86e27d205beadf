# `make static` builds liblunatensor.a for C hosts: the core, the library's Lua, and BLIS if that is an archive.

OBJCOPY ?= objcopy
STATIC_LIBRARY = $(BUILD)/lib/liblunatensor.a
# What a host links after it, but for Lua.
STATIC_LIBS = $(filter-out $(BLIS_ARCHIVE),$(CORE_LIBS)) -pthread
EMBEDDED_LUA = $(sort $(shell find lua -name '*.lua' ! -path '*/_meta/*' ! -path '*/cli/*'))
STATIC_OBJECTS = $(CORE_OBJECTS) $(BUILD)/obj/src/bind/static/preload.o $(BUILD)/static/files.o

.PHONY: static
static: $(STATIC_LIBRARY)

$(BUILD)/static/files.c: make/embed.lua $(EMBEDDED_LUA)
	@mkdir -p $(@D) && $(LUA) make/embed.lua $(EMBEDDED_LUA) >$@

$(BUILD)/static/files.o: $(BUILD)/static/files.c src/bind/static/files.h
	@echo "cc $<"
	@$(COMPILE)

# One object whose only global names are the header's, so that nothing clashes with the host's own, or with its BLIS.
$(STATIC_LIBRARY): $(STATIC_OBJECTS)
	@echo "archive $@"
	@$(CC) -r -nostdlib $^ $(BLIS_ARCHIVE) -o $(BUILD)/static/lunatensor.o
	@$(OBJCOPY) --wildcard --keep-global-symbol='lunatensor_*' $(BUILD)/static/lunatensor.o
	@mkdir -p $(@D) && $(AR) rcs $@ $(BUILD)/static/lunatensor.o

# For the hosts in examples/ and spec/: $(call link_host,more flags). They see only the public header.
link_host = @echo "link $@" && mkdir -p $(@D) && $(CC) -std=c11 -D_GNU_SOURCE -Wall -Wextra $(CFLAGS) -Isrc/bind \
	$(LUA_CFLAGS) $(filter %.c %.a,$^) $(STATIC_LIBS) $(LUA_LIBS) $(LDFLAGS) $(1) -o $@
LINT_CFLAGS += -Isrc/bind

-include $(BUILD)/obj/src/bind/static/preload.d
