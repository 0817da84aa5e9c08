import io
import os
import re
import zipfile

import numpy as np
import pytest

from models import identity, unknown_operators, write_npy

COMMANDS = ["run", "bench", "plan", "inspect", "check"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def run_words(conv):
    return "run", conv.model, "-i", conv.input, "-o", "out"


def test_truncated_file(keel, conv):
    conv.model.write_bytes(conv.model.read_bytes()[:500])
    assert "conv.onnx" in keel.error("invalid_model", *run_words(conv))


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}q")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("net.pt", zipped(), "PyTorch"),
        ("old.pth", b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        ("arrays.npz", zipped(), "NumPy archive"),
        ("net.safetensors", b'\x02\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "picture"),
        ("net.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named_as_that(keel, conv, tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    assert kind in keel.error("invalid_model", "inspect", name)
    assert kind in keel.error("invalid_input", "run", conv.model, "-i", name, "-o", "out")


def test_a_folder_must_have_one_model(keel, conv, tmp_path):
    assert keel.json("inspect", ".") == keel.json("inspect", conv.model)
    (tmp_path / "other.onnx").write_bytes(conv.model.read_bytes())
    assert "2 models" in keel.error("invalid_input", "inspect", ".")
    (tmp_path / "empty").mkdir()
    assert "no .onnx file" in keel.error("invalid_model", "inspect", "empty")


def test_unknown_operators_are_all_listed(keel, tmp_path):
    write_npy(tmp_path / "x.npy", np.float32([1, 2]))
    message = keel.error(
        "unsupported", "run", unknown_operators(tmp_path), "-i", "x.npy", "-o", "."
    )
    assert "Frobnicate" in message
    assert "Defenestrate" in message


@pytest.mark.parametrize(
    "array",
    [np.zeros((2, 4, 16, 16), "f4"), np.zeros((3, 16, 16), "f4"), np.zeros((2, 3, 16, 16), "f8")],
    ids=["extent", "rank", "type"],
)
def test_wrong_input(keel, conv, array):
    write_npy(conv.input, array)
    assert '"image"' in keel.error("invalid_input", *run_words(conv))


def test_budget_too_small_names_the_node_and_the_least_budget(keel, conv):
    message = keel.error("out_of_memory", *run_words(conv), "--memory", 1000)
    assert re.search("stem|activation", message)
    least = int(re.search(r"needs (\d+) bytes", message)[1])
    assert keel.json(*run_words(conv), "--memory", least)["peak_bytes"] <= least


def test_cuda_without_a_gpu(keel, conv):
    message = keel.error("device_unavailable", *run_words(conv), "--device", "cuda", env=NO_GPU)
    assert re.search("driver|GPU", message)


def test_a_failed_run_keeps_earlier_outputs(keel, conv, tmp_path):
    keel.text(*run_words(conv))
    before = (tmp_path / "out/output_0.npy").read_bytes()
    conv.input.write_bytes(conv.input.read_bytes()[:-1])
    assert "image.npy" in keel.error("invalid_input", *run_words(conv))
    assert (tmp_path / "out/output_0.npy").read_bytes() == before


def test_files_that_cannot_be_used_are_named(keel, conv, tmp_path):
    assert "absent.onnx" in keel.error("io", "inspect", "absent.onnx")
    assert "absent.npy" in keel.error("io", "run", conv.model, "-i", "absent.npy", "-o", "out")
    (tmp_path / "out").write_text("a file")
    assert 'folder "out"' in keel.error("io", *run_words(conv))


def test_a_closed_pipe_is_an_error_and_no_signal(keel, conv):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert "standard output" in keel.error("io", "inspect", conv.model, stdout=pipe)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "command"),
        ("rnu m.onnx -o out", '"rnu" is not a command'),
        ("inspect m.onnx first second", "first second"),
        ("run", "MODEL"),
        ("run m.onnx", "--output"),
        ("plan m.onnx --bogus", "--bogus"),
        ("plan m.onnx --device tpu", "--device"),
        ("plan m.onnx --precision fp7", "--precision"),
        ("plan m.onnx --memory lots", "--memory"),
        ("plan m.onnx --threads -1", "--threads"),
        ("plan m.onnx --shape 1x3x", "--shape"),
        ("plan m.onnx --shape x=1,3", "--shape"),
        ("plan m.onnx --shape x=1x-3", "--shape"),
        ("plan m.onnx --shape 99999999999999999999", "--shape"),
        ("bench m.onnx --seconds nan", "--seconds"),
        ("check . --atol -1", "--atol"),
    ],
)
def test_wrong_usage(keel, words, named):
    assert named in keel.error("usage", *words.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(keel, command):
    assert f"Example:\n  keel {command} " in keel.text(command, "--help")


def test_version(keel):
    assert re.fullmatch(r"keel \d+\.\d+\.\d+\n", keel.text("--version"))


def test_names_cannot_control_the_terminal(keel, tmp_path):
    model = identity(tmp_path, ["n"], name="é\x1b[2J\n\x9b@@")
    model.write_bytes(model.read_bytes().replace(b"@@", b"\xff\xc3"))
    shown = "é\\u001b[2J\\u000a\\u009b\ufffd\ufffd"
    assert shown in keel.text("inspect", model)
    assert shown in keel.error("invalid_input", "plan", model)
    assert keel.json("inspect", model)["inputs"][0]["name"] == "é\x1b[2J\n\x9b\ufffd\ufffd"
