"""Prints the seconds that ONNX Runtime takes from a model's file to its first answer.

Takes the arguments of ort_peer.py, whose folder must be on PYTHONPATH.
"""

import importlib
import sys
import time


def main() -> None:
    peer = importlib.import_module("ort_peer")
    model, threads, *paths = sys.argv[1:]
    inputs = [peer.load(path) for path in paths]
    options = peer.onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    options.log_severity_level = 3
    began = time.perf_counter()
    session = peer.onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    session.run(None, dict(zip((each.name for each in session.get_inputs()), inputs, strict=True)))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main()
