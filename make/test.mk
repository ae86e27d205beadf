# `make test` and `make demo` install what they need, build, and run. Other files here may add to TEST_PACKAGES,
# and give `test-prerequisites` things to build. SPECS holds busted's arguments: make test SPECS=spec/io

BUILD_PACKAGES += gcc libc6-dev pkg-config $(LUA_PACKAGES) libblis-serial-dev libyajl-dev libpcre2-dev \
	libutf8proc-dev libdlpack-dev lua-argparse lua-readline
TEST_PACKAGES += lua-busted lua-socket

BUSTED ?= busted --lua=$(LUA)
SANITIZE_CFLAGS = -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# The interpreter is not sanitized, so the runtime is preloaded. It should refuse a huge block as malloc does.
# It sometimes guesses wrong bounds for a loaded module's thread-local storage (BLIS has some), and its leak check then
# crashes, so it is told not to guess.
SANITIZE_ENVIRONMENT = LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so) \
	ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1

# What is installed decides how to build, so a second make does the building: on every core, unless -j was given.
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell getconf _NPROCESSORS_ONLN))

.PHONY: demo test test-hub test-sanitize test-install build-packages test-packages test-prerequisites test-build

build-packages:
	@make/install-packages $(sort $(BUILD_PACKAGES))

test-packages:
	@make/install-packages $(sort $(BUILD_PACKAGES) $(TEST_PACKAGES))

test-prerequisites: all

test-build: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) test-prerequisites

test: test-build
	$(IN_TREE) $(BUSTED) $(SPECS)

test-hub: test-build
	$(IN_TREE) $(BUSTED) --run=hub $(SPECS)

test-sanitize: override BUILD := $(BUILD)/sanitize
test-sanitize: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD) CFLAGS='$(SANITIZE_CFLAGS)' test-prerequisites
	BUILD=$(BUILD) $(IN_TREE) $(SANITIZE_ENVIRONMENT) $(BUSTED) $(SPECS)

test-install: test-build
	@make/install-packages git luarocks unzip zip
	spec/install/check

demo: build-packages
	@$(MAKE) $(SUBMAKE_FLAGS) all
	$(IN_TREE) $(LUA) examples/demo.lua
