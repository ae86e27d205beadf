# The command, and lunatensor.terminal, which only the command loads.

# $(call write_command,Lua's folder,the modules' folder,file): the launcher, which looks for the library there first.
write_command = { echo '\#!/usr/bin/env $(LUA)'; \
	echo 'package.path = "$(1)/?.lua;$(1)/?/init.lua;" .. package.path'; \
	echo 'package.cpath = "$(2)/?.so;" .. package.cpath'; \
	tail -n +2 make/launcher.lua; } >"$(3)" && chmod 755 "$(3)"

MODULES += $(BUILD)/lib/lunatensor/terminal.so
all: $(BUILD)/lib/lunatensor/terminal.so $(BUILD)/bin/lunatensor

$(BUILD)/lib/lunatensor/terminal.so: $(BUILD)/obj/src/cli/terminal.o
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/bin/lunatensor: make/launcher.lua
	@mkdir -p $(@D) && $(call write_command,$(CURDIR)/lua,$(abspath $(BUILD))/lib,$@)

-include $(BUILD)/obj/src/cli/terminal.d
