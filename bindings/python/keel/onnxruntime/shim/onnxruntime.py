"""With this folder on the path, `import onnxruntime` gives Keel's.

The folder also has the metadata of ONNX Runtime's distributions, which libraries look for before
they import it, or install it. Those are .egg-info files, as scikit-build-core leaves any .dist-info
folder out of a wheel.
"""

import sys
from pathlib import Path

import keel.onnxruntime
from keel.onnxruntime import *  # noqa: F403
from keel.onnxruntime import __version__, capi  # noqa: F401

# Keel's `capi` comes first. The parts of an installed ONNX Runtime that are plain Python, such as
# `quantization`, are found after it, and so make their sessions with Keel.
_installed = [Path(folder, "onnxruntime") for folder in sys.path]
__path__ = [
    *keel.onnxruntime.__path__,
    *[str(package) for package in _installed if (package / "capi").is_dir()][:1],
]
