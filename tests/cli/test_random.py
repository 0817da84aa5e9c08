"""Random operators: their distributions, their independence, and what a seed repeats."""

import numpy as np
import onnx.parser
import pytest

from models import write_npy, write_pb

COUNT = 20_000
# Five standard errors of a mean or a correlation.
NOISE = 5 / np.sqrt(COUNT)


@pytest.fixture
def draw(keel, tmp_path):
    def outputs(nodes, *words, names="y", x=None):
        x = np.zeros(COUNT, np.float32) if x is None else x
        model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]>
            g(float[{", ".join("?" * x.ndim)}] x) => ({names})
            <bool yes = {{1}}, int64 two = {{2}}, float quarter = {{0.25}}> {{{nodes}}}""")
        onnx.save(model, tmp_path / "model.onnx")
        return keel.outputs("model.onnx", "-i", write_npy(tmp_path / "x.npy", x), *words)

    return outputs


@pytest.mark.parametrize("code", [1, 10, 11])
def test_uniform_and_normal_have_their_distributions(draw, code):
    nodes = f"""u = RandomUniformLike<low = 2.0, high = 6.0, dtype = {code}>(x)
        n = RandomNormal<mean = 1.0, scale = 2.0, shape = [{COUNT}], dtype = {code}>()"""
    u, n = draw(nodes, "--seed", 1, names="u, n")
    assert u.dtype == n.dtype == onnx.helper.tensor_dtype_to_np_dtype(code)
    assert np.all((u >= 2) & (u <= 6))
    shares = [np.mean(u < 3), np.mean(u < 5), np.mean(n < 1), np.mean(n < 3), np.mean(n < -3)]
    np.testing.assert_allclose(shares, [0.25, 0.75, 0.5, 0.8413, 0.0228], atol=NOISE / 2)


def test_discrete_draws_have_their_probabilities(draw):
    nodes = f"""p = Softmax(x) wide = Constant<value_ints = [{COUNT}, 3]>() all = Expand(p, wide)
        b = Bernoulli(all) m = Multinomial<sample_size = {COUNT}>(x)
        d, kept = Dropout(all, quarter, yes)"""
    p = np.float32([[0.1, 0.6, 0.3]])
    b, m, d, kept = draw(nodes, "--seed", 1, names="b, m, d, kept", x=np.log(p))
    np.testing.assert_allclose([b.mean(0), np.bincount(m[0]) / COUNT], [p[0]] * 2, atol=NOISE / 2)
    np.testing.assert_allclose(d, kept * p / 0.75, rtol=1e-5)
    assert abs(kept.mean() - 0.75) < NOISE / 2


def test_nodes_neighbours_and_iterations_are_independent(draw):
    nodes = """a = RandomNormalLike(x) b = RandomNormalLike(x)
        c = Loop(two, yes) <body = b(int64 i, bool go) => (on, r) {
          on = Identity(go) r = RandomNormalLike(x) }>"""
    a, b, c = draw(nodes, "--seed", 1, names="a, b, c")
    np.testing.assert_allclose(np.corrcoef([a, np.roll(a, 1), b, *c]), np.eye(5), atol=NOISE)


def test_a_seed_repeats_a_run_on_any_device_and_in_tiles(draw, keel):
    nodes, x = "r = RandomUniformLike(x) y = Add(x, r)", np.zeros((1, 1, 256, 256), np.float32)
    (first,) = draw(nodes, "--seed", 7, x=x)
    for words in (["--device", "reference"], ["--memory", "200KiB"], ["--isolate"]):
        np.testing.assert_array_equal(draw(nodes, "--seed", 7, *words, x=x)[0], first)
    for words in (["--seed", 8], []):
        assert np.mean(draw(nodes, *words, x=x)[0] == first) < 0.01
    keel.error("usage", "plan", "model.onnx", "--seed", "-1")


def test_a_nodes_own_seed_repeats_its_first_run_and_not_its_second(draw, keel, tmp_path):
    (y,) = draw("y = RandomUniformLike<seed = 3.0>(x)")
    for number in (0, 1):
        write_pb(tmp_path / f"test_data_set_{number}/input_0.pb", np.zeros_like(y), "x")
        write_pb(tmp_path / f"test_data_set_{number}/output_0.pb", y)
    assert keel.check(tmp_path)[tmp_path.name]["detail"].startswith("test_data_set_1: output")
