"""Every command takes the folder that has a model."""

from pathlib import Path

import pytest

from conftest import Keel
from models import Example
from pictures import picture_commands, saved, scene


@pytest.mark.parametrize("command", ["run", "bench", "plan", "build", "inspect", "compare"])
def test_a_command_on_tensors(keel: Keel, conv: Example, command: str) -> None:
    flags = {
        "run": ["-o", "out"],
        "bench": ["--seconds", 0],
        "plan": ["--html", "plan.html"],
        "build": ["-o", "conv.keel"],
        "compare": ["--device", "cpu"],
    }.get(command, [])
    if command != "inspect":
        flags += ["-i", conv.input]
    folder = keel.folder / "folder"
    folder.mkdir()
    model = conv.model.rename(folder / "conv.onnx")
    by_file, by_folder = (keel.json(command, path, *flags) for path in (model, f"{folder}/"))
    for key in ("outputs", "peak_bytes"):
        assert by_folder.get(key) == by_file.get(key)
    assert by_folder.keys() == by_file.keys()
    if command == "plan":
        assert "Memory plan of conv.onnx" in (keel.folder / "plan.html").read_text()


def test_the_commands_on_pictures(keel: Keel, tmp_path: Path) -> None:
    photo = saved(scene(16, 16), tmp_path / "a.png")
    for command, (model, count) in picture_commands(tmp_path).items():
        words = *[photo] * count, "-o", "b.png"
        assert keel.json(command, model.parent, *words) == keel.json(command, model, *words)


def test_an_engine_in_a_folder_keeps_its_calibration(keel: Keel, conv: Example) -> None:
    (keel.folder / "folder").mkdir()
    words = "-i", conv.input, "--precision", "int8"
    built = keel.json("build", conv.model, *words, "-o", "folder/model.keel")
    planned = keel.json("plan", "folder", "--shape", "1x3x16x16", "--precision", "int8")
    assert planned["calibration"] == built["calibration"]
