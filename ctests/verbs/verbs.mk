# The verbs transport: on a stand-in for libibverbs, and on Soft-RoCE in a virtual machine. Both need
# libibverbs-dev, and tools/rdma-vm names the other packages that it needs.
#
#   STANDIN_PARTS="unit counts gpu cases torture uct"              what to run on the stand-in
#   VERBS_PARTS="unit cases torture wire yama perftest mpi nccl"   and in the machine
#   FILTER=REGEX                                                   these cases in place of the usual sample

STANDIN_PARTS ?= unit counts gpu cases torture
VERBS_PARTS ?= unit cases torture wire yama perftest mpi nccl
OMPI_PREFIX ?= $(shell tools/peers ompi)
VERBS_OUT := $(CTESTS_OUT)/verbs
VERBS_PROGRAMS := $(patsubst ctests/%.c,$(CTESTS_OUT)/%,$(wildcard ctests/verbs/*.c))
FABRIC := $(VERBS_OUT)/standin/fabric
FABRIC_CC = $(CC) -std=gnu11 -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE=

VERBS_ENV = unit=$$($(CARGO) test --package rucx --lib --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))/\1/p') && \
	export UNIT=$$(realpath $$unit) CTESTS=$(abspath $(CTESTS_OUT)) PREFIX=$(CTESTS_PREFIX) \
		CUDA=$(abspath $(STANDIN)) FILTER='$(value FILTER)' RUN_FLAGS='$(RUN_FLAGS)'

.PHONY: test-verbs test-standin test-soft-roce

test-verbs: test-standin test-soft-roce ## Test the verbs transport in both of the next ways

test-standin: $(GPU_PROGRAMS) $(STANDIN)/libcuda.so.1
test-standin: $(CTESTS_PROGRAMS) $(VERBS_PROGRAMS) $(FABRIC) ## Test verbs on a stand-in for many kinds of device
	$(CARGO) test --package rucx --lib --quiet -- --ignored match_the_header
	@$(VERBS_ENV) && tools/fence $(abspath $(FABRIC)) $(CURDIR)/ctests/verbs/standin/run $(STANDIN_PARTS)

# The guest caches every file of the host's except those under its current folder.
test-soft-roce: $(CTESTS_PROGRAMS) $(VERBS_PROGRAMS) $(VERBS_OUT)/mpi ## Test verbs in a virtual machine
	@$(VERBS_ENV) OMPI=$(OMPI_PREFIX) && mkdir -p $(VERBS_OUT)/empty && cd $(VERBS_OUT)/empty && \
		$(CURDIR)/tools/rdma-vm $(CURDIR)/ctests/verbs/guest $(VERBS_PARTS)

$(FABRIC): $(wildcard ctests/verbs/standin/*.[ch])
	@mkdir -p $(@D)
	@$(FABRIC_CC) -shared -fPIC $(filter %/library.c,$^) -o $(@D)/libibverbs.so.1
	@$(FABRIC_CC) $(filter-out %/library.c %.h,$^) -o $@

$(VERBS_PROGRAMS): $(VERBS_OUT)/%: ctests/verbs/%.c $(CTESTS_OUT)/libsupport.a | $(CTESTS_STAGE)
	@mkdir -p $(@D)
	@$(CC) $(CTESTS_CFLAGS) $< $(filter %.o,$^) $(CTESTS_OUT)/libsupport.a $(CTESTS_LIBS) -o $@

$(VERBS_OUT)/gpudirect: $(GPU_SUPPORT)

$(VERBS_OUT)/mpi: tests/consumers/mpi.c
	@mkdir -p $(@D)
	@ompi=$(OMPI_PREFIX) && $(CC) -O2 -Wall -Wextra -Werror -DMAX_LOG=18 -isystem $$ompi/include $< \
		-L$$ompi/lib -Wl,-rpath,$$ompi/lib -lmpi -o $@

-include $(VERBS_PROGRAMS:=.d)
