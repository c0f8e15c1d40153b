"""The thread pool: `parallel(task, closure, tasks, threads)` runs `task(closure, n, worker)`.

The tasks are dealt out in equal runs, one for each thread, so a thread meets the same data in call
after call. A thread that has finished its run takes from the others. Tasks are claimed one by one
and atomically, so the caller waits only for those that some worker is already running.
"""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

from graphkiln.codegen.runtime.builder import Program, Routine, Word
from graphkiln.codegen.runtime.process import c_address
from graphkiln.codegen.targets import MAX_THREADS

# The words of the pool's state. Those that different threads write lie on different cache lines.
_LINE = 16
_TAKEN, _STARTED = 0, 1
_JOB_NUMBER, _TASK, _CLOSURE, _THREADS, _CALLER_CORE = range(_LINE, _LINE + 5)
_UNFINISHED = 2 * _LINE
_SLEEPERS = 3 * _LINE
_MUTEX = 4 * _LINE
_WAKE_UP = 5 * _LINE
_RUNS = 6 * _LINE
_STATE_WORDS = _RUNS + MAX_THREADS * _LINE

# A run's words. The ticket is the number of tasks left, above the number of threads in the job:
# a late worker cannot then claim a task of a newer job in which it has no part.
_TICKET, _END = 0, 1
_THREAD_BITS = 16

# A burst of spins takes a few microseconds.
_SPINS_PER_BURST = 256
_BURSTS_BEFORE_SLEEP = 48
_BURSTS_BEFORE_CALLER_YIELDS = 16


def _state(r: Routine) -> Word:
    definition = f"@state = dso_local global [{_STATE_WORDS} x i64] zeroinitializer, align 128"
    r.program.definitions["@state"] = definition
    return r.address_of("@state")


def _run(state: Word, thread: Word) -> Word:
    return state.at(thread * _LINE + _RUNS)


def _pause(r: Routine) -> None:
    x86 = r.program.target.triple.startswith("x86_64")
    r.do("call void @llvm.x86.sse2.pause()" if x86 else "call void @llvm.aarch64.isb(i32 15)")


def _core(r: Routine) -> Word:
    """The core that this thread is on, or 0 for all threads if the system does not tell."""
    return r.call("sched_getcpu", returns="i32") if sys.platform == "linux" else Word(r, "0")


def run_tasks(r: Routine, worker: Word) -> None:
    state, finished = _state(r), r.variable(0)
    threads = state.atomic_load(_THREADS)
    with r.count(threads) as offset:
        run = _run(state, (worker + offset) % threads)
        with r.loop() as claiming:
            ticket = run.atomic_load(_TICKET)
            left = ticket >> _THREAD_BITS
            claiming.leave_if(left.equals(0) | (worker >= ticket & (1 << _THREAD_BITS) - 1))
            with r.when(run.atomic_replace(_TICKET, ticket, ticket - (1 << _THREAD_BITS))):
                # The job cannot end, nor its words change, until this task is counted.
                r.call(state[_TASK], state[_CLOSURE], run[_END] - left, worker)
                finished.set(finished - 1)
    state.atomic_add(_UNFINISHED, finished)


def await_job(r: Routine, last_job: Word) -> None:
    state = _state(r)
    with r.count(_BURSTS_BEFORE_SLEEP):
        with r.count(_SPINS_PER_BURST):
            r.give_if(state.atomic_load(_JOB_NUMBER).differs(last_job))
            _pause(r)
        # Yielding to anyone but the caller would lose this core for a whole time slice.
        with r.when(_core(r).equals(state.atomic_load(_CALLER_CORE))):
            r.call("sched_yield")
    r.call("pthread_mutex_lock", state.at(_MUTEX))
    state.atomic_add(_SLEEPERS, 1)
    with r.loop() as sleeping:
        sleeping.leave_if(state.atomic_load(_JOB_NUMBER).differs(last_job))
        r.call("pthread_cond_wait", state.at(_WAKE_UP), state.at(_MUTEX))
    state.atomic_add(_SLEEPERS, -1)
    r.call("pthread_mutex_unlock", state.at(_MUTEX))


def serve(r: Routine, worker: Word) -> None:
    with r.loop():
        job = _state(r).atomic_load(_JOB_NUMBER)
        r.call(run_tasks, worker)
        r.call(await_job, job)


def _start_workers(r: Routine, count: Word) -> None:
    """A worker that the system refuses is not missed, since the others take its tasks."""
    state, handle = _state(r), r.array(1)
    with r.count(count, start=state[_STARTED]) as started:
        r.call("pthread_create", handle, 0, r.address_of(r.program.define(serve)), started + 1)
        state[_STARTED] = started + 1


def _post_job(r: Routine, task: Word, closure: Word, tasks: Word, threads: Word) -> None:
    state = _state(r)
    state[_TASK], state[_CLOSURE], state[_UNFINISHED] = task, closure, tasks
    state.atomic_store(_THREADS, threads)
    state.atomic_store(_CALLER_CORE, _core(r))
    with r.count(threads) as thread:
        run, end = _run(state, thread), tasks * (thread + 1) // threads
        run[_END] = end
        run.atomic_store(_TICKET, end - tasks * thread // threads << _THREAD_BITS | threads)
    state.atomic_add(_JOB_NUMBER, 1)
    with r.when(state.atomic_load(_SLEEPERS) > 0):
        # Once the mutex is ours, a worker that counted itself as asleep really is.
        r.call("pthread_mutex_lock", state.at(_MUTEX))
        r.call("pthread_mutex_unlock", state.at(_MUTEX))
        r.call("pthread_cond_broadcast", state.at(_WAKE_UP))


def parallel(r: Routine, task: Word, closure: Word, tasks: Word, threads: Word) -> None:
    state, spins = _state(r), r.variable(0)
    with r.when(tasks > 1), r.when(state.atomic_replace(_TAKEN, 0, 1)):
        threads = threads.min(tasks).min(MAX_THREADS)
        _post_job(r, task, closure, tasks, threads)
        _start_workers(r, threads - 1)
        r.call(run_tasks, 0)
        with r.loop() as waiting:
            waiting.leave_if(state.atomic_load(_UNFINISHED).equals(0))
            _pause(r)
            spins.set(spins + 1)
            with r.when(spins > _SPINS_PER_BURST * _BURSTS_BEFORE_CALLER_YIELDS):
                r.call("sched_yield")
        state.atomic_store(_TAKEN, 0)
        r.give()
    with r.count(tasks) as number:
        r.call(task, closure, number, 0)


def _reset(state: int) -> None:
    """Forget all workers. A forked child has none, and may have inherited a locked mutex."""
    ctypes.memset(state, 0, 8 * _STATE_WORDS)
    ctypes.pythonapi.pthread_mutex_init(ctypes.c_void_p(state + 8 * _MUTEX), None)
    ctypes.pythonapi.pthread_cond_init(ctypes.c_void_p(state + 8 * _WAKE_UP), None)


@cache
def parallel_address() -> int:
    library = Program(parallel).load(c_address)
    state = library.address("state")
    _reset(state)
    os.register_at_fork(after_in_child=lambda: _reset(state))
    return library.address("parallel")
