# One core library, and small libraries that give it UCX's names.
#
#   librucx.so.0       the core: all the code and all the state
#   libuc{p,t,s,m}.so.0  empty; they have upstream's SONAMEs and need the core
#   libuc{p,t,s,m}.so    for the linker: dummy definitions under the same SONAMEs, so that a program
#                        records upstream's names and runs on either library

CORE := librucx.so.0
FACES := ucp uct ucs ucm
SHIMS := $(OUT)/shims
PROGRAMS := $(notdir $(wildcard programs/src/bin/*))

SHIM_LIBS := $(FACES:%=$(SHIMS)/lib%.so) $(FACES:%=$(SHIMS)/lib%.so.0) \
             $(SHIMS)/libucs_signal.so.0 $(SHIMS)/libnccl-net-rucx.so $(SHIMS)/librucx-audit.so

# $(call link_shim,SONAME,FLAGS) compiles the C on standard input into $@.
link_shim = $(CC) -shared -fPIC -x c - -x none -o $@ -Wl,-soname,$1 \
            -Wl,--enable-new-dtags,-rpath,'$$ORIGIN' $2 $(LDFLAGS)
NEED_CORE = -Wl,--push-state,--no-as-needed $(OUT)/librucx.so -Wl,--pop-state
FILTER_CORE = -Wl,--filter,$(CORE)

.PHONY: build core install stage

build: $(SHIM_LIBS)

core:
	$(CARGO) build --profile $(PROFILE)

# Rewritten only when the exports change, so that the shims are seldom relinked.
$(SHIMS)/exports: core
	@mkdir -p $(@D)
	@nm --dynamic --defined-only --portability --radix=d $(OUT)/librucx.so > $@.nm
	@awk '{ print $$1, ($$2 == "T" ? "function" : $$4 + 0) }' $@.nm > $@.new
	@cmp -s $@.new $@ || mv $@.new $@

$(SHIMS)/libuc%.so: $(SHIMS)/exports packaging/dummies.awk packaging/install.mk
	@awk -v prefix=uc$*_ -f packaging/dummies.awk $< | $(call link_shim,$(@F).0,$(FILTER_CORE))

$(SHIMS)/libuc%.so.0: packaging/install.mk | $(SHIMS)/exports
	@$(call link_shim,$(@F),$(NEED_CORE)) < /dev/null

$(SHIMS)/libnccl-net-rucx.so: packaging/nccl.c packaging/install.mk | $(SHIMS)/exports
	@$(call link_shim,$(@F),-Wall -Wextra -Werror $(NEED_CORE)) < $<

# For `rucx run`. It has no libc, so the compiler must not add calls to it.
$(SHIMS)/librucx-audit.so: packaging/audit.c
	@mkdir -p $(@D)
	@$(CC) -shared -fPIC -O1 -Wall -Wextra -Werror -ffreestanding -fno-stack-protector -nostdlib \
	    -Wl,--no-undefined -o $@ $<

# $(call install_tree,DIR). Unchanged files keep their times, so their users are not rebuilt.
define install_tree
	@install -C -D $(OUT)/librucx.so "$1/lib/$(CORE)"
	@install -C -t "$1/lib" $(SHIM_LIBS)
	@ln -sf libucs_signal.so.0 "$1/lib/libucs_signal.so"
	@$(foreach program,$(PROGRAMS),install -C -D -t "$1/bin" $(OUT)/$(program) &&) true
	@install -C -D -m 644 -t "$1/lib/pkgconfig" packaging/pkgconfig/*.pc
	@install -C -D -m 644 -t "$1/lib/cmake/ucx" cmake/*.cmake
	@install -C -D -m 644 packaging/modulefile "$1/share/modulefiles/rucx/$(VERSION)"
	@install -C -D -m 644 -t "$1/share/doc/rucx" LICENSE
	@$(foreach dir,$(sort $(dir $(shell find include -name '*.h'))), \
	    install -C -D -m 644 -t "$1/$(dir)" $(dir)*.h &&) true
endef

# The shell does not expand the tilde of `make install PREFIX=~/rucx` inside quotes.
install: build ## Install into PREFIX, below DESTDIR if that is set
	$(call install_tree,$(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(HOME)$(PREFIX:~/%=/%),$(PREFIX)))
	@echo "Installed in $(DESTDIR)$(PREFIX)"

stage: build ## Install into STAGE, where the tests and benchmarks look
	$(call install_tree,$(STAGE))
