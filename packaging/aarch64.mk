# The C tests on the release's build for 64-bit Arm, in an emulator. They need micromamba, and
# Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.

AARCH64_PREFIX := $(abspath $(TARGET_DIR)/prefix-aarch64)

# The cases that qemu-user 7.2 cannot run. It ignores a limit on the address space, so these would
# take all of the machine's memory:
EMULATOR_SKIPS := ucp/no_memory/.* default_follows_address_space
# It has no seccomp, no cross-memory attach, and a thread that keeps it from a new user namespace:
EMULATOR_SKIPS += cma_denied.* all_sizes_by_ring.* late_sandbox one_way_cma \
    .*put_to_stopped uct/processes uct/rma many_peers_unprivileged.* user_namespaces
# It cannot start another emulated program, or a thread in the forked child of a threaded one:
EMULATOR_SKIPS += nccl/patterns/.* ucs/log uct/ucx_info fork_child_reinits_cs
# It ignores MADV_REMOVE, so a mailbox's block is not empty for its next user:
EMULATOR_SKIPS += reconnects_pods
# These exceed their bound on memory there, which counts the emulator's own too:
EMULATOR_SKIPS += tcp/lifecycle/bounds/both_read_slowly.*

.PHONY: test-aarch64

test-aarch64: ## Build for aarch64, and run the C tests under qemu-aarch64 (FILTER=)
	+@packaging/portable aarch64 $(MAKE) --no-print-directory stage STAGE="$(AARCH64_PREFIX)"
	@$(MAKE) --no-print-directory test-c TEST_PREFIX="$(AARCH64_PREFIX)" CC=aarch64-linux-gnu-gcc \
	    RUN_FLAGS="--emulator 'qemu-aarch64 -L /usr/aarch64-linux-gnu' $(RUN_FLAGS) \
	        $(EMULATOR_SKIPS:%=--skip '%')"
