# `make install` copies the library to Lua's usual places. Other files here add to MODULES, PROGRAMS and HEADERS.

PREFIX ?= /usr/local
LUADIR ?= $(PREFIX)/share/lua/5.4
LIBDIR ?= $(PREFIX)/lib/lua/5.4
BINDIR ?= $(PREFIX)/bin
INCDIR ?= $(PREFIX)/include

LIBRARY_FOLDERS = $(patsubst lua/%/,%,$(sort $(dir $(shell find lua -name '*.lua'))))

# $(call install_into,folder,mode,files)
install_into = $(if $(strip $(3)),install -d "$(DESTDIR)$(1)" && install -m $(2) $(3) "$(DESTDIR)$(1)")

.PHONY: install
install: all
	@for folder in $(LIBRARY_FOLDERS); do \
		$(call install_into,$(LUADIR)/$$folder,644,lua/$$folder/*.lua) || exit; \
	done
	$(call install_into,$(LIBDIR)/lunatensor,755,$(MODULES))
	$(call install_into,$(BINDIR),755,$(PROGRAMS))
	$(call install_into,$(INCDIR),644,$(HEADERS))
