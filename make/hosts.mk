# The checks of the library as a guest. `make test` runs their short forms.
# `make test-threads` runs four states at once under ThreadSanitizer, and `make test-long` takes a quarter of an hour.

TEST_PACKAGES += locales
TEST_HOST = $(BUILD)/hosts/host

.PHONY: test-threads test-long

test-prerequisites: $(TEST_HOST) $(BUILD)/hosts/locales/comma

$(TEST_HOST): spec/hosts/host.c src/bind/lunatensor.h $(BUILD)/lib/liblunatensor.a
	$(call link_host)

$(BUILD)/hosts/locales/comma:
	@mkdir -p $(@D) && localedef --inputfile=de_DE --charmap=ISO-8859-1 $@

test-threads: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/threads CFLAGS='-O1 -g -fsanitize=thread' $(BUILD)/threads/hosts/host
	$(IN_TREE) TSAN_OPTIONS=halt_on_error=1 $(BUILD)/threads/hosts/host spec/hosts/runs/threads.lua

test-long: test-build
	@make/install-packages $(EDGE_PACKAGES)
	$(IN_TREE) $(LUA) spec/hosts/runs/allocations.lua 1
	$(IN_TREE) $(TEST_HOST) spec/hosts/runs/cycles.lua 1000
	$(IN_TREE) $(LUA) spec/hosts/runs/chats.lua 600s HuggingFaceTB/SmolLM2-135M-Instruct
	$(IN_TREE) $(LUA) spec/hosts/runs/requests.lua 10000 real

.PHONY: bench-frames
bench-frames: all
	@$(IN_TREE) $(LUA) spec/bench/frames.lua $(BENCH_FLAGS)
