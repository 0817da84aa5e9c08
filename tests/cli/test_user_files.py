"""No command replaces an input, or a file that Keel did not write unless it is told to."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conftest import Keel
from models import difference_and_sum, identity, write_npy
from pictures import boxer, mirror, picture_commands, pixels, saved, scene
from videos import ffmpeg, pan, write_video

PICTURE_COMMANDS = ["classify", "detect", "match", "interpolate", "upscale"]


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(keel: Keel, *words: object) -> str:
    """The message of a command that must change no file."""
    before = contents(keel.folder)
    message = keel.error("io", *words)
    assert contents(keel.folder) == before
    return message


def check_replacing(keel: Keel, path: Path, *words: object) -> None:
    """`path` is the user's, and the command writes it."""
    original = path.read_bytes()
    path.chmod(0o600)
    assert "--overwrite" in refusal(keel, *words)
    keel.text(*words, "--overwrite")
    assert path.read_bytes() != original
    assert path.stat().st_mode & 0o777 == 0o600
    keel.text(*words)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("command", PICTURE_COMMANDS)
def test_a_picture_is_replaced_only_if_keel_wrote_it(
    keel: Keel, tmp_path: Path, command: str, suffix: str
) -> None:
    model, count = picture_commands(tmp_path)[command]
    photo, mine = (saved(scene(16, 16), tmp_path / f"{name}.{suffix}") for name in "ab")
    words = command, model, "-o", mine, *[photo] * count
    check_replacing(keel, mine, *words)
    with Image.open(mine) as image:
        image.rotate(90).save(mine)  # Pillow keeps a JPEG's comment.
    refusal(keel, *words)


def test_results_in_a_folder_replace_no_photos(keel: Keel, tmp_path: Path) -> None:
    for name in ("in/a.png", "in/b.png", "out/b.png"):
        saved(scene(16, 16), tmp_path / name)
    check_replacing(keel, tmp_path / "out/b.png", "upscale", mirror(tmp_path), "in", "-o", "out")
    # What `-o out/*.png` expands to.
    refusal(keel, "upscale", mirror(tmp_path), "-o", "out/a.png", "out/b.png", "in/a.png")


def test_a_video_is_replaced_only_if_keel_wrote_it(keel: Keel, tmp_path: Path) -> None:
    clip = write_video(tmp_path / "clip.mp4", pan(2))
    words = "upscale", mirror(tmp_path), clip, "-o", shutil.copy(clip, tmp_path / "mine.mp4")
    check_replacing(keel, tmp_path / "mine.mp4", *words)
    ffmpeg("-i", tmp_path / "mine.mp4", "-c", "copy", tmp_path / "edited.mp4")
    refusal(keel, *words[:-1], "edited.mp4")


def test_each_container_has_a_place_for_the_mark(keel: Keel, tmp_path: Path) -> None:
    """It survives a copy, and FFmpeg does not take it for damage."""
    (tmp_path / "in").mkdir()
    names = [f"a.{suffix}" for suffix in ("mkv", "avi", "ts", "m2ts", "mpg", "gif")]
    write_video(tmp_path / "clip.y4m", pan(3, 48, 32), "-pix_fmt", "yuv420p")
    for name in names:
        shutil.copy(tmp_path / "clip.y4m", tmp_path / "in" / name)
    keel.text("upscale", mirror(tmp_path), "in", "-o", "out")
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    assert len(keel.lines("detect", boxer(tmp_path), "copy")) == 3 * len(names)
    # Outputs are checked before the model is read.
    assert "absent.onnx" in keel.error("io", "upscale", "absent.onnx", "in", "-o", "copy")


@pytest.mark.parametrize("output", ["new/../a.png", "new/../", "new/deep/../../a.png"])
def test_a_missing_folder_does_not_hide_an_input(keel: Keel, tmp_path: Path, output: str) -> None:
    photo = saved(scene(16, 16), tmp_path / "a.png")
    before = photo.read_bytes()
    assert '".."' in keel.error("io", "upscale", mirror(tmp_path), photo, "-o", output)
    assert photo.read_bytes() == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("output", ["in/../in/a.png", "folder link", "soft.png", "hard.png"])
def test_an_input_is_never_replaced(keel: Keel, tmp_path: Path, output: str) -> None:
    model = mirror(tmp_path)
    keel.text("upscale", model, saved(scene(16, 16), tmp_path / "a.png"), "-o", "in/a.png")
    (tmp_path / "folder link").symlink_to("in")
    (tmp_path / "soft.png").symlink_to("in/a.png")
    (tmp_path / "hard.png").hardlink_to(tmp_path / "in/a.png")
    assert "is an input" in refusal(keel, "upscale", model, "in/a.png", "-o", output, "--overwrite")


def test_files_that_are_read_unnamed_are_inputs_too(keel: Keel, tmp_path: Path) -> None:
    model = mirror(tmp_path / "folder/onnx").rename(tmp_path / "folder/onnx/model.onnx")
    photo, sample = (saved(scene(8, 8), tmp_path / name) for name in ("a.png", "samples/b.png"))
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXTINF:1,\npart.ts\n")
    (tmp_path / "list.txt").write_text("ffconcat version 1.0\nfile 'part.ts'\n")
    (tmp_path / "part.ts").write_text("A video")
    for words in [
        ("upscale", model, "list.m3u8", "-o", "part.ts"),
        ("upscale", model, "list.txt", "-o", "part.ts"),
        ("upscale", "folder", photo, "-o", model),
        ("upscale", model, photo, "--precision", "int8", "--calibration", "samples", "-o", sample),
        ("plan", "folder", "--shape", "1x3x8x8", "--html", model),
        ("build", "folder", "-o", model),
    ]:
        assert "is an input" in refusal(keel, *words, "--overwrite")


