"""Dask, joblib and multiprocessing, with real worker processes."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from support.servers import wait_until

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(240, 4))
pytestmark = pytest.mark.slow


def run(*arguments):
    unset = ("GRAPHKILN_THREADS", "OMP_NUM_THREADS")
    environment = {name: x for name, x in os.environ.items() if name not in unset}
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_dask_traces_once_in_each_worker_and_survives_the_loss_of_one(tmp_path, capfd):
    distributed = pytest.importorskip("distributed")
    import dask.array as da
    from dask.base import tokenize

    weights = np.ones((4, 4))

    @gk.function(input_signature=[gk.TensorSpec([None, 4], np.float64)])
    def layer(x):
        print("traced", flush=True)
        return np.tanh(x @ weights) if x.size else x

    gk.saved_model.save(layer, tmp_path)
    model = gk.saved_model.load(tmp_path)
    travellers = layer, layer.get_concrete_function(), model, model.signatures["serving_default"]
    tokens = [tokenize(x, ensure_deterministic=True) for x in travellers]
    assert tokens == list(map(tokenize, travellers)) and len(set(tokens)) == 4
    capfd.readouterr()

    def slowly(x):
        time.sleep(0.1)
        return model(x)

    def threads():
        from graphkiln.codegen.targets import host_target

        return host_target().threads

    options = {"threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, **options) as x, distributed.Client(x) as client:
        for scale in 1, 3:
            weights[:] = scale
            blocks = da.from_array(X, chunks=(10, 4)).map_blocks(layer, dtype=float)
            np.testing.assert_allclose(blocks.compute(), np.tanh(X @ weights), atol=1e-12)
        assert capfd.readouterr().out.count("traced") in (1, 2)
        # Dask finds the dtype by a call on empty arrays.
        signs = da.from_array(X, chunks=(100, 3)).map_blocks(gk.function(lambda x: x > 0))
        assert signs.dtype == bool
        np.testing.assert_array_equal(signs.compute(), X > 0)
        assert set(client.run(threads).values()) == {1}

        futures = client.map(slowly, np.split(X, 40))
        victim, *_ = wait_until(lambda: [x for x, held in client.has_what().items() if held])
        os.kill(client.run(os.getpid)[victim], signal.SIGKILL)
        results = np.concatenate(client.gather(futures))
        np.testing.assert_allclose(results, np.tanh(X @ np.ones((4, 4))), atol=1e-12)


POOLS = """
from concurrent.futures import ProcessPoolExecutor
import multiprocessing, os, sys, time, joblib, numpy as np, graphkiln as gk
from graphkiln.codegen.targets import host_target

@gk.function
def heavy(x):
    return np.exp(x).sum()

def new_threads(_):
    x = np.ones(2**21)
    before = len(os.listdir("/proc/self/task"))
    assert np.isclose(heavy(x), np.e * len(x))
    return len(os.listdir("/proc/self/task")) - before, host_target().threads

def has_all_cores():
    assert new_threads(None)[1] == len(os.sched_getaffinity(0))

def scaler(weights):
    def scale(x):
        print("traced", flush=True)
        return x * weights if x.sum() > 0 else x
    return gk.function(scale)

if __name__ == "__main__":
    new_threads(None)
    xs = [np.full(3, k + 1.0) for k in range(8)]
    def check(map_):
        for scale in 2, 5:
            np.testing.assert_equal(map_(scaler(np.full(3, scale)), xs), [x * scale for x in xs])
        return set(map_(new_threads, range(2)))
    if sys.argv[1] == "joblib":
        parallel = joblib.Parallel(2)
        found = check(lambda f, xs: parallel(map(joblib.delayed(f), xs)))
        assert {n for _, n in found} == {max(1, joblib.cpu_count() // parallel.n_jobs)}, found
    else:
        context, cores = multiprocessing.get_context(sys.argv[1]), len(os.sched_getaffinity(0))
        # So the first worker starts well before it has a sibling.
        os.register_at_fork(after_in_parent=lambda: time.sleep(0.2))
        with context.Pool(2) as pool:
            found = check(lambda f, xs: pool.map(f, xs, 1))
        assert all(new < n == max(cores // 2, 1) for new, n in found), found
        for size in 1, 2:
            with ProcessPoolExecutor(size, context) as pool:
                found = {n for _, n in pool.map(new_threads, range(2))}
            assert found == {max(cores // size, 1)}, found
        alone = context.Process(target=has_all_cores)
        alone.start()
        alone.join()
        assert alone.exitcode == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
@pytest.mark.parametrize("kind", ["spawn", "fork", "joblib"])
def test_pools_trace_once_in_each_worker_and_share_the_cores(tmp_path, kind):
    pytest.importorskip("joblib")
    (script := tmp_path / "pools.py").write_text(POOLS)
    assert run(script, kind).count("traced") in (1, 2)


def test_the_example():
    pytest.importorskip("distributed")
    output = run(ROOT / "examples/cluster.py")
    # The area is about 1.507, and this estimate has a standard error of 0.008.
    assert float(re.search(r"about (\S+)", output)[1]) == pytest.approx(1.51, abs=0.04)
    assert re.search(r"^(\d+) of \1 labels", output, re.MULTILINE)
