"""The process that compiles and runs programs, and may crash. `Judge` talks to it in JSON."""

import faulthandler
import gc
import json
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from graphkiln.frontend.errors import is_refusal
from oracle.reference import ClearError
from oracle.ways import Trial


def _run(way):
    try:
        way()
    except Exception as error:
        if is_refusal(error) or isinstance(error, ClearError):
            return "refused", f"{type(error).__name__}: {error}"
        is_difference = isinstance(error, AssertionError) and error.args
        return "failed", str(error) if is_difference else traceback.format_exc(-4)
    return "passed", ""


def _try(source, ways, seconds, say):
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
        trial = Trial(source, Path(folder))
        for way in ways:
            # CPU time, so that a busy machine is no hang. The signal ends the process.
            signal.setitimer(signal.ITIMER_PROF, seconds)
            start = time.process_time()
            status, message = _run(getattr(trial, way))
            say(status=status, message=message, seconds=time.process_time() - start)
        signal.setitimer(signal.ITIMER_PROF, 0)
        say(**trial.facts())


def main():
    # Only answers may reach the judge's pipe.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    gc.set_threshold(50_000)
    gc.freeze()
    for line in sys.stdin:
        _try(**json.loads(line), say=lambda **answer: print(json.dumps(answer), file=answers))


if __name__ == "__main__":
    main()
