"""This machine's peak of fused multiply-adds and its bandwidth, from loops written in LLVM IR."""

import ctypes
import os
import platform
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# The bytes that all threads together pass over, again and again.
FOOTPRINTS = [1 << power for power in (15, 18, 21, 23, 24, 25, 26, 28)]
# Enough independent sums to hide the latency of each.
CHAINS = 12
BLOCK = 8


def _function(name, vector, sums, body):
    """`repeats` times `count` passes of `body`, which makes %next0... from %sum0..."""
    lines = "\n".join
    return f"""
define void @{name}(ptr %data, i64 %count, i64 %repeats) #0 {{
entry:
  %seed = load volatile {vector}, ptr %data
  %total = mul i64 %count, %repeats
  br label %loop
loop:
  %done = phi i64 [0, %entry], [%more, %loop]
  %i = phi i64 [0, %entry], [%following, %loop]
  {lines(f"%sum{k} = phi {vector} [%seed, %entry], [%next{k}, %loop]" for k in range(sums))}
  {lines(body)}
  %after = add i64 %i, 1
  %wraps = icmp eq i64 %after, %count
  %following = select i1 %wraps, i64 0, i64 %after
  %more = add i64 %done, 1
  %again = icmp ult i64 %more, %total
  br i1 %again, label %loop, label %exit
exit:
  {lines(f"store volatile {vector} %next{k}, ptr %data" for k in range(sums))}
  ret void
}}"""


def _multiply_adds(name, vector):
    body = []
    for k in range(CHAINS):
        body.append(f"%product{k} = fmul contract {vector} %sum{k}, %seed")
        body.append(f"%next{k} = fadd contract {vector} %product{k}, %seed")
    return _function(name, vector, CHAINS, body)


def _traffic(name, vector, streams, copies=None):
    """Passes over BLOCK vectors, taken from `streams` equal parts of the data. With `copies`, the
    stores' suffix, the parts in the first half are written to those in the second."""
    run, body = BLOCK // streams, []
    for k in range(BLOCK):
        body += [
            f"%part{k} = mul i64 %count, {k // run}",
            f"%row{k} = add i64 %part{k}, %i",
            f"%at{k} = getelementptr [{run} x {vector}], ptr %data, i64 %row{k}, i64 {k % run}",
        ]
        if copies is None or k < BLOCK // 2:
            body.append(f"%value{k} = load volatile {vector}, ptr %at{k}")
        else:
            body.append(f"store {vector} %value{k - BLOCK // 2}, ptr %at{k}{copies}")
    return _function(name, vector, 0, body)


class Kernels:
    def __init__(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
        singles, doubles = f"<{self.width // 4} x float>", f"<{self.width // 8} x double>"
        self.variants = {
            "read": {f"read{n}": (n, None) for n in (1, 4, 8)},
            "copy": {"copy": (2, ""), "stream": (2, ", !nontemporal !0")},
        }
        source = [
            _multiply_adds("float32", singles),
            _multiply_adds("float64", doubles),
            *(
                _traffic(name, singles, *options)
                for variants in self.variants.values()
                for name, options in variants.items()
            ),
            f'attributes #0 = {{"min-legal-vector-width"="{8 * self.width}"}}',
            "!0 = !{i32 1}",
        ]
        machine = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), features.flatten(), opt=3
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(source)), machine)
        self.engine.finalize_object()

    def seconds(self, name, buffers, count, repeats, tries):
        """The least time in which a thread for each of `buffers` runs the kernel."""
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        kernel = signature(self.engine.get_function_address(name))
        barrier = threading.Barrier(len(buffers))

        def spans(number):
            if platform.system() == "Linux":
                os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[number]})
            for _ in range(tries):
                barrier.wait()
                start = time.perf_counter()
                kernel(buffers[number].ctypes.data, count, repeats)
                yield start, time.perf_counter()

        with ThreadPoolExecutor(len(buffers)) as pool:
            by_thread = np.array([*pool.map(lambda n: [*spans(n)], range(len(buffers)))])
        return float((by_thread[..., 1].max(axis=0) - by_thread[..., 0].min(axis=0)).min())

    def bandwidth(self, kind, footprint, tries):
        """The bytes that all threads read and write in a second, in the best way of that kind."""
        # An odd count keeps the streams out of each other's cache sets.
        count = footprint // CORES // (BLOCK * self.width) | 1
        buffers = [_aligned(count * BLOCK * self.width) for _ in range(CORES)]
        repeats = max(2, (1 << 29) // footprint)
        times = [self.seconds(name, buffers, count, repeats, tries) for name in self.variants[kind]]
        return CORES * len(buffers[0]) * repeats / min(times)


def _aligned(size):
    """Every page is written, since untouched ones would all be one page of zeros."""
    block = np.full(size + 64, 0, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


def measure(tries):
    """Flops a second on one thread and on all, and bytes a second on all by footprint."""
    kernels, passes = Kernels(), 4_000_000
    limits = {"flops": {}}
    for dtype in "float32", "float64":
        flops = 2 * CHAINS * passes * kernels.width // np.dtype(dtype).itemsize
        limits["flops"][dtype] = [
            n * flops / kernels.seconds(dtype, [_aligned(64) for _ in range(n)], passes, 1, tries)
            for n in (1, CORES)
        ]
    for kind in kernels.variants:
        limits[kind] = {str(size): kernels.bandwidth(kind, size, tries) for size in FOOTPRINTS}
    return limits


def least_seconds(limits, workload, footprint):
    """The time that the machine's limits allow, and which of them binds."""
    peak = limits["flops"]["float64" if workload.dtype == np.float64 else "float32"][-1]
    traffic = workload.traffic or footprint
    size = str(max(x for x in FOOTPRINTS if x <= max(min(footprint, traffic), FOOTPRINTS[0])))
    bandwidth = max(limits["read"][size], limits["copy"][size])
    return max((workload.flops / peak, "FMA"), (traffic / bandwidth, "bandwidth"))
