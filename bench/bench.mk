# Benchmarks against upstream UCX. They need two idle cores, micromamba, ip and ss, and root or
# user namespaces. Tables and plots go to target/bench.
#
#   PARTS="floor race sweep hard crowd scale uct nccl gpu"   some of the parts
#   PARTS=verbs HOSTS=a,b                                two hosts with RDMA; see docs/verbs.md
#   FILTER=REGEX                                         some of their rows
#   QUICK=1                                              fewer and shorter runs, for tuning
#   BENCH_FLAGS="--sizes 1k:1m --pairs 5"                see bench/bench.py --help

.PHONY: bench

bench: stage $(GPU_DRIVER) ## Compare speed and cost with upstream UCX (PARTS=, FILTER=, QUICK=1)
	@STANDIN=$(abspath $(dir $(GPU_DRIVER))) python3 bench/bench.py $(STAGE) $(PARTS) \
		--out $(TARGET_DIR)/bench --filter '$(value FILTER)' $(if $(QUICK),--quick) $(BENCH_FLAGS)
