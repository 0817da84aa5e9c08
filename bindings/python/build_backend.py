"""pip's way into the build: scikit-build-core, with what this machine lacks of Keel's needs."""

import os
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "prepare_metadata_for_build_wheel",
]

SETUP = Path(__file__).resolve().parents[2] / "scripts/setup.sh"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    # pip has no terminal for sudo to ask on, so only root installs; others are told the command.
    mode = "--system-only" if os.geteuid() == 0 else "--check"
    listed = subprocess.run([SETUP, mode], stdout=subprocess.PIPE, text=True, check=True).stdout
    return [*build.get_requires_for_build_wheel(config_settings), *listed.split()]
