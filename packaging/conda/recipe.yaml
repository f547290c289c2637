# Wraps the tree that `make dist` built. packaging/wrap sets the variables.
package:
  name: rucx
  version: ${{ env.get("RUCX_VERSION") }}

build:
  number: 0
  script:
    # Not in lib/, where the files of the `ucx` package have the same names.
    - mkdir -p "$PREFIX/opt" "$PREFIX/bin"
    - cp -a "${{ env.get("RUCX_TREE") }}" "$PREFIX/opt/rucx"
    - ln -s ../opt/rucx/bin/rucx "$PREFIX/bin/rucx"
  dynamic_linking:
    # The libraries already find each other through $ORIGIN.
    binary_relocation: false

requirements:
  run:
    - __glibc >=2.17

about:
  summary: UCX's C ABI with a Rust core
  license: BSD-3-Clause
