"""Threads, forks, signals and memory."""

import _thread
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from graphkiln.codegen.call import native
from graphkiln.codegen.compiler import object_code
from graphkiln.codegen.executable import load
from graphkiln.codegen.object_file import undefined_symbols
from graphkiln.codegen.runtime import builder, pool, requests
from graphkiln.codegen.targets import host_target, named_target
from graphkiln.codegen.threads import MAX_THREADS, quota
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.signature import Failure
from graphkiln.ir.sizes import symbol
from graphkiln.ir.types import I1, I8, I32, I64, INDEX
from support.alone import run_alone
from support.loops_modules import build_module, elementwise_module, tensor
from support.memory import resident_megabytes

N = symbol("n")
# The files of a quota in version 1 of control groups start so.
OLD = "cpu,cpuacct/x/cpu.cfs_"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def with_threads(threads):
    return host_target()._replace(threads=threads)


@cache
def count_tasks(threads):
    """Adds one to each element, in a task of its own, and tells which worker did."""

    def body(b, n, x, workers, _):
        lanes = b.lane_numbers(2) + n

        def task(i):
            b.store(b.load(x, i) + (lanes.lane(1) - n).convert(I64), x, i)
            b.store(Num(b, *b.call(helpers.WORKER)).convert(I64), workers, i)

        b.parallel(n, task)

    module = build_module(body, [tensor("i8", N)], [tensor("i8", N)], written=[0], work=-1)
    return load(module, with_threads(threads))


def check_each_task_runs_once(threads, tasks):
    counts = np.zeros(tasks, "i8")
    (workers,) = count_tasks(threads).run([counts])
    assert (counts == 1).all() and ((workers >= 0) & (workers < threads)).all()


@cache
def rendezvous():
    """Two tasks that leave their flags up only if they run at the same time."""

    def body(b, flags, _):
        reader = LoopBuilder(b.module, b.target, "alone", [flags.type, INDEX])
        memory, own = reader.arguments[0], Num(reader, reader.arguments[1])
        reader.store(reader.constant(1, I8), memory, own)
        alone = reader.finish(reader.load(memory, 1 - own).equals(0))

        def task(own):
            def waits(tries):
                return Num(b, *b.call(alone, flags, own)) & (tries < 50_000_000)

            (tries,) = b.loop_while(waits, lambda tries: [tries + 1], [b.index(0)])
            b.store((tries < 50_000_000).convert(I8), flags, own)

        b.parallel(2, task)

    return load(build_module(body, [tensor("i1", 2)], [], written=[0], work=-1), with_threads(2))


def meet():
    """On a busy machine the caller works alone for a while, so this may take several calls."""
    flags = np.zeros(2, "i1")
    while not flags.all():
        flags[:] = 0
        rendezvous().run([flags])


@cache
def endless():
    def body(b, _):
        b.call(helpers.RESERVE, 0, 100)
        b.loop_while(lambda: b.constant(1, I1), lambda: b.call(helpers.POLL), [])

    return load(build_module(body, [], [], work=-1), host_target())


@pytest.mark.parametrize("threads", [1, 5, 2])
def test_each_task_runs_once(threads):
    for tasks in [*range(20), 1000, 100_003] * 5:
        check_each_task_runs_once(threads, tasks)


def test_python_threads_share_the_pool():
    def hammer(threads):
        for tasks in range(300):
            check_each_task_runs_once(threads, tasks * 7)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(hammer, [2, 5, 2, 5]))


@pytest.mark.parametrize(
    ("threads", "tasks", "pooled"), [(1, 4, False), (2, 1, False), (2, 4, True)]
)
def test_the_pool_is_linked_only_if_needed(threads, tasks, pooled):
    module = build_module(
        lambda b, out, _: b.parallel(tasks, lambda i: b.store(i.convert(I64), out, i)),
        [],
        [tensor("i8", tasks)],
    )
    assert bool(undefined_symbols(object_code(module, with_threads(threads)))) == pooled
    assert load(module, with_threads(threads)).run([])[0].tolist() == list(range(tasks))


def worker_states():
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
    return {Path(f"/proc/self/task/{n}/stat").read_text().rpartition(")")[2][1] for n in others}


