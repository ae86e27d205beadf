# `make lint` runs every checker and `make format` every formatter. FILES narrows both: make lint FILES='a.lua src/ops'
# Debian has no StyLua, lua-language-server or ruff: .ci/run takes them from conda-forge.

LINT_PACKAGES += lua-check clang-format clang-tidy gcc-mingw-w64-x86-64-posix

FILES = lua src spec make examples rockspec
files_named = $(sort $(shell find $(FILES) -type f -name '$(1)'))
LUA_FILES = $(call files_named,*.lua)
C_FILES = $(call files_named,*.[ch])
PYTHON_FILES = $(call files_named,*.py)
# conda-forge's StyLua parses Lua 5.1 only, and a few specs and examples use 5.4's attributes.
STYLED_FILES = $(if $(LUA_FILES),$(shell grep -LE '^[^"`-]*local [^=]*<(close|const)>' $(LUA_FILES)))

# $(call on_files,command,files) does nothing if there are no files.
on_files = $(if $(strip $(2)),@echo $(1) && $(1) $(2),@:)

LINTERS = lint-luacheck lint-stylua lint-clang-format lint-ruff lint-types lint-clang-tidy lint-reference
.PHONY: lint format lint-packages $(LINTERS)

lint:
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync $(LINTERS)

lint-packages:
	@make/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES))

lint-luacheck:
	$(call on_files,luacheck --quiet --no-color,$(LUA_FILES) $(call files_named,*.rockspec))

lint-stylua:
	$(call on_files,stylua --check,$(STYLED_FILES))

lint-clang-format:
	$(call on_files,clang-format --dry-run --Werror,$(C_FILES))

lint-ruff:
	$(call on_files,ruff check --output-format=concise --quiet --no-cache,$(PYTHON_FILES))
	$(call on_files,ruff format --quiet --no-cache --diff,$(PYTHON_FILES))

# Types cross files, so any file of the library means all of it.
lint-types:
	$(call on_files,lua-language-server --checklevel=Warning --configpath=$(CURDIR)/.luarc.json \
		--logpath=$(BUILD)/lint,$(if $(filter lua/%,$(LUA_FILES)),--check=lua))

# A target for each file, so that they run side by side. A kernel is checked once for each instruction set.
# The analyzer gets a twentieth of its usual budget, which it would spend on unrolling the kernels' loops.
tidy = clang-tidy --quiet $(1) -- $(REQUIRED_CFLAGS) $(LINT_CFLAGS) $(2) -fno-caret-diagnostics \
	-Xclang -analyzer-config -Xclang max-nodes=11000

lint-clang-tidy: $(addprefix tidy/,$(filter %.c,$(C_FILES)))

tidy/src/kernels/isa/%.c:
	@$(foreach isa,$(ISAS),$(call tidy,src/kernels/isa/$*.c,$(ISA_FLAGS_$(isa))) &&) true

tidy/src/os/window%.c:
	@clang-tidy --quiet src/os/window$*.c -- -std=c11 -D_GNU_SOURCE -Isrc --target=x86_64-w64-mingw32 -nostdlibinc \
		-isystem /usr/x86_64-w64-mingw32/include -fno-caret-diagnostics

tidy/%.c:
	@$(call tidy,$*.c)

format:
	$(call on_files,stylua,$(STYLED_FILES))
	$(call on_files,clang-format -i,$(C_FILES))
	$(call on_files,ruff format --quiet --no-cache,$(PYTHON_FILES))
