"""Marks the wheel as fit for any Python 3 on glibc 2.17 or later."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Manylinux(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        arch = os.environ["RUCX_ARCH"]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_17_{arch}.manylinux2014_{arch}"
