# Wraps the tree that `make dist` built. packaging/wrap sets the variables.

# The libraries are off the loader's path, so they must not stand in for the system's UCX.
%global __provides_exclude_from ^/opt/rucx/
%global __requires_exclude ^lib(uc[ptsm]|rucx)[.]so
# The tree is finished: nothing is to be stripped, or added to it.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm since RHEL 7's reads this compression.
%global _binary_payload w1.xzdio

Name:    rucx
Version: %{getenv:RUCX_VERSION}
Release: 1
Summary: UCX's C ABI with a Rust core
License: BSD-3-Clause

%description
Runs programs built against UCX, such as Open MPI and MPICH, unchanged.
It installs in /opt/rucx and leaves the system's UCX in place.
Start a program on it with "rucx run".

%install
mkdir -p %{buildroot}/opt %{buildroot}/usr/bin
cp -a "$RUCX_TREE" %{buildroot}/opt/rucx
ln -s ../../opt/rucx/bin/rucx %{buildroot}/usr/bin/rucx

%files
/opt/rucx
/usr/bin/rucx
