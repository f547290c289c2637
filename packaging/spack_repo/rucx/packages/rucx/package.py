"""The recipe for Spack 1.0 or later. docs/install.md shows how to use it."""

from pathlib import Path

from spack.package import depends_on, license, requires, version
from spack_repo.builtin.build_systems.makefile import MakefilePackage


class Rucx(MakefilePackage):  # type: ignore[misc]
    """UCX's C ABI with a Rust core. Programs built for UCX run on it with `rucx run`."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("BSD-3-Clause")
    version("main", branch="main")

    requires("platform=linux")
    depends_on("c", type="build")
    depends_on("rust@1.93:", type="build")

    @property
    def install_targets(self) -> list[str]:
        return ["install", f"PREFIX={self.prefix}"]
