# The hosts that run LuaJIT, each with the module of `make dist`: `make love`, `make nginx` and `make neovim` install
# what they need and start them. `make test-luajit` runs the specs on LuaJIT, and `make test-hosts` those three.
#   make love GAME_FLAGS=--demo    make nginx PORT=8000    make neovim FILE=README.md

LUAJIT_MAKE = $(MAKE) $(SUBMAKE_FLAGS) LUA=luajit BUILD=$(COMMON_BUILD)/luajit
LUAJIT_LIBRARY = $(DIST)/luajit-linux-x86_64
EMBEDDER ?= sentence-transformers/all-MiniLM-L6-v2
# These are unpacked and not installed: nginx's LuaJIT would displace Debian's, and nginx would start on port 80.
NGINX_PACKAGES = nginx libnginx-mod-http-lua libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache libluajit2-5.1-2 libpcre3
download = $$($(BUILD)/bin/lunatensor download $(1))

.PHONY: love nginx neovim luajit-library test-luajit test-hosts

luajit-library: build-packages
	+@$(MAKE) $(SUBMAKE_FLAGS) all
	+@$(LUAJIT_MAKE) dist-for-linux-x86_64

$(VENDOR)/nginx:
	make/fetch-debian $$(dpkg --print-architecture) $@ $(NGINX_PACKAGES)

love: luajit-library
	@make/install-packages love zip
	examples/love/pack $(BUILD)/village.love $(LUAJIT_LIBRARY) "$(call download,$(GAME_MODEL))"
	love $(BUILD)/village.love $(GAME_FLAGS)

nginx: luajit-library $(VENDOR)/nginx
	examples/nginx/serve $(VENDOR)/nginx $(LUAJIT_LIBRARY) $(PORT) "$(call download,$(GAME_MODEL))" "$(call download,$(EMBEDDER))"

neovim: luajit-library
	@make/install-packages neovim
	LUA_CPATH='$(LUAJIT_LIBRARY)/?.so' nvim --clean --cmd "let nearest_model = '$(call download,$(EMBEDDER))'" \
		-S examples/neovim/nearest.lua $(or $(FILE),README.md)

test-luajit: test-build
	@make/install-packages lua5.1
	+@$(LUAJIT_MAKE) test-build
	OTHER_LUA=luajit OTHER_BUILD=$(COMMON_BUILD)/luajit $(IN_TREE) $(BUSTED) --run=platforms --tags=luas
	+@$(LUAJIT_MAKE) test

test-hosts: test-packages luajit-library $(VENDOR)/nginx
	@make/install-packages love zip neovim
	$(IN_TREE) $(BUSTED) --run=platforms --tags=hosts $(SPECS)
