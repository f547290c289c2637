# The simulator, the loom models and the fuzzers. docs/testing.md describes them.

SEEDS ?= 1000000
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))

.PHONY: simulate test-loom fuzz

simulate: ## Run a million seeds of the simulator (SEEDS=N, SEEDS=FROM..TO, or SEED=N for a trace)
	SEEDS=$(SEEDS) $(CARGO) test --profile simulate --test simulator -- --nocapture every_seed
	$(if $(SEED),,$(CARGO) test --profile simulate --test crowd -- --nocapture --ignored)

test-loom: ## Check the shared-memory ring and doorbell under loom
	$(CARGO) test --locked --manifest-path tests/loom/Cargo.toml --target-dir $(TARGET_DIR)/loom

# A peer may announce any length, and a failed allocation is an error that the worker handles.
fuzz: ## Fuzz each parser for FUZZ_SECONDS (needs nightly Rust and cargo-fuzz)
	set -e; for target in $(FUZZ_TARGETS); do \
	    ASAN_OPTIONS=allocator_may_return_null=1 $(CARGO) +nightly fuzz run $$target -- \
	        -max_total_time=$(FUZZ_SECONDS) -malloc_limit_mb=2147483647; \
	done
