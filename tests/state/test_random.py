"""Random numbers: the bits, their distributions, and where each stream stands."""

import math
import zlib
from statistics import NormalDist

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend.state import distributions
from graphkiln.frontend.state.threefry import threefry
from support.alone import run_alone
from support.compare import assert_same

# The known answers of Random123 for threefry2x32 with 20 rounds: key, counter, result.
KNOWN = np.array(
    [
        [0, 0, 0, 0, 0x6B200159, 0x99BA4EFE],
        [*[0xFFFFFFFF] * 4, 0x1CB996FC, 0xBB002BE7],
        [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0],
    ],
    np.uint32,
).T


@pytest.mark.parametrize("run", [lambda f: f, gk.function])
def test_threefry_gives_the_published_answers(run):
    words = run(lambda rows: threefry((rows[0], rows[1]), (rows[2], rows[3])))(KNOWN[:4])
    assert_same(np.stack(words), KNOWN[4:])


def everything(logits):
    total = gk.zeros([3])
    for _ in range(logits.shape[1] * 10):
        total += gk.random.uniform([3], -1, 1)
    return {
        "loop": total,
        "normal": gk.random.normal([50, 7], 1.0, 2.0),
        "double": gk.random.normal([50], dtype=gk.float64, seed=3),
        "truncated": gk.random.truncated_normal([50]),
        "integers": gk.random.uniform([50], -3, 4, gk.int32, seed=3),
        "classes": gk.random.categorical(logits, 9),
        "shuffled": gk.random.shuffle(gk.range(20)),
        "dropped": gk.nn.dropout(gk.ones([50]), 0.3),
        "scalar": gk.random.uniform([]),
    }


def test_compiled_draws_are_the_eager_ones_bit_for_bit_and_fresh():
    compiled, logits = gk.function(everything), np.log(np.float32([[1, 2, 3, 4]]))
    compiled(logits)
    gk.random.set_seed(5)
    expected = [everything(logits), everything(logits)]
    gk.random.set_seed(5)
    assert_same([compiled(logits), compiled(logits)], expected)
    for name, first in expected[0].items():
        assert not np.array_equal(first, expected[1][name]), name
    gk.random.set_seed(6)
    for name, other in compiled(logits).items():
        assert not np.array_equal(other, expected[0][name]), name


def largest_gap(samples, cdf):
    """The Kolmogorov-Smirnov statistic, times the count's root: below 1.95 with p = 0.999."""
    ordered = np.sort(np.asarray(samples, float))
    ranks = (np.arange(len(ordered)) + 0.5) / len(ordered)
    return np.abs(np.array([*map(cdf, ordered)]) - ranks).max() * math.sqrt(len(ordered))


