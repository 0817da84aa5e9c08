"""With this folder on the path, `import onnxruntime` gives Keel's."""

import sys

import keel.onnxruntime

sys.modules[__name__] = keel.onnxruntime
