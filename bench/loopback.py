"""A camera on loopback, whose frames show their own numbers, and a model to read them.

It serves H.264 by RTSP and Motion JPEG by HTTP, and can be stopped and started again.
"""

import base64
import contextlib
import re
import socket
import socketserver
import struct
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

BITS = 10
# Those that make `keel classify` give each bit of a frame's number.
READER_FLAGS = f"--scores=probabilities --resize=stretch --mean=0 --std=1 --top={BITS}".split()

DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=Camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def write_reader(path: Path, layers: int = 0) -> Path:
    """Each of the `layers` is a convolution that only takes time."""
    node = helper.make_node
    weights = {
        "first": np.full((64, 3, 3, 3), 0.01, np.float32),
        "next": np.random.default_rng(0).normal(0, 0.06, (64, 64, 3, 3)).astype(np.float32),
        "little": np.float32(1e-12),
    }
    side = 16 * BITS
    nodes = [node("Conv", ["image", "first"], ["x0"])]
    for layer in range(layers):
        nodes += [
            node("Conv", [f"x{layer}", "next"], [f"y{layer}"], pads=[1] * 4),
            node("Tanh", [f"y{layer}"], [f"x{layer + 1}"]),
        ]
    nodes += [
        node("ReduceMean", [f"x{layers}"], ["mean"], keepdims=0),
        node("Mul", ["mean", "little"], ["nothing"]),
        node("AveragePool", ["image"], ["bars"], kernel_shape=[side, 16], strides=[side, 16]),
        node("ReduceMean", ["bars"], ["bits"], axes=[1, 2], keepdims=0),
        node("Add", ["bits", "nothing"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "reader",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, BITS])],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def number_in(answer: Mapping[str, Any]) -> int:
    return sum(1 << bit["class"] for bit in answer["classes"] if bit["score"] > 0.5)


def encoded(count: int, size: tuple[int, int], *options: str) -> bytes:
    """Frames whose bars are the bits of their numbers."""
    bars = (np.arange(count)[:, None] >> np.arange(BITS) & 1).astype(np.uint8) * 255
    source = f"-f rawvideo -pix_fmt gray -s {BITS}x1 -r 30 -i pipe:0".split()
    scale = f"-vf scale={size[0]}:{size[1]}:flags=neighbor".split()
    command = ["ffmpeg", "-v", "error", *source, *scale, *options, "pipe:1"]
    return subprocess.check_output(command, input=bars.tobytes())


class Camera:
    """Each connection starts at frame 0, and after `count` frames the numbers repeat."""

    def __init__(self, scheme: str, count: int, size: tuple[int, int], password: str = "") -> None:
        self.scheme = scheme
        self.password = password
        self.sent: dict[int, float] = {}  # When each number last was, by `time.monotonic`.
        self.port = 0
        if scheme == "rtsp":
            options = "-pix_fmt yuv420p -c:v libx264 -tune zerolatency -g 30 -x264-params aud=1"
            stream = encoded(count, size, *options.split(), "-f", "h264")
            self.frames = re.split(rb"\0\0\0\x01\x09.", stream, flags=re.DOTALL)[1:]
        else:
            stream = encoded(count, size, "-pix_fmt", "yuvj420p", "-f", "mjpeg")
            self.frames = re.findall(rb"\xff\xd8.*?\xff\xd9", stream, flags=re.DOTALL)

    @property
    def address(self) -> str:
        user = f"user:{self.password}@" if self.password else ""
        return f"{self.scheme}://{user}127.0.0.1:{self.port}/live"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On the same port each time."""
        stopped = threading.Event()

        def serve(client: socket.socket, *_: object) -> Any:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):
                if self._greet(client):
                    self._send_frames(client, stopped)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = True

        with Server(("127.0.0.1", self.port), serve) as server:
            self.port = server.server_address[1]
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                yield
            finally:
                stopped.set()
                server.shutdown()

    def _greet(self, client: socket.socket) -> bool:
        """Answers requests, and says whether one of them asks for frames."""
        credentials = base64.b64encode(f"user:{self.password}".encode()).decode()
        while request := client.recv(4096).decode():
            method, status, headers, body = request.split()[0], "200 OK", "Session: 1\r\n", ""
            if self.password and credentials not in request:
                status, headers = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
            elif method == "GET":
                headers = "Content-Type: multipart/x-mixed-replace;boundary=frame\r\n"
            elif method == "DESCRIBE":
                body = DESCRIPTION
                headers = f"Content-Type: application/sdp\r\nContent-Length: {len(body)}\r\n"
            elif method == "SETUP":
                headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            headers += "".join(re.findall(r"CSeq: \d+\r\n", request))
            client.sendall(f"{self.scheme.upper()}/1.0 {status}\r\n{headers}\r\n{body}".encode())
            if method in ("GET", "PLAY") and status == "200 OK":
                return True
        return False

    def _send_frames(self, client: socket.socket, stopped: threading.Event) -> None:
        start, count, packets = time.monotonic(), 0, 0
        while not stopped.wait(start + count / 30 - time.monotonic()):
            number = count % len(self.frames)
            frame = self.frames[number]
            self.sent[number] = time.monotonic()
            if self.scheme == "http":
                heading = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(frame)}"
                client.sendall(heading.encode() + b"\r\n\r\n" + frame + b"\r\n")
            else:
                # RFC 6184, with a packet for each unit, in RTSP's own connection (RFC 2326).
                units = re.split(rb"\0?\0\0\x01", frame)[1:]
                for position, unit in enumerate(units, 1):
                    kind = 96 | (position == len(units)) << 7
                    packet = struct.pack(">BBHII", 0x80, kind, packets % 65536, count * 3000, 1)
                    client.sendall(b"$\0" + struct.pack(">H", 12 + len(unit)) + packet + unit)
                    packets += 1
            count += 1
