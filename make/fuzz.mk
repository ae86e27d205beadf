# `make fuzz` tries each reader of strangers' files for FUZZ_SECONDS, one after another. It needs clang.
# spec/fuzz/libfuzzer holds the targets for libFuzzer, and spec/fuzz the seeded mutation runs. One alone: make fuzz-json

FUZZ_SECONDS ?= 600
FUZZ_SEED ?= 1
FUZZ_CC ?= clang
FUZZ_BUILD = $(BUILD)/fuzz
FUZZ_CFLAGS = -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_PATHS = LUA_PATH='lua/?.lua;lua/?/init.lua;./?.lua;;' LUA_CPATH='$(FUZZ_BUILD)/lib/?.so;;'

GUIDED_FUZZERS = $(patsubst spec/fuzz/libfuzzer/%.lua,fuzz-%,$(wildcard spec/fuzz/libfuzzer/*.lua))
SEEDED_FUZZERS = $(patsubst spec/fuzz/%.lua,fuzz-%,$(wildcard spec/fuzz/*.lua))

.PHONY: fuzz $(GUIDED_FUZZERS) $(SEEDED_FUZZERS)

fuzz: $(GUIDED_FUZZERS) $(SEEDED_FUZZERS)

# The readers reach no kernel, and instrumenting the kernels takes clang minutes: the ordinary objects serve there.
FUZZED_SOURCES = $(filter src/base/% src/text/% src/bind/%,$(CORE_SOURCES))
FUZZED_OBJECTS = $(FUZZED_SOURCES:%.c=$(FUZZ_BUILD)/obj/%.o)
FUZZ_MODULE = $(FUZZ_BUILD)/lib/lunatensor/core.so

$(FUZZED_OBJECTS): $(FUZZ_BUILD)/obj/%.o: %.c $(BUILD)/obj/%.o
	@echo "cc $< (fuzz)"
	@mkdir -p $(@D) && $(FUZZ_CC) $(REQUIRED_CFLAGS) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link -c $< -o $@

$(FUZZ_MODULE): $(FUZZED_OBJECTS) $(filter-out $(FUZZED_SOURCES:%.c=$(BUILD)/obj/%.o),$(CORE_OBJECTS))
	@echo "link $@"
	@mkdir -p $(@D) && $(FUZZ_CC) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(CORE_LIBS) -o $@

$(FUZZ_BUILD)/driver: spec/fuzz/libfuzzer/driver.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer -rdynamic $(LUA_CFLAGS) $< $(LUA_LIBS) -o $@

$(GUIDED_FUZZERS): fuzz-%: all $(FUZZ_MODULE) $(FUZZ_BUILD)/driver
	@mkdir -p $(FUZZ_BUILD)/corpus/$*
	@$(IN_TREE) $(LUA) -e "for i, seed in ipairs(dofile('spec/fuzz/libfuzzer/$*.lua').seeds()) do \
		assert(io.open('$(FUZZ_BUILD)/corpus/$*/seed-' .. i, 'wb')):write(seed):close() end"
	$(FUZZ_PATHS) FUZZ_TARGET=spec/fuzz/libfuzzer/$*.lua $(FUZZ_BUILD)/driver $(FUZZ_BUILD)/corpus/$* \
		-max_total_time=$(FUZZ_SECONDS) -seed=$(FUZZ_SEED) -timeout=25 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_BUILD)/$*- -detect_leaks=0

$(SEEDED_FUZZERS): fuzz-%: all
	$(IN_TREE) $(LUA) spec/fuzz/$*.lua $(FUZZ_SECONDS) $(FUZZ_SEED)
