# lunatensor.core: every folder of src/ but the optional modules.

TARGET := $(shell $(CC) -dumpmachine)
MULTIARCH := $(shell $(CC) -print-multiarch 2>/dev/null)

SYSTEM = $(if $(findstring mingw,$(TARGET)),windows,$(if $(findstring -apple-,$(TARGET))$(findstring macos,$(TARGET)),macos,linux))

# The serial archive lets us choose BLIS's kernel, and keeps OpenMP out of the host. A shared BLIS works too.
# With BLIS=none, the kernels of the linear layers do its work.
BLIS_ARCHIVE ?= $(wildcard $(BLIS_ROOT)/usr/lib/$(MULTIARCH)/blis-serial/libblis.a)
ifeq ($(BLIS),none)
BLIS_ARCHIVE =
else ifneq ($(BLIS_ARCHIVE),)
BLIS_CFLAGS ?= -isystem $(BLIS_ROOT)/usr/include/$(MULTIARCH)/blis-serial -DLT_BLIS_STATIC
BLIS_LIBS ?= $(BLIS_ARCHIVE)
else
BLIS_CFLAGS ?= $(addprefix -isystem ,$(BLIS_INCDIR) $(BLIS_INCDIR:=/blis))
BLIS_LIBS ?= $(addprefix -L,$(BLIS_LIBDIR)) -lblis
endif

# LuaRocks replaces CFLAGS, so what the build cannot do without stands apart.
REQUIRED_CFLAGS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -fPIC -fvisibility=hidden -fno-math-errno -ffp-contract=off \
	-pthread -Isrc $(LUA_CFLAGS) $(BLIS_CFLAGS) $(SYSTEM_CFLAGS_$(SYSTEM))
SYSTEM_CFLAGS_macos = -D_DARWIN_C_SOURCE
# Windows aligns the stack to 16 bytes only, and GCC would spill wider vectors with aligned moves (its bug 54412).
# It also checks formats against Microsoft's printf, which is not the one that is linked.
SYSTEM_CFLAGS_windows = -Wa,-muse-unaligned-vector-move -D__USE_MINGW_ANSI_STDIO -Wno-format

MODULE_LDFLAGS = $(LIBFLAG) -pthread $(SYSTEM_LDFLAGS_$(SYSTEM))
# Workers may be inside the module when lua_close unloads it, hence nodelete. Elsewhere src/os sees to that.
SYSTEM_LDFLAGS_linux = -Wl,-z,nodelete -Wl,--exclude-libs,ALL
SYSTEM_LDFLAGS_macos = -undefined dynamic_lookup
SYSTEM_LDFLAGS_windows = -static

CORE_LIBS = $(BLIS_LIBS) -lyajl -lpcre2-8 -lutf8proc $(SYSTEM_LIBS)
SYSTEM_LIBS = -lm $(if $(filter macos,$(SYSTEM)),-liconv) $(if $(filter windows,$(SYSTEM)),-lbcrypt)

# Each file of src/kernels/isa is compiled once for each instruction set.
ISAS = portable $(if $(filter x86_64-%,$(TARGET)),avx2 avx512) $(if $(filter aarch64-% arm64-%,$(TARGET)),neon)
ISA_FLAGS_portable = -DLT_COMPILE_PORTABLE
ISA_FLAGS_avx2 = -DLT_COMPILE_AVX2 -mavx2 -mfma -mf16c -mprfchw
ISA_FLAGS_avx512 = -DLT_COMPILE_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mprfchw
ISA_FLAGS_neon = -DLT_COMPILE_NEON

ISA_SOURCES = $(wildcard src/kernels/isa/*.c)
OS_SOURCE = $(wildcard src/os/$(if $(filter windows,$(SYSTEM)),windows,posix)*.c)
UNUSED_GEMM = src/kernels/gemm$(if $(filter none,$(BLIS)),,_panels).c
CORE_SOURCES = $(OS_SOURCE) $(filter-out $(UNUSED_GEMM),\
	$(wildcard $(patsubst %,src/%/*.c,base kernels tensor ops exec text text/grammar bind)))
CORE_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter src/bind/%,$(CORE_SOURCES))) \
	$(patsubst %.c,$(COMMON_BUILD)/obj/%.o,$(filter-out src/bind/%,$(CORE_SOURCES))) \
	$(foreach isa,$(ISAS),$(ISA_SOURCES:%.c=$(COMMON_BUILD)/obj/%.$(isa).o))
COMPILE = mkdir -p $(@D) && $(CC) $(REQUIRED_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# Everything that `make install` copies from $(BUILD)/lib/lunatensor. Optional modules add themselves.
MODULES = $(BUILD)/lib/lunatensor/core.so
all: $(MODULES)

$(BUILD)/lib/lunatensor/core.so: $(CORE_OBJECTS)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(CORE_LIBS) -o $@

$(BUILD)/obj/%.o: %.c
	@echo "cc $<"
	@$(COMPILE)

ifneq ($(COMMON_BUILD),$(BUILD))
$(COMMON_BUILD)/obj/%.o: %.c
	@echo "cc $<"
	@$(COMPILE)
endif

define isa_rule
$$(COMMON_BUILD)/obj/%.$(1).o: %.c
	@echo "cc $$< ($(1))"
	@$$(COMPILE) $$(ISA_FLAGS_$(1))
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

-include $(CORE_OBJECTS:.o=.d)
