"""The thread pool: `parallel(task, closure, tasks, ...)` runs `task(closure, n, worker)`.

The tasks are dealt out in equal runs, one for each thread, so a thread meets the same data in call
after call. A thread that has finished its run takes from the others. Tasks are claimed one by one
and atomically, so the caller waits only for those that some worker is already running.

On a busy machine that worker may have lost its core. So the caller keeps an account of the time
that sharing gains and loses, and works alone for a while when that is overdrawn.

The JIT has one pool for the process. Each context of an exported library has its own.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache

from graphkiln.codegen.runtime.builder import Condition, Operand, Program, Routine, Word
from graphkiln.codegen.runtime.process import c_address
from graphkiln.codegen.threads import MAX_THREADS, follow_share

# The words of the pool's state. Those that different threads write lie on different cache lines.
_LINE = 16
_TAKEN, _STARTED, _MOST_THREADS, _BALANCE, _ALONE_UNTIL = range(5)
_JOB_NUMBER, _TASK, _CLOSURE, _THREADS, _CALLER_CORE, _STOPPING = range(_LINE, _LINE + 6)
_UNFINISHED, _CALLER_SLEEPS = range(2 * _LINE, 2 * _LINE + 2)
_SLEEPERS = 3 * _LINE
_MUTEX = 4 * _LINE
_WAKE_UP = 5 * _LINE
_ALL_DONE = 6 * _LINE
# How long the strands of each fork have lately taken, by a hash of its address.
_DURATIONS, _DURATION_COUNT = 7 * _LINE, 61
_RUNS = 11 * _LINE
_STATE_WORDS = _RUNS + MAX_THREADS * _LINE

# A run's words. The ticket is the number of tasks left, above the number of threads in the job:
# a late worker cannot then claim a task of a newer job in which it has no part.
_TICKET, _END = 0, 1
# Those that tell the thread who it is, and what became of its creation.
_POOL, _WORKER, _HANDLE, _REFUSED = range(2, 6)
# The latest job for which a worker has taken the core with this run's number.
_SEAT = 8
_THREAD_BITS = 16

# The task that a caller runs now and then while it waits for strands, so that it can poll.
WATCH = -1

_SPINS_PER_BURST = 32
# Times are in nanoseconds.
_SPIN = 250_000
_SHORTEST_NAP, _LONGEST_NAP = 50_000, 16_000_000
_BETWEEN_WATCHES = 50_000_000
_SHORTEST_SHARED_STRANDS = 4_000
# A caller that was itself held up overrates its gain.
_MOST_GAIN, _MOST_BALANCE = 250_000, 25_000_000
# A stall shows that the workers also take time from others, and from the caller between its loops.
_STALL_WEIGHT = 5
# What a new try starts with, since waking the workers is a loss at first.
_CREDIT = 200_000
_ALONE_PER_LOSS, _LONGEST_ALONE = 16, 100_000_000
# A job that takes longer is worth a stall.
_LONG_JOB = 2_000_000
_SECOND, _REALTIME_CLOCK = 10**9, 0


def _run(state: Word, thread: Word) -> Word:
    return state.at(thread * _LINE + _RUNS)


def _pause(r: Routine) -> None:
    x86 = r.program.target.triple.startswith("x86_64")
    r.do("call void @llvm.x86.sse2.pause()" if x86 else "call void @llvm.aarch64.isb(i32 15)")


def _knows_cores(r: Routine) -> bool:
    return r.program.target.system in ("linux", "android")


def _core(r: Routine) -> Word:
    """The core that this thread is on, or -1 if the system does not tell."""
    return r.call("sched_getcpu", returns="i32") if _knows_cores(r) else Word(r, "-1")


def now(r: Routine) -> Operand:
    monotonic, time = 6 if r.program.target.object_format == "mach-o" else 1, r.array(2)
    r.call("clock_gettime", monotonic, time)
    return time[0] * _SECOND + time[1]


def run_tasks(r: Routine, state: Word, worker: Word) -> Operand:
    """Gives how many it ran."""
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
                finished.set(finished + 1)
    with r.when(finished > 0):
        state.atomic_add(_UNFINISHED, finished * -1)
        with r.when(state.atomic_load(_CALLER_SLEEPS).differs(0)):
            r.call(wake, state, _ALL_DONE)
    return finished


def wake(r: Routine, state: Word, condition: Word) -> None:
    # Once the mutex is ours, a thread that counted itself as asleep really is.
    r.call("pthread_mutex_lock", state.at(_MUTEX))
    r.call("pthread_mutex_unlock", state.at(_MUTEX))
    r.call("pthread_cond_broadcast", state.at(condition))


def _spin_until(r: Routine, is_over: Callable[[], Condition]) -> None:
    """Returns from the routine if the wait is soon over."""
    deadline = r.variable(0)
    with r.loop() as spinning:
        with r.count(_SPINS_PER_BURST):
            r.give_if(is_over())
            _pause(r)
        time = r.call(now)
        deadline.set(deadline.equals(0).choose(time + _SPIN, deadline))
        spinning.leave_if(time > deadline)


def await_job(r: Routine, state: Word, last_job: Word, may_spin: Word) -> None:
    with r.when(may_spin.differs(0)):
        _spin_until(r, lambda: state.atomic_load(_JOB_NUMBER).differs(last_job))
    r.call("pthread_mutex_lock", state.at(_MUTEX))
    state.atomic_add(_SLEEPERS, 1)
    with r.loop() as sleeping:
        sleeping.leave_if(state.atomic_load(_JOB_NUMBER).differs(last_job))
        r.call("pthread_cond_wait", state.at(_WAKE_UP), state.at(_MUTEX))
    state.atomic_add(_SLEEPERS, -1)
    r.call("pthread_mutex_unlock", state.at(_MUTEX))


def _leave_core(r: Routine, core: Word) -> None:
    """Linux wakes a thread beside its waker unless another core is wholly idle."""
    mask, size = r.array(MAX_THREADS // 64), MAX_THREADS // 8
    with r.when(r.call("sched_getaffinity", 0, size, mask, returns="i32").equals(0)):
        allowed = mask[place := core >> 6 & size // 8 - 1]
        mask[place] = allowed & (Word(r, "1") << (core & 63) ^ -1)
        with r.when(r.call("sched_setaffinity", 0, size, mask, returns="i32").equals(0)):
            mask[place] = allowed
            r.call("sched_setaffinity", 0, size, mask, returns="i32")


def take_seat(r: Routine, state: Word, job: Word) -> Operand:
    """Gives 0 if the caller or another worker is doing this job on the same core."""
    if not _knows_cores(r):
        return 1
    core, threads = r.variable(_core(r)), state.atomic_load(_THREADS)
    r.give_if((core < 0) | threads.equals(0), 1)
    with r.when(core.equals(state.atomic_load(_CALLER_CORE))):
        _leave_core(r, core)
        core.set(_core(r))
    r.give_if(core.equals(state.atomic_load(_CALLER_CORE)))
    run, seat = _run(state, core % threads), job << _THREAD_BITS | core
    r.give_if(run.atomic_load(_SEAT).equals(seat))
    run.atomic_store(_SEAT, seat)
    return 1


def serve(r: Routine, run: Word) -> None:
    """A worker without a core of its own naps, and joins only a job that outlasts the nap."""
    state, worker, nap = run[_POOL], run[_WORKER], r.variable(_SHORTEST_NAP)
    with r.loop() as serving:
        job = state.atomic_load(_JOB_NUMBER)
        serving.leave_if(state.atomic_load(_STOPPING).differs(0))
        seated = r.call(take_seat, state, job)
        with r.when(seated.equals(0)):
            r.call("usleep", nap // 1000)
            nap.set((nap * 2).min(_LONGEST_NAP))
            r.jump_if(state.atomic_load(_JOB_NUMBER).differs(job), serving.again)
        nap.set(seated.equals(0).choose(nap, _SHORTEST_NAP))
        r.call(run_tasks, state, worker)
        r.call(await_job, state, job, seated)


def _start_workers(r: Routine, state: Word, count: Word) -> None:
    """A worker that the system refuses is not missed, since the others take its tasks."""
    with r.count(count, start=state[_STARTED]) as started:
        run, routine = _run(state, started + 1), r.address_of(r.program.define(serve))
        run[_POOL], run[_WORKER] = state, started + 1
        run[_REFUSED] = r.call("pthread_create", run.at(_HANDLE), 0, routine, run, returns="i32")
        state[_STARTED] = started + 1


def _post_job(r: Routine, state: Word, first: Word, tasks: Word, threads: Word) -> None:
    state[_UNFINISHED] = tasks
    state.atomic_store(_THREADS, threads)
    state.atomic_store(_CALLER_CORE, _core(r))
    with r.count(threads) as thread:
        run, end = _run(state, thread), tasks * (thread + 1) // threads
        run[_END] = first + end
        run.atomic_store(_TICKET, end - tasks * thread // threads << _THREAD_BITS | threads)
    _wake_workers(r, state)


def _wake_workers(r: Routine, state: Word) -> None:
    state.atomic_add(_JOB_NUMBER, 1)
    with r.when(state.atomic_load(_SLEEPERS) > 0):
        r.call(wake, state, _WAKE_UP)


def await_tasks(r: Routine, state: Word, watches: Word) -> None:
    """Sleeping lets a worker that has lost its core have this one."""
    _spin_until(r, lambda: state.atomic_load(_UNFINISHED).equals(0))
    time = r.array(2)
    state.atomic_add(_CALLER_SLEEPS, 1)
    with r.loop() as waiting:
        r.call("clock_gettime", _REALTIME_CLOCK, time)
        later = time[1] + _BETWEEN_WATCHES
        time[0], time[1] = time[0] + later // _SECOND, later % _SECOND
        r.call("pthread_mutex_lock", state.at(_MUTEX))
        with r.when(state.atomic_load(_UNFINISHED).differs(0)):
            r.call("pthread_cond_timedwait", state.at(_ALL_DONE), state.at(_MUTEX), time)
        r.call("pthread_mutex_unlock", state.at(_MUTEX))
        waiting.leave_if(state.atomic_load(_UNFINISHED).equals(0))
        with r.when(watches.differs(0)):
            r.call(state[_TASK], state[_CLOSURE], WATCH, 0)
    state.atomic_store(_CALLER_SLEEPS, 0)


def _settle(r: Routine, state: Word, gain: Word, time: Word) -> None:
    change = (gain < -_SPIN).choose(gain * _STALL_WEIGHT, gain.min(_MOST_GAIN))
    balance = (state[_BALANCE] + change).min(_MOST_BALANCE)
    state[_BALANCE] = (balance < 0).choose(_CREDIT, balance)
    with r.when(balance < 0):
        state[_ALONE_UNTIL] = time + ((balance - _CREDIT) * -_ALONE_PER_LOSS).min(_LONGEST_ALONE)


def run_job(
    r: Routine, state: Word, task: Word, closure: Word, tasks: Word, threads: Word, strands: Word
) -> None:
    """Tasks take about equally long, but `strands` can be judged only by their earlier runs."""
    history = state.at(task % _DURATION_COUNT + _DURATIONS)
    usual, first, begun = strands.equals(0).choose(0, history[0]), r.variable(0), r.call(now)
    is_short = (usual > 0) & (usual < _SHORTEST_SHARED_STRANDS)
    start, end = r.variable(begun), r.variable(begun)
    with (
        r.when(is_short | ((begun < state[_ALONE_UNTIL]) & (usual < _LONG_JOB))),
        r.loop() as alone,
    ):
        r.call(task, closure, first, 0)
        first.set(first + 1)
        end.set(r.call(now))
        alone.leave_if(first.equals(tasks) | ((end - begun) * tasks > first * _LONG_JOB))
    with r.when((left := tasks - first) > 0):
        state[_TASK], state[_CLOSURE] = task, closure
        _post_job(r, state, first, left, threads)
        with r.when(state[_STARTED] < threads - 1, rare=True):
            _start_workers(r, state, threads - 1)
            state[_BALANCE] = _MOST_BALANCE
        posted = r.call(now)
        own, worked = r.call(run_tasks, state, 0), r.call(now)
        r.call(await_tasks, state, strands)
        elapsed = (finished := r.call(now)) - end
        start.set(start + posted - end)
        end.set(finished)
        by_history = (usual * threads - elapsed).min(elapsed * (threads - 1))
        with r.when(strands.equals(0) & (own > 0)):
            _settle(r, state, (worked - posted) * left // own - elapsed, finished)
        with r.when(usual > 0):
            _settle(r, state, by_history, finished)
    with r.when(strands.differs(0)):
        faded = usual - (usual >> 3)
        history[0] = (end - start > faded).choose(end - start, faded)


def share_out(
    r: Routine, state: Word, task: Word, closure: Word, tasks: Word, threads: Word, strands: Word
) -> None:
    """Without a pool, or if another caller has it, the tasks run on this thread, in order."""
    with r.when((tasks > 1) & state.differs(0)):
        threads = threads.min(tasks).min(state[_MOST_THREADS])
        is_free = (threads > 1) & state.atomic_load(_TAKEN).equals(0)
        with r.when(is_free), r.when(state.atomic_replace(_TAKEN, 0, 1)):
            r.call(run_job, state, task, closure, tasks, threads, strands)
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
    state[_MOST_THREADS], state[_BALANCE] = threads, _MOST_BALANCE
    r.call("pthread_mutex_init", state.at(_MUTEX), 0)
    for condition in (_WAKE_UP, _ALL_DONE):
        r.call("pthread_cond_init", state.at(condition), 0)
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
    for condition in (_WAKE_UP, _ALL_DONE):
        r.call("pthread_cond_destroy", state.at(condition))
    r.call("pthread_mutex_destroy", state.at(_MUTEX))
    r.call("free", state)


def parallel(
    r: Routine, task: Word, closure: Word, tasks: Word, threads: Word, strands: Word
) -> None:
    definition = f"@state = dso_local global [{_STATE_WORDS} x i64] zeroinitializer, align 128"
    r.program.definitions["@state"] = definition
    r.call(share_out, r.address_of("@state"), task, closure, tasks, threads, strands)


def _reset(state: int) -> None:
    """Forget all workers. A forked child has none, and may have inherited a locked mutex."""
    ctypes.memset(state, 0, 8 * _STATE_WORDS)
    _limit_threads(state, MAX_THREADS)
    ctypes.pythonapi["pthread_mutex_init"](ctypes.c_void_p(state + 8 * _MUTEX), None)
    for condition in (_WAKE_UP, _ALL_DONE):
        ctypes.pythonapi["pthread_cond_init"](ctypes.c_void_p(state + 8 * condition), None)


def _limit_threads(state: int, most: int) -> None:
    ctypes.c_int64.from_address(state + 8 * _MOST_THREADS).value = most


@cache
def program() -> Program:
    return Program(parallel)


@cache
def parallel_address() -> int:
    library = program().load(c_address)
    state = library.address("state")
    _reset(state)
    os.register_at_fork(after_in_child=lambda: _reset(state))
    # Code that a worker inherits asks for its parent's threads.
    follow_share(lambda threads: _limit_threads(state, threads))
    return library.address("parallel")
