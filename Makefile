# `make` builds into $(BUILD). The other targets live in make/, a file for each job.

LUA ?= lua5.4
include make/lua.mk
CFLAGS ?= -O2 -g
LIBFLAG ?= -shared

export BUILD LUA
IN_TREE = LUA_PATH='lua/?.lua;lua/?/init.lua;./?.lua;;' LUA_CPATH='$(BUILD)/lib/?.so;;'

.PHONY: all clean
.DELETE_ON_ERROR:
all:

include make/core.mk
include $(filter-out make/lua.mk make/core.mk,$(sort $(wildcard make/*.mk)))

clean:
	rm -rf $(BUILD)
