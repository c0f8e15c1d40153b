"""Makes a write go wrong at each of its system calls in turn, in forked children.

`python -m support.mishaps KIND FOLDER` prints, as JSON, what each mishap has left.
"""

import builtins
import errno
import fcntl
import io
import itertools
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np

import graphkiln as gk
from graphkiln.codegen.cache.store import Store
from support.commands import invoke

OLD, NEW = 2, 3
_CALLS = ("open", "write", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir", "ftruncate")
_KEYS = "1" * 64, "2" * 64


def _model(gain):
    module = gk.Module()
    module.gain = gk.Variable(np.full(500, gain, np.float32))
    module.f = gk.function(lambda x: x * module.gain + gain, [gk.TensorSpec([500])])
    return module


class SavedModel:
    def prepare(self, gain):
        model = _model(gain)
        model.f.get_concrete_function()
        return lambda: gk.saved_model.save(model, "model")

    def read(self):
        model = gk.saved_model.load("model")
        in_graph, in_weights = np.asarray(model.f(np.zeros(500, "f4")))[-1], model.gain.numpy()[-1]
        return int(in_graph) if in_graph == in_weights else "mixed"


class NewSavedModel(SavedModel):
    def prepare(self, gain):
        return super().prepare(gain) if gain == NEW else lambda: None

    def read(self):
        return super().read() if os.path.exists("model") else OLD


class Checkpoint:
    def prepare(self, gain):
        checkpoint = gk.train.Checkpoint(gain=gk.Variable(np.full(500, gain)))
        return lambda: gk.train.CheckpointManager(checkpoint, "run", max_to_keep=1).save(gain)

    def read(self):
        return int(gk.train.load_variable("run", "gain")[-1])


class Files:
    """Each file must be, byte for byte, what one of two undisturbed writes gives."""

    def __init__(self):
        self.versions = {}

    def prepare(self, gain):
        write = self.writer(gain)
        write()
        self.versions[gain] = [Path(name).read_bytes() for name in self.names]
        return write

    def read(self):
        found = [
            next(gain for gain, files in self.versions.items() if files[k] == data)
            for k, data in enumerate(Path(name).read_bytes() for name in self.names)
        ]
        return found[0] if len(set(found)) == 1 else "mixed"


class Export(Files):
    names = ("f.o", "f.h")

    def writer(self, gain):
        function = gk.function(lambda x: x * gain, [gk.TensorSpec([gain])])
        return lambda: gk.export(function, "f.o", name="f")


class Command(Files):
    names = ("out.npy",)

    def writer(self, gain):
        def write():
            result = invoke(["run", "numpy:arange", "--arg", f"{gain}00", "-o", "out.npy"])
            if result.exit_code:
                raise OSError(0, result.stderr)

        return write


class Cache:
    def prepare(self, gain):
        return lambda: Store("cache", 10**6).write(_KEYS[gain == NEW], bytes([gain]) * 2000)

    def read(self):
        old, new = map(Store("cache", 10**6).read, _KEYS)
        assert old == bytes([OLD]) * 2000 and new in (None, bytes([NEW]) * 2000)
        return NEW if new else OLD


def _at_step(fatal, mishap):
    """Before each call that changes the disk, and in the middle of writing each file."""
    steps = itertools.count()

    def step():
        if next(steps) == fatal:
            mishap()

    def watched(call):
        return lambda *args, **kwargs: (step(), call(*args, **kwargs))[1]

    class File(io.BufferedWriter):
        def writelines(self, chunks):
            data = b"".join(chunks)
            self.write(data[: len(data) // 2])
            self.flush()
            step()
            self.write(data[len(data) // 2 :])

    def opened(file, mode="r", *args, real=builtins.open, **kwargs):
        if mode == "wb":
            return File(real(file, mode, buffering=0, **kwargs))
        return real(file, mode, *args, **kwargs)

    for name in _CALLS:
        setattr(os, name, watched(getattr(os, name)))
    fcntl.flock, builtins.open = watched(fcntl.flock), opened
    return lambda: next(steps) > fatal


def _kill(step):
    return _at_step(step, lambda: os.kill(os.getpid(), signal.SIGKILL))


def _fail(step):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return _at_step(step, fail)


def _fill(step):
    """The kernel itself refuses to let a file grow."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (step * 700, step * 700))
    return lambda: False


def _outcome(write, arrange, step):
    if not os.fork():
        status = 3
        try:
            has_happened = arrange(step)
            write()
            status = int(has_happened())
        except OSError as error:
            status = 3 if "draft" in str(error) else 2
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    return {0: "undisturbed", 1: "survived", 2: "failed", -signal.SIGKILL: "killed"}[status]


def _drafts():
    return len(list(Path().rglob(".graphkiln-draft-*")))


def each_mishap(subject, folder):
    """For each: its outcome, what is then read, the drafts left, and those after another write."""
    os.chdir(folder)
    write_new = subject.prepare(NEW)
    subject.prepare(OLD)()
    before = shutil.copytree(folder, f"{folder}.before")
    for arrange in _kill, _fail, _fill:
        for step in itertools.count():
            for entry in Path().iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            shutil.copytree(before, folder, dirs_exist_ok=True)
            outcome = _outcome(write_new, arrange, step)
            found, drafts = subject.read(), _drafts()
            if drafts:
                write_new()
            yield arrange.__name__[1:], outcome, found, drafts, _drafts()
            if outcome == "undisturbed" and found == NEW:
                break


if __name__ == "__main__":
    print(json.dumps(list(each_mishap(globals()[sys.argv[1]](), sys.argv[2]))))
