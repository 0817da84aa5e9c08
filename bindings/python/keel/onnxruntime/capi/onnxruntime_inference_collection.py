from keel.onnxruntime.binding import IOBinding, OrtDevice, OrtValue
from keel.onnxruntime.session import InferenceSession

Session = InferenceSession
__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
