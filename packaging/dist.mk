# The binary packages. Each wraps one tree, which runs wherever it is put and needs only glibc 2.17.

ARCH ?= $(shell uname -m)
DIST := $(TARGET_DIR)/dist/$(ARCH)
DIST_NAME := rucx-$(VERSION)-linux-$(ARCH)
DIST_TREE := $(DIST)/$(DIST_NAME)

# `make` with the release's toolchain for ARCH, in a target folder of its own.
PORTABLE_MAKE = packaging/portable $(ARCH) $(MAKE) --no-print-directory DIST="$(DIST)"

.PHONY: dist dist-tree test-dist

dist: ## Build the tarball, .deb, RPM, conda package and wheel in target/dist (ARCH=aarch64)
	@rm -rf "$(DIST)"
	+@$(PORTABLE_MAKE) dist-tree
	tar -C "$(DIST)" --owner=0 --group=0 --sort=name -czf "$(DIST_TREE).tar.gz" $(DIST_NAME)
	packaging/wrap "$(DIST_TREE)" $(VERSION) $(ARCH) "$(DIST)"

dist-tree: build
	$(call install_tree,$(DIST_TREE))
	@install -D -m 644 -t "$(DIST_TREE)/share/doc/rucx" README.md
	@install -D -m 644 -t "$(DIST_TREE)/share/doc/rucx/docs" docs/*.md
	@install -D -m 644 -t "$(DIST_TREE)/share/rucx/demo" ctests/demo/*.[ch]
	@install -d "$(DIST_TREE)/libexec"
	@$(CC) -O2 -D_GNU_SOURCE -o "$(DIST_TREE)/libexec/rucx-demo" "$(DIST_TREE)"/share/rucx/demo/*.c \
	    -I"$(DIST_TREE)/include" -L"$(DIST_TREE)/lib" -Wl,-rpath,'$$ORIGIN/../lib' -lucp -lucs
	@$(STRIP) --strip-debug "$(DIST_TREE)/lib/$(CORE)" $(PROGRAMS:%="$(DIST_TREE)/bin/%")
	@chmod -R u=rwX,go=rX "$(DIST_TREE)"

test-dist: dist ## Install each package in a temporary folder, and run the demo from it
	packaging/check-dist "$(DIST)"
