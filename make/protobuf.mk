# lunatensor.protobuf, which writes ONNX files and TensorBoard's events. It is built if protobuf-c, its compiler and
# ONNX's schema are there.

PROTOC_C ?= $(shell command -v protoc-c)
ONNX_SCHEMA ?= $(wildcard /usr/include/onnx/onnx.proto)
PROTOBUF_LIBS ?= $(shell pkg-config --libs libprotobuf-c 2>/dev/null)
PROTOBUF_CFLAGS ?= $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libprotobuf-c 2>/dev/null))

SCHEMAS = $(BUILD)/schemas
SCHEMA_SOURCES = $(SCHEMAS)/onnx.pb-c.c $(SCHEMAS)/event.pb-c.c
PROTOBUF_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,src/protobuf/protobuf.c $(SCHEMA_SOURCES))
LINT_CFLAGS += $(PROTOBUF_CFLAGS) -isystem $(SCHEMAS)
BUILD_PACKAGES += libprotobuf-c-dev protobuf-c-compiler libonnx-dev

ifneq ($(and $(PROTOBUF_LIBS),$(PROTOC_C),$(ONNX_SCHEMA)),)
MODULES += $(BUILD)/lib/lunatensor/protobuf.so
all: $(BUILD)/lib/lunatensor/protobuf.so
endif

$(SCHEMAS)/onnx.pb-c.c: $(ONNX_SCHEMA)
$(SCHEMAS)/event.pb-c.c: src/protobuf/event.proto
$(SCHEMA_SOURCES):
	@echo "protoc-c $^"
	@mkdir -p $(@D) && $(PROTOC_C) --proto_path=$(dir $^) --c_out=$(@D) $^

$(PROTOBUF_OBJECTS): REQUIRED_CFLAGS += $(PROTOBUF_CFLAGS) -isystem $(SCHEMAS)
$(PROTOBUF_OBJECTS): $(SCHEMA_SOURCES)

tidy/src/protobuf/protobuf.c: $(SCHEMA_SOURCES)
	@$(call tidy,src/protobuf/protobuf.c)

$(BUILD)/lib/lunatensor/protobuf.so: $(PROTOBUF_OBJECTS)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(PROTOBUF_LIBS) -o $@

-include $(PROTOBUF_OBJECTS:.o=.d)
