# lunatensor.lapack, which lt.linalg loads on first use. It is built if pkg-config finds LAPACKE.

LAPACK_LIBS ?= $(shell pkg-config --libs lapacke 2>/dev/null)
LAPACK_CFLAGS ?= $(patsubst -I%,-isystem %,$(shell pkg-config --cflags lapacke 2>/dev/null))
LAPACK_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard src/lapack/*.c))
LINT_CFLAGS += $(LAPACK_CFLAGS)
BUILD_PACKAGES += liblapacke-dev

ifneq ($(LAPACK_LIBS),)
MODULES += $(BUILD)/lib/lunatensor/lapack.so
all: $(BUILD)/lib/lunatensor/lapack.so
endif

$(LAPACK_OBJECTS): REQUIRED_CFLAGS += $(LAPACK_CFLAGS)

$(BUILD)/lib/lunatensor/lapack.so: $(LAPACK_OBJECTS) \
		$(filter %/src/base/status.o %/src/tensor/dtype.o %/src/tensor/tensor.o %/src/ops/op.o,$(CORE_OBJECTS))
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(LAPACK_LIBS) -lm -o $@

-include $(LAPACK_OBJECTS:.o=.d)
