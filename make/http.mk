# lunatensor.http, which the Hub client loads on its first request. It is built if libcurl and Nettle are there.

HTTP_LIBS ?= $(shell pkg-config --libs libcurl nettle 2>/dev/null)
HTTP_CFLAGS ?= $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libcurl nettle 2>/dev/null))
HTTP_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard src/http/*.c))
LINT_CFLAGS += $(HTTP_CFLAGS)

# Debian's builds of libcurl displace each other, so one that is there already stays.
BUILD_PACKAGES += ca-certificates nettle-dev $(shell pkg-config --exists libcurl 2>/dev/null || echo libcurl4-openssl-dev)

ifneq ($(HTTP_LIBS),)
MODULES += $(BUILD)/lib/lunatensor/http.so
all: $(BUILD)/lib/lunatensor/http.so
endif

$(HTTP_OBJECTS): REQUIRED_CFLAGS += $(HTTP_CFLAGS)

$(BUILD)/lib/lunatensor/http.so: $(HTTP_OBJECTS)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(HTTP_LIBS) -o $@

-include $(HTTP_OBJECTS:.o=.d)
