"""The thread pool: `parallel(task, closure, tasks, threads)` runs `task(closure, n, worker)`.

The tasks are dealt out in equal runs, one for each thread, so a thread meets the same data in call
after call. A thread that has finished its run takes from the others. Tasks are claimed one by one
and atomically, so the caller waits only for those that some worker is already running.

The JIT has one pool for the process. Each context of an exported library has its own.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache

from graphkiln.codegen.runtime.builder import Program, Routine, Word
from graphkiln.codegen.runtime.process import c_address
from graphkiln.codegen.threads import MAX_THREADS, follow_share

# The words of the pool's state. Those that different threads write lie on different cache lines.
_LINE = 16
_TAKEN, _STARTED, _MOST_THREADS = range(3)
_JOB_NUMBER, _TASK, _CLOSURE, _THREADS, _CALLER_CORE, _STOPPING = range(_LINE, _LINE + 6)
_UNFINISHED = 2 * _LINE
_SLEEPERS = 3 * _LINE
_MUTEX = 4 * _LINE
_WAKE_UP = 5 * _LINE
_RUNS = 6 * _LINE
_STATE_WORDS = _RUNS + MAX_THREADS * _LINE

# A run's words. The ticket is the number of tasks left, above the number of threads in the job:
# a late worker cannot then claim a task of a newer job in which it has no part.
_TICKET, _END = 0, 1
# Those that tell the thread who it is, and what became of its creation.
_POOL, _WORKER, _HANDLE, _REFUSED = range(2, 6)
_THREAD_BITS = 16

# A burst of spins takes a few microseconds.
_SPINS_PER_BURST = 256
_BURSTS_BEFORE_SLEEP = 48
_BURSTS_BEFORE_CALLER_YIELDS = 16


def _run(state: Word, thread: Word) -> Word:
    return state.at(thread * _LINE + _RUNS)


def _pause(r: Routine) -> None:
    x86 = r.program.target.triple.startswith("x86_64")
    r.do("call void @llvm.x86.sse2.pause()" if x86 else "call void @llvm.aarch64.isb(i32 15)")


def _core(r: Routine) -> Word:
    """The core that this thread is on, or 0 for all threads if the system does not tell."""
    tells = r.program.target.system in ("linux", "android")
    return r.call("sched_getcpu", returns="i32") if tells else Word(r, "0")


def run_tasks(r: Routine, state: Word, worker: Word) -> None:
    finished = r.variable(0)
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


def await_job(r: Routine, state: Word, last_job: Word) -> None:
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


def serve(r: Routine, run: Word) -> None:
    state, worker = run[_POOL], run[_WORKER]
    with r.loop() as serving:
        job = state.atomic_load(_JOB_NUMBER)
        serving.leave_if(state.atomic_load(_STOPPING).differs(0))
        r.call(run_tasks, state, worker)
        r.call(await_job, state, job)


def _start_workers(r: Routine, state: Word, count: Word) -> None:
    """A worker that the system refuses is not missed, since the others take its tasks."""
    with r.count(count, start=state[_STARTED]) as started:
        run, routine = _run(state, started + 1), r.address_of(r.program.define(serve))
        run[_POOL], run[_WORKER] = state, started + 1
        run[_REFUSED] = r.call("pthread_create", run.at(_HANDLE), 0, routine, run, returns="i32")
        state[_STARTED] = started + 1


def _post_job(
    r: Routine, state: Word, task: Word, closure: Word, tasks: Word, threads: Word
) -> None:
    state[_TASK], state[_CLOSURE], state[_UNFINISHED] = task, closure, tasks
    state.atomic_store(_THREADS, threads)
    state.atomic_store(_CALLER_CORE, _core(r))
    with r.count(threads) as thread:
        run, end = _run(state, thread), tasks * (thread + 1) // threads
        run[_END] = end
        run.atomic_store(_TICKET, end - tasks * thread // threads << _THREAD_BITS | threads)
    _wake_workers(r, state)


def _wake_workers(r: Routine, state: Word) -> None:
    state.atomic_add(_JOB_NUMBER, 1)
    with r.when(state.atomic_load(_SLEEPERS) > 0):
        # Once the mutex is ours, a worker that counted itself as asleep really is.
        r.call("pthread_mutex_lock", state.at(_MUTEX))
        r.call("pthread_mutex_unlock", state.at(_MUTEX))
        r.call("pthread_cond_broadcast", state.at(_WAKE_UP))


def share_out(
    r: Routine, state: Word, task: Word, closure: Word, tasks: Word, threads: Word
) -> None:
    """Without a pool, or if another caller has it, the tasks run on this thread."""
    spins = r.variable(0)
    with r.when((tasks > 1) & state.differs(0)), r.when(state.atomic_replace(_TAKEN, 0, 1)):
        threads = threads.min(tasks).min(state[_MOST_THREADS])
        _post_job(r, state, task, closure, tasks, threads)
        _start_workers(r, state, threads - 1)
        r.call(run_tasks, state, 0)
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


def start_pool(r: Routine, threads: Word) -> Word:
    """A new pool with its workers running, or 0 if there is no memory for it."""
    words, place = threads * _LINE + _RUNS, r.array(1)
    r.give_if(r.call("posix_memalign", place, 8 * _LINE, words * 8, returns="i32").differs(0))
    state = place[0]
    with r.count(words) as number:
        state[number] = 0
    state[_MOST_THREADS] = threads
    r.call("pthread_mutex_init", state.at(_MUTEX), 0)
    r.call("pthread_cond_init", state.at(_WAKE_UP), 0)
    _start_workers(r, state, threads - 1)
    return state


def stop_pool(r: Routine, state: Word) -> None:
    r.give_if(state.equals(0))
    state.atomic_store(_STOPPING, 1)
    _wake_workers(r, state)
    with r.count(state[_STARTED] + 1, start=1) as worker:
        run = _run(state, worker)
        with r.when(run[_REFUSED].equals(0)):
            r.call("pthread_join", run[_HANDLE], 0)
    r.call("pthread_cond_destroy", state.at(_WAKE_UP))
    r.call("pthread_mutex_destroy", state.at(_MUTEX))
    r.call("free", state)


def parallel(r: Routine, task: Word, closure: Word, tasks: Word, threads: Word) -> None:
    definition = f"@state = dso_local global [{_STATE_WORDS} x i64] zeroinitializer, align 128"
    r.program.definitions["@state"] = definition
    r.call(share_out, r.address_of("@state"), task, closure, tasks, threads)


def _reset(state: int) -> None:
    """Forget all workers. A forked child has none, and may have inherited a locked mutex."""
    ctypes.memset(state, 0, 8 * _STATE_WORDS)
    _limit_threads(state, MAX_THREADS)
    ctypes.pythonapi.pthread_mutex_init(ctypes.c_void_p(state + 8 * _MUTEX), None)
    ctypes.pythonapi.pthread_cond_init(ctypes.c_void_p(state + 8 * _WAKE_UP), None)


def _limit_threads(state: int, most: int) -> None:
    ctypes.c_int64.from_address(state + 8 * _MOST_THREADS).value = most


@cache
def parallel_address() -> int:
    library = Program(parallel).load(c_address)
    state = library.address("state")
    _reset(state)
    os.register_at_fork(after_in_child=lambda: _reset(state))
    # Code that a worker inherits asks for its parent's threads.
    follow_share(lambda threads: _limit_threads(state, threads))
    return library.address("parallel")
