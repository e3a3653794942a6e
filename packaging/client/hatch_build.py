"""Takes the `muster` package from the repository's root. An unpacked sdist has its own copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedPackage(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "muster").is_dir():
            build_data["force_include"][str(root.parents[1] / "muster")] = "muster"
