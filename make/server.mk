# lunatensor.httpd, which `lunatensor serve` loads. It is built if libmicrohttpd is there.
# `make test-openai` runs OpenAI's own client against the server, from a small environment outside the tree.

HTTPD_LIBS ?= $(shell pkg-config --libs 'libmicrohttpd >= 0.9.73' 2>/dev/null)
HTTPD_CFLAGS ?= $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libmicrohttpd 2>/dev/null))
HTTPD_OBJECT = $(BUILD)/obj/src/http/server/httpd.o
LINT_CFLAGS += $(HTTPD_CFLAGS)
BUILD_PACKAGES += libmicrohttpd-dev

ifneq ($(HTTPD_LIBS),)
MODULES += $(BUILD)/lib/lunatensor/httpd.so
all: $(BUILD)/lib/lunatensor/httpd.so
endif

$(HTTPD_OBJECT): REQUIRED_CFLAGS += $(HTTPD_CFLAGS)

$(BUILD)/lib/lunatensor/httpd.so: $(HTTPD_OBJECT)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(HTTPD_LIBS) -o $@

-include $(HTTPD_OBJECT:.o=.d)

OPENAI_CLIENT = $(BENCH_CACHE)/openai-client

.PHONY: test-openai
test-openai: test-build
	@make/install-packages python3-venv
	@cmp -s spec/serve/requirements.txt $(OPENAI_CLIENT)/requirements.txt || { \
		$(PYTHON) -m venv $(OPENAI_CLIENT) && $(OPENAI_CLIENT)/bin/pip install --quiet -r spec/serve/requirements.txt && \
		cp spec/serve/requirements.txt $(OPENAI_CLIENT); }
	$(IN_TREE) $(OPENAI_CLIENT)/bin/python -B spec/serve/openai_client.py
