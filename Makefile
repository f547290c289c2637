# `make help` lists the targets and variables.

PREFIX ?= /opt/rucx
PROFILE ?= release
CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
STAGE ?= $(abspath $(TARGET_DIR)/prefix)

VERSION := $(shell sed -n '/^version = / { s/.*"\(.*\)"/\1/p; q; }' Cargo.toml)

# Where cargo puts this profile's output.
OUT := $(TARGET_DIR)/$(CARGO_BUILD_TARGET:%=%/)$(patsubst dev,debug,$(PROFILE))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all help test test-rust headers clean

all: build ## Build the libraries and programs

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sort | \
	    awk -F ':.*## ' '{ printf "  %-19s %s\n", $$1, $$2 }'
	@echo
	@echo '  PREFIX=$(PREFIX)  DESTDIR=  PROFILE=release|quick|dev  STAGE=$(STAGE)'

test: test-rust ## Run the Rust tests, then the C tests
	@$(MAKE) --no-print-directory test-compatibility test-c test-gpu-cases

test-rust: ## Run the Rust tests
	$(CARGO) test --workspace

headers: ## Regenerate include/ from src/abi
	$(CARGO) run --quiet --package rucx-headers

clean: ## Remove everything that was built
	$(CARGO) clean

include packaging/install.mk
include packaging/checks.mk
include packaging/dist.mk
include packaging/aarch64.mk
include tests/tests.mk
-include ctests/ctests.mk
-include ctests/gpu/gpu.mk
-include ctests/verbs/verbs.mk
-include bench/bench.mk
include tests/consumers/consumers.mk