def test_a_link_is_written_through(keel: Keel, tmp_path: Path) -> None:
    model, photo = mirror(tmp_path), saved(scene(8, 8), tmp_path / "a.png")
    (tmp_path / "target.png").touch()
    (tmp_path / "link.png").symlink_to("target.png")
    keel.text("upscale", model, photo, "-o", "link.png")
    np.testing.assert_array_equal(pixels(tmp_path / "target.png"), pixels(photo))


def test_a_draft_that_was_left_blocks_no_later_run(keel: Keel, tmp_path: Path) -> None:
    """In a container, each run has the same process number."""
    words = "upscale", mirror(tmp_path), saved(scene(8, 8), tmp_path / "a.png"), "-o", "b.png"
    script = 'for n in 0 1; do touch .keel-$$-$n.png; done; exec "$@" --device cpu'
    subprocess.run(["sh", "-c", script, "sh", keel.binary, *words], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(pixels(tmp_path / "b.png"), scene(8, 8))


def test_a_tensor_is_replaced_only_if_keel_wrote_it(keel: Keel, tmp_path: Path) -> None:
    (tmp_path / "out").mkdir()
    mine = write_npy(tmp_path / "out/output_0.npy", np.float32([1, 2]))
    words = "run", identity(tmp_path, [2]), "-o", "out", "-i"
    check_replacing(keel, mine, *words, write_npy(tmp_path / "x.npy", np.float32([3, 4])))
    for name in (mine, f"x={mine}"):
        assert "is an input" in refusal(keel, *words, name, "--overwrite")
    assert keel.json("run", words[1], "-i", mine, "-o", "next")["outputs"][0]["shape"] == [2]
    np.save(mine, np.load(mine) + 1)
    refusal(keel, *words, "x.npy")


def test_a_folder_has_the_outputs_of_one_run(keel: Keel, tmp_path: Path) -> None:
    x, out = write_npy(tmp_path / "x.npy", np.float32([1, 2])), tmp_path / "out"
    keel.text("run", difference_and_sum(tmp_path), "-i", x, x, "-o", out)
    shutil.copy(out / "output_1.npy", out / "output_7.npy")
    write_npy(out / "output_1_mine.npy", np.ones(1))
    words = "run", identity(tmp_path, [2]), "-i", x, "-o", out
    keel.text(*words)
    assert sorted(path.name for path in out.iterdir()) == ["output_0.npy", "output_1_mine.npy"]
    write_npy(out / "output_1.npy", np.ones(1))
    assert "output_1.npy" in refusal(keel, *words)


def test_a_page_is_replaced_only_if_keel_wrote_it(keel: Keel, tmp_path: Path) -> None:
    words = "plan", identity(tmp_path, [4]), "--html"
    page = tmp_path / "index.html"
    page.write_text("<!DOCTYPE html>\n<p>Mine")
    check_replacing(keel, page, *words, page)
    page.write_text(page.read_text().replace("<h1>", "<p>My notes<h1>"))
    refusal(keel, *words, page)
    for _ in range(2):
        keel.text(*words, "page")
    assert "<h1>" in keel.text(*words, "/dev/stdout")
    assert "missing/plan.html" in refusal(keel, *words, "missing/plan.html")
    (tmp_path / "weights.bin").write_text("Another model's data")
    assert "not a page" in refusal(keel, *words, "weights.bin", "--overwrite")


def test_an_engine_is_replaced_only_if_it_is_one(keel: Keel, tmp_path: Path) -> None:
    engine = tmp_path / "a.keel"
    engine.write_text("Notes on a boat")
    check_replacing(keel, engine, "build", identity(tmp_path, [4]), "-o", engine)
    assert keel.json("build", engine, "-o", engine)["not_run"] is None


def test_results_are_replaced_only_if_keel_wrote_them(keel: Keel, tmp_path: Path) -> None:
    saved(scene(64, 64), tmp_path / "images/a.png")
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [8, 16, 32, 16], "iscrowd": 0}
    truth = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [box | {"area": 512}],
    }
    (tmp_path / "images/truth.json").write_text(json.dumps(truth))
    results = tmp_path / "results.json"
    results.write_text(json.dumps([box | {"score": 0.5}]))
    words = "eval", boxer(tmp_path / "model").parent, "images", "-o"
    check_replacing(keel, results, *words, results)
    assert [found["bbox"] for found in json.loads(results.read_text())] == [box["bbox"]]
    assert "is an input" in refusal(keel, *words, "images/truth.json", "--overwrite")


@pytest.mark.parametrize("command", ["plan", "run", "upscale"])
def test_a_full_disk_leaves_the_earlier_files(keel: Keel, tmp_path: Path, command: str) -> None:
    x = write_npy(tmp_path / "x.npy", np.zeros(999, np.float32))
    words, name = {
        "plan": ((identity(tmp_path, [999]), "--html", "a.html"), "a.html"),
        "run": ((identity(tmp_path, [999]), "-i", x, "-o", "out"), "out/output_0.npy"),
        "upscale": (
            (mirror(tmp_path), saved(scene(64, 64), tmp_path / "a.png"), "-o", "b.png"),
            "b.png",
        ),
    }[command]
    keel.text(command, *words)
    before = contents(tmp_path)
    done = subprocess.run(
        [keel.binary, command, *words, "--device", "cpu"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)),
        capture_output=True,
        text=True,
    )
    assert done.stderr.startswith(f'error[io]: cannot write "{name}"')
    assert contents(tmp_path) == before
