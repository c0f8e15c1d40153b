"""`gk.queue.FIFOQueue`, inside and outside functions."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkiln as gk
from support.tensors import check_both, plain

FIFOQueue, errors = gk.queue.FIFOQueue, gk.errors
PATIENCE = 20


def test_order_sizes_and_closing():
    def use(x):
        queue = FIFOQueue(10, [gk.int32, gk.string], shapes=[[2], []])
        queue.enqueue((x, "a"))
        queue.enqueue_many(([[3, 4], [5, 6], [7, 8]], ["bb", "", "d"]))
        taken = queue.dequeue(), queue.size(), queue.dequeue_many(2)
        queue.close()
        return *taken, queue.is_closed(), queue.dequeue_up_to(5)

    rest = [[[7, 8]], [b"d"]]
    gives = ([[1, 2], b"a"], 3, [[[3, 4], [5, 6]], [b"bb", b""]], True, rest)
    check_both(use, gk.constant([1, 2]), gives=gives)


def test_python_and_functions_share_a_queue_without_shapes():
    queue = FIFOQueue(-1, gk.float32, names="x")

    @gk.function
    def double(n):
        for _ in range(n):
            queue.enqueue({"x": queue.dequeue()["x"] * 2})

    for row in ([1.0], [2.0, 3.0]):
        queue.enqueue({"x": row})
    double(np.int64(3)), double(np.int64(1))
    assert plain([queue.dequeue(), queue.dequeue()]) == [{"x": [4]}, {"x": [8, 12]}]
    assert double.experimental_get_tracing_count() == 1


def test_threads_wait_for_room_and_for_elements():
    queue = FIFOQueue(2, gk.int64, shapes=())

    @gk.function
    def produce(n):
        for i in range(n):
            queue.enqueue(i)
        queue.close()

    take = gk.function(lambda: queue.dequeue_many(7))
    with ThreadPoolExecutor() as pool:
        producer = pool.submit(produce, np.int64(16))
        assert plain([take(), take()]) == [[*range(7)], [*range(7, 14)]]
        producer.result(PATIENCE)
    with pytest.raises(errors.OutOfRangeError, match="2 of 7"):
        take()
    with pytest.raises(errors.CancelledError):
        produce(np.int64(1))
    assert plain(queue.dequeue_many(2)) == [14, 15]


@pytest.mark.parametrize("cancel", [False, True])
def test_closing_while_an_enqueue_waits(cancel):
    queue = FIFOQueue(1, gk.int32)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(queue.enqueue_many, [[1, 2, 3]])
        assert queue.dequeue() == 1
        queue.close(cancel_pending_enqueues=cancel)
        if cancel:
            assert type(writer.exception(PATIENCE)) is errors.CancelledError
        else:
            assert plain(queue.dequeue_up_to(9)) == [2, 3]


def test_ctrl_c_ends_a_wait_and_loses_nothing():
    queue = FIFOQueue(5, gk.int32, shapes=[[]])
    take = gk.function(lambda: queue.dequeue_many(2))
    queue.enqueue_many([[1, 2, 3]])
    take()
    main = threading.main_thread().ident
    timer = threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start(), take()
    finally:
        signal.signal(signal.SIGINT, handler)
    assert queue.dequeue() == 3


def test_wrong_elements_change_nothing():
    queue = FIFOQueue(5, [gk.int32, gk.int32], shapes=[[], [2]])
    for wrong, message in [
        ((1, [1]), "shape"),
        ((1,), "2 tensors"),
        ((gk.ones(()), [1, 2]), "cast"),
    ]:
        with pytest.raises(ValueError, match=message):
            queue.enqueue(wrong)
    assert queue.size() == 0
