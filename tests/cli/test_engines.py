"""Saved engines. The files are read and written here from docs/engines.md alone."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from models import difference_and_sum, write_npy
from test_darknet import CONV, HEAD, NET, WEIGHTS, decoded, write_darknet
from test_import import with_side_file

MAGIC = b"\x89KEEL\r\n\x1a"


def sealed(body, version=1):
    covered = MAGIC + struct.pack("<Q", version) + body
    return covered + struct.pack("<Q", xxh3_64_intdigest(covered))


def joined(sections):
    return b"".join(struct.pack("<Q", len(x)) + x for pair in sections.items() for x in pair)


def sections_of(path):
    body, fields = path.read_bytes()[16:-8], []
    assert path.read_bytes() == sealed(body)
    while body:
        end = 8 + struct.unpack_from("<Q", body)[0]
        fields.append(body[8:end])
        body = body[end:]
    return dict(zip(fields[::2], fields[1::2], strict=True))


@pytest.fixture
def engine(keel, conv, tmp_path):
    keel.text("build", conv.model, "-i", conv.input, "-o", "conv.keel", "--memory", "64MiB")
    return tmp_path / "conv.keel"


def assert_right(keel, engine, conv, *flags):
    (features,) = keel.outputs(engine, "-i", conv.input, *flags)
    np.testing.assert_allclose(features, conv.expected, atol=1e-4)


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
def test_an_engine_is_built_and_runs_without_its_model(keel, conv, tmp_path, flags):
    report = keel.json("build", conv.model, "--shape", "1x3x16x16", "-o", "any name", *flags)
    assert report["not_run"] is None
    assert report["file_bytes"] == (tmp_path / "any name").stat().st_size
    assert sections_of(tmp_path / "any name")[b"model/graph"] == conv.model.read_bytes()
    inspection = keel.json("inspect", conv.model)
    conv.model.unlink()
    assert_right(keel, "any name", conv, *flags)
    assert keel.json("inspect", "any name") == inspection


def test_darknet_weights_and_external_data_are_inside(keel, tmp_path):
    config, *image = write_darknet(tmp_path, NET + CONV + HEAD, WEIGHTS)
    keel.text("build", config, "-o", "net.keel")
    keel.text("build", with_side_file(tmp_path / "model"), "-o", "sum.keel")
    (tmp_path / "net.weights").unlink()
    shutil.rmtree(tmp_path / "model")
    keel.text("build", "sum.keel", "-o", "sum.keel")
    np.testing.assert_allclose(keel.outputs("net.keel", *image)[0], decoded(), atol=1e-5)
    x = write_npy(tmp_path / "x.npy", np.float32([1, 2, 3]))
    assert keel.outputs("sum.keel", "-i", x)[0].tolist() == [11, 22, 33]


def attachments_of(path):
    prefix = b"model/attachment/"
    return {
        name.removeprefix(prefix).decode(): content.decode()
        for name, content in sections_of(path).items()
        if name.startswith(prefix)
    }


@pytest.mark.parametrize("place", ["net.onnx", "onnx/model.onnx"])
def test_the_files_that_describe_a_model_are_inside(keel, conv, tmp_path, place):
    files = {
        "config.json": '{"id2label": {"0": "cat"}}',
        "preprocessor_config.json": '{"do_rescale": false}',
        "labels.txt": "cat\n",
    }
    folder = tmp_path / "folder"
    (folder / place).parent.mkdir(parents=True)
    conv.model.rename(folder / place)
    for name, content in (files | {"notes.txt": "private"}).items():
        (folder / name).write_text(content)
    keel.text("build", folder, "-o", "first.keel")
    assert attachments_of(tmp_path / "first.keel") == files

    # What lies beside an engine may be another model's.
    (tmp_path / "labels.txt").write_text("dog\n")
    keel.text("build", "first.keel", "-o", "second.keel")
    assert attachments_of(tmp_path / "second.keel") == files


def test_a_programs_own_config_is_not_saved(keel, conv, tmp_path):
    (tmp_path / "config.json").write_text('{"password": "secret"}')
    keel.text("build", conv.model, "-o", "conv.keel")
    assert not attachments_of(tmp_path / "conv.keel")


def test_a_replaced_engine_keeps_its_links_and_permissions(keel, engine, conv, tmp_path):
    engine.chmod(0o600)
    (link := tmp_path / "current.keel").symlink_to(engine)
    keel.text("build", conv.model, "-o", link, "--memory", "1GiB")
    assert link.is_symlink()
    assert engine.stat().st_mode & 0o777 == 0o600
    assert keel.json("plan", engine, "-i", conv.input)["budget_bytes"] == 1 << 30


def test_saved_options_are_defaults(keel, engine, conv):
    assert keel.json("plan", engine, "-i", conv.input)["budget_bytes"] == 64 << 20
    report = keel.json("plan", engine, "-i", conv.input, "--memory=1GiB", "--device", "reference")
    assert (report["budget_bytes"], report["device"]) == (1 << 30, "reference")


def test_a_model_of_unknown_shapes_is_saved_without_a_run(keel, tmp_path):
    model = difference_and_sum(tmp_path)
    assert "needs --shape" in keel.json("build", model, "-o", "a.keel")["not_run"]
    assert keel.json("bench", "a.keel", "--shape", "a=3", "--shape", "b=3", "--seconds=0")["runs"]
    keel.error("invalid_input", "build", model, "--shape", "a=3", "-o", "b.keel")
    assert not (tmp_path / "b.keel").exists()


def test_a_failed_build_loses_nothing(keel, engine, conv, tmp_path):
    (tmp_path / "folder.keel").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}
    assert "will not replace" in keel.error("io", "build", conv.model, "-o", conv.model)
    keel.error("io", "build", conv.model, "-o", "folder.keel")
    keel.error("io", "build", conv.model, "-o", "absent/conv.keel")
    keel.error("out_of_memory", "build", conv.model, "-i", conv.input, "-o", engine, "--memory=1")
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}


def test_any_damage_is_an_invalid_model(keel, engine):
    good = engine.read_bytes()
    places = [*range(32), *range(32, len(good), len(good) // 16), len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in places]
    for damaged in [*flipped, *(good[:at] for at in places), good + b"\0"]:
        engine.write_bytes(damaged)
        assert "damaged engine" in keel.error("invalid_model", "inspect", engine)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "no model"),
        (b"\xff" * 8, "ends too soon"),
        (joined({b"model/graph": b"abc"})[:-1], "ends too soon"),
        (joined({b"model/graph": b""}) * 2, "one name"),
    ],
)
def test_sections_are_checked_behind_a_right_checksum(keel, tmp_path, body, complaint):
    (tmp_path / "a.keel").write_bytes(sealed(body))
    assert complaint in keel.error("invalid_model", "inspect", "a.keel")


def test_what_a_later_keel_may_write(keel, engine, conv):
    sections = sections_of(engine)
    foreign = {name: b"from another card" for name in sections if name.startswith(b"cache/")}
    foreign |= {b"cache/99.0.0": b"?", b"option/colour": b"red", b"novelty": b""}
    engine.write_bytes(sealed(joined(sections | foreign)))
    assert_right(keel, engine, conv)

    engine.write_bytes(sealed(joined(sections | {b"option/precision": b"fp4"})))
    assert "fp4" in keel.error("unsupported", "plan", engine, "-i", conv.input)
    assert_right(keel, engine, conv, "--precision=fp32")
    engine.write_bytes(sealed(b"", version=2))
    assert "version 2" in keel.error("unsupported", "inspect", engine)


def test_a_file_of_version_1_still_runs(keel, tmp_path):
    """It was built from `difference_and_sum`, and is never to be written again."""
    a = write_npy(tmp_path / "a.npy", np.float32([5, 7]))
    b = write_npy(tmp_path / "b.npy", np.float32([1, 2]))
    outputs = keel.outputs(Path(__file__).with_name("version_1.keel"), "-i", a, "-i", b)
    assert [output.tolist() for output in outputs] == [[4, 5], [6, 9]]