def sleep_wake_fork_and_exit():
    meet()
    while worker_states() != {"S"}:
        time.sleep(0.01)
    meet()
    compiling = threading.Thread(target=lambda: [count_tasks(n) for n in range(2, 12)])
    compiling.start()
    for _ in range(3):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            meet()
            check_each_task_runs_once(20, 100)
            os._exit(0)
        print(os.waitpid(child, 0)[1], end=" ")
    compiling.join()
    threading.Thread(target=endless().run, args=([],), daemon=True).start()
    meet()


@linux_only
def test_workers_sleep_wake_and_survive_forks_and_exit():
    assert run_alone(sleep_wake_fork_and_exit) == "0 0 0"


def processor_time_while_idle():
    meet()
    while worker_states() != {"S"}:
        time.sleep(0.01)
    before = time.process_time()
    time.sleep(0.4)
    print(time.process_time() - before)


@linux_only
def test_idle_workers_use_no_processor_time():
    assert float(run_alone(processor_time_while_idle)) < 0.1


def crowd_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    meet()
    for tasks in range(2000):
        check_each_task_runs_once(8, tasks)
    print("finished")


@linux_only
def test_workers_that_share_one_core_finish_their_tasks():
    assert run_alone(crowd_one_core, timeout=60) == "finished"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, MAX_THREADS),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/hidden/by/a/container", {"cpu.max": "1000 100000"}, 1),
        ("3:memory:/\n2:cpu,cpuacct:/x", {f"{OLD}quota_us": "400", f"{OLD}period_us": "100"}, 4),
        ("2:cpu,cpuacct:/x", {f"{OLD}quota_us": "-1", f"{OLD}period_us": "100"}, MAX_THREADS),
        ("", {}, MAX_THREADS),
    ],
)
def test_a_control_group_limits_the_threads(tmp_path, groups, files, cores):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota(str(tmp_path / "groups"), str(tmp_path)) == cores


def interrupt_three_ways():
    executable = endless()
    # Another thread's polls must not use up those of the main thread.
    threading.Thread(target=executable.run, args=([],), daemon=True).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    for send in (
        lambda: os.kill(os.getpid(), signal.SIGINT),
        _thread.interrupt_main,
        lambda: os.kill(os.getpid(), signal.SIGALRM),
    ):
        try:
            threading.Timer(0.05, send).start()
            executable.run([])
        except (KeyboardInterrupt, ZeroDivisionError) as error:
            print(type(error).__name__)


def test_signals_end_an_endless_loop():
    expected = ["KeyboardInterrupt", "KeyboardInterrupt", "ZeroDivisionError"]
    assert run_alone(interrupt_three_ways).split() == expected


@linux_only
def test_dropped_code_gives_back_its_memory():
    def compile_and_drop(count):
        for n in range(count):
            module = elementwise_module(lambda x, n=n: x + n, ["f8"], "f8", 3)
            assert load(module, host_target()).run([np.ones(3)])[0][0] == n + 1
        return resident_megabytes()

    before = compile_and_drop(20)
    # Leaking one engine or one pass manager each time would take over 7 MB.
    assert compile_and_drop(150) - before < 3


@linux_only
@pytest.mark.parametrize("fails", [False, True])
def test_heap_slots_are_released(fails):
    size = 40 << 20

    def body(b, _):
        (memory,) = b.call(helpers.RESERVE, 0, size)
        b.loop(0, size, 4096, lambda i: b.store(b.constant(1, I8), memory, i))
        if fails:
            b.call(helpers.FAIL, b.constant(1, I32).value, *[b.constant(0, I64).value] * 4)

    failures = (Failure("ValueError", "as planned", (), None),)
    executable = load(build_module(body, [], [], failures=failures), host_target())
    before = resident_megabytes()
    with pytest.raises(ValueError, match="as planned") if fails else nullcontext():
        executable.run([])
    assert resident_megabytes() - before < 20


@pytest.mark.parametrize("main", [pool.parallel, native.dispatch, requests.ask_python])
def test_the_runtime_also_compiles_for_arm(monkeypatch, main):
    monkeypatch.setattr(builder, "named_target", lambda _: named_target("aarch64"))
    code = builder.Program(main).object_code()
    assert int.from_bytes(code[18:20], "little") == 183  # ELF's number for AArch64
