# The binary packages: a tarball that runs wherever it is unpacked, and a Debian package.

VERSION := $(shell sed -n '/^version = / { s/.*"\(.*\)"/\1/p; q; }' Cargo.toml)
DIST := $(TARGET_DIR)/dist
DIST_NAME := rucx-$(VERSION)-linux-$(shell uname -m)
DIST_TREE := $(DIST)/$(DIST_NAME)

.PHONY: dist test-dist

dist: build ## Build the tarball and the .deb in target/dist
	@rm -rf "$(DIST)"
	$(call install_tree,$(DIST_TREE))
	@install -D -m 644 -t "$(DIST_TREE)/share/doc/rucx" $(wildcard README.md) LICENSE
	@install -D -m 644 -t "$(DIST_TREE)/share/doc/rucx/docs" docs/*.md
	@install -D -m 644 -t "$(DIST_TREE)/share/rucx/demo" ctests/demo/*.[ch]
	@install -d "$(DIST_TREE)/libexec"
	$(CC) -O2 -D_GNU_SOURCE -o "$(DIST_TREE)/libexec/rucx-demo" "$(DIST_TREE)"/share/rucx/demo/*.c \
	    -I"$(DIST_TREE)/include" -L"$(DIST_TREE)/lib" -Wl,-rpath,'$$ORIGIN/../lib' -lucp -lucs
	@strip --strip-debug "$(DIST_TREE)/lib/$(CORE)" $(PROGRAMS:%="$(DIST_TREE)/bin/%")
	@chmod -R u=rwX,go=rX "$(DIST_TREE)"
	tar -C "$(DIST)" --owner=0 --group=0 --sort=name -czf "$(DIST_TREE).tar.gz" $(DIST_NAME)
	packaging/build-deb "$(DIST_TREE)" $(VERSION) "$(DIST)"

test-dist: dist ## Run the demo from the tarball, the .deb and a fresh clone
	packaging/check-dist "$(DIST_TREE).tar.gz" "$(DIST)"/*.deb