@pytest.mark.parametrize("dtype", [gk.float32, gk.float64])
def test_floats_follow_their_distributions(dtype):
    g, shape, phi = gk.random.Generator.from_seed(1), [20_000], NormalDist().cdf
    assert largest_gap(g.normal(shape, 3, 2, dtype), NormalDist(3, 2).cdf) < 1.95
    assert largest_gap(g.uniform(shape, 2, 6, dtype), lambda x: (x - 2) / 4) < 1.95
    cut = g.truncated_normal(shape, dtype=dtype).numpy()
    assert largest_gap(cut, lambda x: (phi(x) - phi(-2)) / (phi(2) - phi(-2))) < 1.95
    assert (cut.dtype, np.abs(cut).max() <= 2) == (dtype, True)
    assert g.uniform(shape, 100, 100.01, dtype).numpy().max() < dtype.type(100.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exact_functions_are_accurate(dtype):
    x = np.geomspace(1e-20, 40, 2001).astype(dtype)
    assert_same(distributions._log(x), np.log(x), ulps=4)
    x = np.linspace(-np.pi / 2, np.pi / 2, 2001).astype(dtype)
    assert_same(distributions._sin(x), np.sin(x), ulps=4)


def test_discrete_draws_have_their_frequencies():
    gk.random.set_seed(2)
    classes = gk.random.categorical([[0, math.log(3), -np.inf]], 40_000).numpy()
    assert np.allclose(np.bincount(classes[0], minlength=3) / 40_000, [0.25, 0.75, 0], atol=0.01)
    integers = gk.random.uniform([40_000], 251, 256, gk.uint8).numpy()
    assert np.allclose(np.bincount(integers)[251:] / 40_000, [0.2] * 5, atol=0.01)
    orders = [tuple(gk.random.shuffle([0, 1, 2]).numpy()) for _ in range(120)]
    assert len(set(orders)) == 6
    dropped = gk.nn.dropout(gk.ones([200, 200]), 0.2, noise_shape=[None, 1]).numpy()
    assert set(dropped.ravel()) == {0, 1.25}
    assert (dropped == dropped[:, :1]).all()
    assert gk.nn.dropout(gk.ones([40_000]), 0.2).numpy().mean() == pytest.approx(1, abs=0.01)


def test_generators():
    g = gk.random.Generator.from_seed(7)
    draw = gk.function(lambda generator: generator.normal([4]))
    first, state, second = draw(g), g.state.numpy(), draw(g)
    assert_same(gk.random.Generator.from_state(state).normal([4]), second)
    g.reset_from_seed(7)
    assert_same(draw(g), first)
    parts = [tuple(draw(part).numpy()) for part in (*g.split(2), g)]
    assert (len(set(parts)), draw.experimental_get_tracing_count()) == (3, 1)
    keys = {int(gk.random.Generator.from_seed(x).key) for x in (1, -1, 2**64 + 1, [1, 0], [0, 1])}
    assert len(keys) == 5


def test_the_global_generator_can_be_replaced_after_tracing():
    draw, before = gk.function(lambda: gk.random.uniform([3])), gk.random.get_global_generator()
    draw(), draw()
    gk.random.set_global_generator(gk.random.Generator.from_seed(4))
    try:
        assert_same(draw(), gk.random.Generator.from_seed(4).uniform([3]))
    finally:
        gk.random.set_global_generator(before)


def test_stateless_draws_depend_on_the_seed_alone_with_any_sizes():
    def draw(x, seed):
        return gk.random.stateless_uniform(gk.shape(x), seed)

    compiled = gk.function(draw, [gk.TensorSpec([None, None]), gk.TensorSpec([2], gk.int32)])
    x = gk.zeros([3, 5])
    assert_same(compiled(x, [1, 2]), draw(x, [1, 2]))
    assert not np.array_equal(compiled(x, [2, 1]), draw(x, [1, 2]))


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: gk.random.uniform([2], dtype=gk.int32), ValueError, "need minval and maxval"),
        (lambda: gk.random.uniform([2], 3, 3, gk.int32), ValueError, "less than maxval"),
        (lambda: gk.random.uniform([2], 0, 300, gk.int8), ValueError, "exceeds int8"),
        (lambda: gk.random.normal([2], dtype=gk.int32), TypeError, "floats"),
        (lambda: gk.random.normal([-1]), ValueError, "size -1"),
        (lambda: gk.random.categorical([1.0], 2), ValueError, "batch, classes"),
        (lambda: gk.nn.dropout([1.0], 1.0), ValueError, "rate"),
        (lambda: gk.random.set_seed(1.5), TypeError, "float"),
        (gk.function(lambda: gk.random.set_seed(None)), gk.TraceError, "Give a seed"),
    ],
)
def test_bad_arguments(draw, error, message):
    with pytest.raises(error, match=message):
        draw()


def checksum_of_a_draw():
    gk.random.set_seed(1)
    print(zlib.crc32(gk.function(lambda: gk.random.normal([999, 1001]))().numpy()))


@pytest.mark.slow
def test_any_number_of_threads_draws_the_same():
    one, three = (int(run_alone(checksum_of_a_draw, GRAPHKILN_THREADS=count)) for count in "13")
    assert one == three


@pytest.mark.full
def test_a_generator_starts_with_the_bits_of_jax():
    jax = pytest.importorskip("jax")
    bits = gk.random.Generator.from_seed(42).uniform_full_int([5, 7], gk.uint32)
    assert_same(bits.numpy(), np.asarray(jax.random.bits(jax.random.key(42), (5, 7))))


def test_a_seed_that_becomes_a_run_time_number_keeps_all_its_bits():
    def draw(seed):
        return gk.random.stateless_uniform([2], [seed, 0])

    compiled = gk.function(draw, reduce_retracing=True)
    for seed in (1, 2, 2**40):
        assert_same(compiled(seed), draw(seed))
    assert compiled.experimental_get_tracing_count() == 2
