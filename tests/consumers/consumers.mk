# Real programs, built for upstream UCX, on this library. They come from conda-forge and PyPI on
# first use, and need micromamba, ip and ss, and root or user namespaces.
#
#   FILTER=REGEX       only cases whose TRANSPORT/NAME matches
#   MPI4PY=1           also mpi4py's test suite, under Open MPI and MPICH
#   UCXX_SOURCE=DIR    also the Python test suite in this checkout of UCXX 0.52
#   NIXL_SOURCE=DIR    also that in this checkout of NIXL
#   TEST_PREFIX=DIR    test that install instead of this tree's

.PHONY: test-consumers test-gpu

test-consumers: $(CTESTS_STAGE) $(STANDIN)/libcuda.so.1 ## Run MPIs, UCC, Dask, NIXL and UCX's tools (FILTER=, MPI4PY=1)
	@PYTHONPATH=bench python3 tests/consumers/consumers.py "$(CTESTS_PREFIX)" \
		--out $(TARGET_DIR)/consumers --standin $(STANDIN) \
		--filter '$(value FILTER)' $(if $(MPI4PY),--mpi4py) \
		$(UCXX_SOURCE:%=--ucxx-source %) $(NIXL_SOURCE:%=--nixl-source %)

test-gpu: $(CTESTS_STAGE) ## On a real GPU: its cases, timings, and the plugin under PyTorch (FILTER=)
	@$(MAKE) --no-print-directory REAL_GPU=1 test-gpu-cases
	@$(MAKE) --no-print-directory REAL_GPU=1 bench PARTS=gpu FILTER=
	@python3 tests/consumers/nccl_gpu.py "$(CTESTS_PREFIX)" $(if $(value FILTER),'$(value FILTER)')
