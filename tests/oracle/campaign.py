"""The long mode: runs numbered programs, and keeps a log from which it can go on."""

import collections
import hashlib
import json
import re
import statistics
import time

from oracle.judge import ALL_WAYS, EVERY_PROGRAM, ways_for
from oracle.programs import numbered

FEATURES = {
    "branch": r"^ +if ",
    "loop": r"^ +(for|while) ",
    "nested control flow": r"^ {8,}(for|while|if) .*:\n(?! +t = \(t \+ by)",
    "write": r"^ +\w+(\[.*\] [-+*]?| [-+*])= |out=|\.at\(",
    "write to an argument": r"^ +x\d+(\[.*\] [-+*]?| [-+*])= |out=x|\.at\(x",
    "product": r"matmul|einsum|tensordot",
    "convolution": r"conv|pool",
    "reduction": r"axis=",
    "scan": r"cumsum|accumulate",
    "gather or scatter": r"take\(|\.at\(|\[(:, )*\([xW]\d+ % ",
    "gradient": r"gk\.grad",
    "dynamic size": r"'s0'",
    "special values": r"'special'",
    "other layout": r"'(F|strided|reversed|unaligned)'",
}


def records_in(folder):
    """A line that a killed run left unfinished does not count."""
    texts = (path.read_text() for path in sorted(folder.glob("*.jsonl")))
    return [
        json.loads(line)
        for text in texts
        for line in text.splitlines()
        if re.search(r'"number": \d+}$', line)
    ]


def run(judge, numbers, folder, minutes):
    """Gives how many programs have failed. Each is kept in `folder`, and its number is printed."""
    folder.mkdir(parents=True, exist_ok=True)
    done, failed = {x["number"] for x in records_in(folder)}, 0
    deadline = time.monotonic() + 60 * minutes
    with (folder / f"from_{numbers.start}.jsonl").open("a", buffering=1) as log:
        print(file=log)
        for count, number in enumerate((x for x in numbers if x not in done), 1):
            verdict = judge.verdict(source := numbered(number), ways_for(number))
            for status in ("failed", "refused"):
                if messages := verdict.having(status):
                    way, message = next(iter(messages.items()))
                    notes = [f"{status}: {', '.join(messages)}", *message.splitlines()]
                    path = folder / f"{status}_{number}.py"
                    path.write_text("".join(f"# {x}\n" for x in notes) + source)
                    if status == "failed":
                        failed += 1
                        print(f"{path} fails in {way}: {message.splitlines()[0]}", flush=True)
            record = {
                "digest": hashlib.sha256(_function_in(source).encode()).hexdigest()[:16],
                "features": [k for k, x in FEATURES.items() if re.search(x, source, re.M)],
                "ways": {
                    way: [x["status"], round(x["seconds"], 3)] for way, x in verdict.ways.items()
                },
            }
            print(json.dumps(record | verdict.facts | {"number": number}), file=log)
            if count % 500 == 0:
                print(f"{count} programs, {failed} failed", flush=True)
            if time.monotonic() > deadline:
                break
    return failed


def _function_in(source):
    """Programs that differ only in their arguments count as one."""
    return source[source.index("\ndef ") : source.index("\nCALLS")]


def summary(records):
    def share(part, whole):
        return f"{part} ({part / max(whole, 1):.1%})"

    count = len(records)
    through = {
        x["digest"] for x in records if all(x["ways"][way][0] != "refused" for way in EVERY_PROGRAM)
    }
    distinct = len({x["digest"] for x in records})
    lines = [f"{count} programs, {distinct} distinct, of which {len(through)} no way refused"]
    for way in ALL_WAYS:
        if runs := [x["ways"][way] for x in records if way in x["ways"]]:
            statuses = collections.Counter(status for status, _ in runs)
            counts = ", ".join(f"{share(n, len(runs))} {k}" for k, n in statuses.most_common())
            lines.append(
                f"{way}: {counts}; {1000 * statistics.mean(x for _, x in runs):.0f} ms each"
            )
    if len(ops := [x["ops"] for x in records if "ops" in x]) > 1:
        quartiles = ", ".join(f"{x:.0f}" for x in statistics.quantiles(ops))
        trivial = share(sum(n < 6 for n in ops), len(ops))
        lines.append(f"graph ops: quartiles {quartiles}; under 6 in {trivial}")
    elements = [x["elements"] for x in records if any(x.get("elements", ()))]
    for k, name in enumerate(("must be exact", "are bounded", "are not judged")):
        mean = statistics.mean(x[k] / sum(x) for x in elements) if elements else 0
        lines.append(f"of a program's result elements, {mean:.1%} {name}")
    features = collections.Counter(name for x in records for name in x["features"])
    features["a call that raises"] = sum(x.get("raises", 0) for x in records)
    features["a loop for the threads"] = sum(x.get("is_split", 0) for x in records)
    return "\n".join([*lines, *(f"with {k}: {share(n, count)}" for k, n in features.most_common())])
