# GPU memory. Everything runs on the stand-in driver, or with REAL_GPU=1 on NVIDIA's.
# FILTER, TRANSPORTS, TEST_PREFIX and UPSTREAM are as for the other C tests.

include ctests/gpu/standin/standin.mk

GPU_OUT := $(CTESTS_OUT)/gpu
GPU_PROGRAMS := $(patsubst ctests/%.c,$(CTESTS_OUT)/%,$(wildcard ctests/gpu/*.c))
GPU_SUPPORT := $(patsubst ctests/%.c,$(CTESTS_OUT)/%.o,$(wildcard ctests/gpu/support/*.c))
GPU_DRIVER := $(if $(REAL_GPU),,$(STANDIN)/libcuda.so.1)
GPU_ENV := $(if $(REAL_GPU),,LD_LIBRARY_PATH=$(abspath $(STANDIN)))
GPU_PLAIN_CC = $(CC) -std=gnu11 -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE= -Ictests

.PHONY: test-gpu-cases test-cuda-header gpu-facts bench-gpu-driver

test-gpu-cases: TRANSPORTS = shm=sm,self,cuda_copy,cuda_ipc tcp=tcp,self,cuda_copy
test-gpu-cases: $(GPU_PROGRAMS) $(GPU_DRIVER) ## Test UCP with GPU memory (FILTER=, REAL_GPU=1)
	@$(GPU_ENV) $(CTESTS_RUN) --filter '$(value FILTER)' $(GPU_PROGRAMS)

test-cuda-header: ## Check the table of driver calls against NVIDIA's cuda.h (CUDA_INCLUDE=DIR)
	CPATH=$(or $(CUDA_INCLUDE),/usr/local/cuda/include) \
		$(CARGO) test --lib --quiet -- --ignored agree_with_cuda_h

gpu-facts: $(GPU_OUT)/print-facts $(GPU_DRIVER) ## Print what the driver answers at its edges (REAL_GPU=1)
	@$(GPU_ENV) $<

bench-gpu-driver: $(GPU_OUT)/time-driver ## Time NVIDIA's driver; needs a GPU and CUDA 13 (TOPICS=)
	@$< $(TOPICS)

$(GPU_SUPPORT): $(CTESTS_OUT)/%.o: ctests/%.c | $(CTESTS_STAGE)
	@mkdir -p $(@D)
	@$(CC) $(CTESTS_CFLAGS) -c $< -o $@

$(GPU_PROGRAMS): $(CTESTS_OUT)/%: ctests/%.c $(GPU_SUPPORT) $(CTESTS_OUT)/libsupport.a
	@$(CC) $(CTESTS_CFLAGS) $< $(GPU_SUPPORT) $(CTESTS_OUT)/libsupport.a $(CTESTS_LIBS) -o $@

$(GPU_OUT)/print-facts: $(wildcard ctests/gpu/facts/*.[ch])
$(GPU_OUT)/time-driver: $(wildcard bench/gpu/*.[ch])
$(GPU_OUT)/print-facts $(GPU_OUT)/time-driver: $(wildcard ctests/gpu/support/driver.[ch])
	@mkdir -p $(@D)
	@$(GPU_PLAIN_CC) $(filter %.c,$^) -ldl -o $@

-include $(GPU_PROGRAMS:=.d) $(GPU_SUPPORT:.o=.d)
