# lunatensor.mpi, which a state with the backend "mpi" loads. It is built if pkg-config finds an MPI. Their ABIs differ,
# so it works only under that MPI's mpiexec: MPI_PACKAGE=mpich or MPI_PACKAGE=ompi-c chooses.

MPI_PACKAGE ?= $(firstword $(foreach name,mpi-c mpich ompi-c,$(shell pkg-config --exists $(name) 2>/dev/null && echo $(name))))
MPI_LIBS ?= $(if $(MPI_PACKAGE),$(shell pkg-config --libs $(MPI_PACKAGE)))
MPI_CFLAGS ?= $(if $(MPI_PACKAGE),$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(MPI_PACKAGE))))
MPI_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard src/mpi/*.c))
LINT_CFLAGS += $(MPI_CFLAGS)

# An Open MPI that is there already is tested instead.
TEST_PACKAGES += $(shell pkg-config --exists ompi-c 2>/dev/null || echo mpich libmpich-dev)

ifneq ($(MPI_LIBS),)
MODULES += $(BUILD)/lib/lunatensor/mpi.so
all: $(BUILD)/lib/lunatensor/mpi.so
endif

$(MPI_OBJECTS): REQUIRED_CFLAGS += $(MPI_CFLAGS)

$(BUILD)/lib/lunatensor/mpi.so: $(MPI_OBJECTS) $(filter $(COMMON_BUILD)/obj/src/os/% $(COMMON_BUILD)/obj/src/base/%,$(CORE_OBJECTS))
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ -Wl,--as-needed $(MPI_LIBS) -lm -o $@

-include $(MPI_OBJECTS:.o=.d)
