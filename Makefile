# `make` builds into $(BUILD). The other targets live in make/, a file for each job.

BUILD ?= build
LUA ?= lua5.4
CFLAGS ?= -O2 -g
LIBFLAG ?= -shared

export BUILD
IN_TREE = LUA_PATH='lua/?.lua;lua/?/init.lua;./?.lua;;' LUA_CPATH='$(BUILD)/lib/?.so;;'

.PHONY: all clean
.DELETE_ON_ERROR:
all:

include make/core.mk
include $(filter-out make/core.mk,$(sort $(wildcard make/*.mk)))

clean:
	rm -rf $(BUILD)
