# `make install` copies everything to Lua's usual places. The rock takes `install-module`, the part that Lua loads.
# Other files here add to MODULES.

PREFIX ?= /usr/local
LUADIR ?= $(PREFIX)/share/lua/$(LUA_VERSION)
LIBDIR ?= $(PREFIX)/lib/lua/$(LUA_VERSION)
BINDIR ?= $(PREFIX)/bin
INCDIR ?= $(PREFIX)/include
ARCHIVEDIR ?= $(PREFIX)/lib

LIBRARY_FOLDERS = $(patsubst lua/%/,%,$(sort $(dir $(shell find lua -name '*.lua'))))
VERSION = $(shell sed -n 's/^runtime.VERSION = "\(.*\)"/\1/p' lua/lunatensor/util/runtime.lua)

# $(call install_into,folder,mode,files)
install_into = install -d "$(DESTDIR)$(1)" && install -m $(2) $(3) "$(DESTDIR)$(1)"

.PHONY: install install-module
install-module: all
	@for folder in $(LIBRARY_FOLDERS); do \
		$(call install_into,$(LUADIR)/$$folder,644,lua/$$folder/*.lua) || exit; \
	done
	$(call install_into,$(LIBDIR)/lunatensor,755,$(MODULES))

install: install-module static
	$(call install_into,$(INCDIR),644,src/bind/lunatensor.h)
	$(call install_into,$(ARCHIVEDIR),644,$(STATIC_LIBRARY))
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(ARCHIVEDIR)/pkgconfig"
	@$(call write_command,$(abspath $(LUADIR)),$(abspath $(LIBDIR)),$(DESTDIR)$(BINDIR)/lunatensor)
	@printf '%s\n' 'Name: lunatensor' 'Description: Transformers for Lua, as a static library' 'Version: $(VERSION)' \
		'Cflags: -I$(abspath $(INCDIR))' 'Libs: -L$(abspath $(ARCHIVEDIR)) -llunatensor $(STATIC_LIBS)' \
		>"$(DESTDIR)$(ARCHIVEDIR)/pkgconfig/lunatensor.pc"
