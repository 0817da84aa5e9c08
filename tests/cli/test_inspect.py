from models import unknown_operators


def test_describes_a_model(keel, conv):
    report = keel.json("inspect", conv.model)
    assert report["producer"] == "tests"
    assert report["inputs"] == [
        {"name": "image", "dtype": "float32", "shape": ["batch", 3, 16, 16]}
    ]
    assert [output["name"] for output in report["outputs"]] == ["features"]
    assert report["operators"] == {"Conv": 1, "Relu": 1}
    assert report["weights"] == {"tensors": 2, "bytes": 4 * (8 * 27 + 8)}
    assert report["unsupported"] == []
    assert "[batch, 3, 16, 16]" in keel.text("inspect", conv.model)


def test_lists_what_is_unsupported_and_succeeds(keel, tmp_path):
    lines = keel.text("inspect", unknown_operators(tmp_path)).splitlines()
    unsupported = " ".join(line for line in lines if line.startswith("unsupported"))
    assert "Frobnicate" in unsupported
    assert "Defenestrate" in unsupported
