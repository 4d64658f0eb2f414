"""Compiles the C that does not depend on a spec while the package is installed, so that a first run is quick."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Prebuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from epic.labs.library import object_files
        from epic.support.errors import ToolError
        from epic.support.native import PREBUILT

        with tempfile.TemporaryDirectory() as cache:
            os.environ["EPICC_CACHE"] = cache  # Whoever installs may not be who runs it.
            try:
                wanted = {each.parent.name: each.parent for each in object_files()}
            except ToolError as error:  # Compiling a spec needs no C, and a run will meet the same error.
                self.app.display_warning(f"The C library is left for the first run to build: {error}")
                return
            PREBUILT.mkdir(exist_ok=True)
            present = {each.name for each in PREBUILT.iterdir()}
            for name in present - wanted.keys():
                shutil.rmtree(PREBUILT / name)
            for name in wanted.keys() - present:
                with tempfile.TemporaryDirectory(dir=PREBUILT) as scratch:  # So that none is ever seen half copied.
                    shutil.copytree(wanted[name], f"{scratch}/{name}")
                    os.rename(f"{scratch}/{name}", PREBUILT / name)
        if version != "editable":
            build_data["force_include"][str(PREBUILT)] = "epic/prebuilt"
