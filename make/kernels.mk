# The programs that spec/kernels/kernels_spec.lua runs. `make test` runs `native`, which has the module's own objects.
# On x86, `make test-emulated` tries what the processor may lack: `avx512` through SIMDe, and `neon` under QEMU. That one
# links only the ops that the cases name, so it needs no BLIS for ARM.

EMULATION_PACKAGES = libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
AARCH64_CC ?= $(filter ccache,$(CC)) aarch64-linux-gnu-gcc

KERNEL_CASES = $(wildcard spec/kernels/*.c)
KERNEL_SOURCES = $(filter src/os/% src/base/% src/kernels/% src/tensor/% src/ops/%,$(CORE_SOURCES))
KERNEL_CFLAGS = $(REQUIRED_CFLAGS) -O1 -ffunction-sections -fdata-sections
# $(call kernel_objects,folder,instruction sets)
kernel_objects = $(KERNEL_SOURCES:%.c=$(1)/%.o) $(foreach isa,$(2),$(ISA_SOURCES:%.c=$(1)/%.$(isa).o))
link_kernels = @echo "link $@" && mkdir -p $(@D) && $(1) $^ -Wl,--gc-sections $(2) -pthread -lm -o $@
compile_kernels = @echo "cc $< ($(1))" && mkdir -p $(@D) && $(2) $(KERNEL_CFLAGS) -MMD -MP -c $< -o $@

.PHONY: test-emulated
test-prerequisites: $(BUILD)/kernels/native

test-emulated: test-packages
	@make/install-packages $(EMULATION_PACKAGES)
	@$(MAKE) $(SUBMAKE_FLAGS) all $(BUILD)/kernels/avx512 $(BUILD)/kernels/neon
	EMULATED_KERNELS=1 $(IN_TREE) $(BUSTED) spec/kernels

$(BUILD)/kernels/native: $(KERNEL_CASES:%.c=$(COMMON_BUILD)/obj/%.o) $(call kernel_objects,$(COMMON_BUILD)/obj,$(ISAS))
	$(call link_kernels,$(CC) $(CFLAGS),$(BLIS_LIBS))

$(BUILD)/kernels/avx512: $(KERNEL_CASES:%.c=$(BUILD)/simde/%.o) $(ISA_SOURCES:%.c=$(BUILD)/simde/%.o) \
		$(call kernel_objects,$(COMMON_BUILD)/obj,portable avx2)
	$(call link_kernels,$(CC),$(BLIS_LIBS))

$(BUILD)/simde/%.o: %.c
	$(call compile_kernels,emulated avx512,$(CC) -DLT_COMPILE_AVX512 -DLT_EMULATE_X86 -Wno-psabi)

$(BUILD)/kernels/neon: $(KERNEL_CASES:%.c=$(BUILD)/aarch64/%.o) \
		$(filter-out %/gemm.o,$(call kernel_objects,$(BUILD)/aarch64,portable neon))
	$(call link_kernels,$(AARCH64_CC) -static)

$(BUILD)/aarch64/%.o: %.c
	$(call compile_kernels,aarch64,$(AARCH64_CC))

$(BUILD)/aarch64/%.portable.o: %.c
	$(call compile_kernels,aarch64 portable,$(AARCH64_CC) $(ISA_FLAGS_portable))

$(BUILD)/aarch64/%.neon.o: %.c
	$(call compile_kernels,aarch64 neon,$(AARCH64_CC) $(ISA_FLAGS_neon))

-include $(shell find $(COMMON_BUILD)/obj/spec $(BUILD)/simde $(BUILD)/aarch64 -name '*.d' 2>/dev/null)
