"""The fuzzer's commands. Run `PYTHONPATH=tests python -m oracle --help`."""

import math
import resource
import sys
import tempfile
from pathlib import Path

import click

from oracle import campaign, faults
from oracle.judge import ALL_WAYS, Judge
from oracle.programs import numbered
from oracle.shrink import explained

_MOST_BYTES = 3 << 30
_FOLDER = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def main():
    """Compare graphkiln with NumPy on random programs."""
    # A term is computed before its size is judged, and the triangle of a long vector is vast.
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))


@main.command()
@click.argument("folder", type=_FOLDER)
@click.option("--first", default=0, help="The seed of the first program.")
@click.option("--count", default=20_000, help="How many seeds.")
@click.option("--minutes", default=math.inf, help="Stop after this long.")
def run(folder, first, count, minutes):
    """Run the programs that the logs in FOLDER do not have yet, and keep those that fail."""
    with Judge() as judge:
        failed = campaign.run(judge, range(first, first + count), folder, minutes)
    print(campaign.summary(campaign.records_in(folder)))
    sys.exit(failed > 0)


@main.command()
@click.argument("folder", type=_FOLDER)
def report(folder):
    """Sum up the logs in FOLDER."""
    print(campaign.summary(campaign.records_in(folder)))


@main.command()
@click.argument("seed", type=int)
def show(seed):
    """Print the program of a seed."""
    print(numbered(seed), end="")


@main.command()
@click.argument("files", nargs=-1, type=_FILE)
@click.option("--way", "ways", multiple=True, type=click.Choice(ALL_WAYS), default=ALL_WAYS)
def shrink(files, ways):
    """Run each program again, and if it still fails, print a short one that does."""
    with Judge() as judge:
        for path in files:
            source = "".join(x for x in path.read_text().splitlines(True) if not x.startswith("#"))
            print(f"# {path}:", _shrink(judge, source, ways), flush=True)


def _shrink(judge, source, ways):
    for way in ways:
        if judge.failure(source, way):
            return explained(judge, source, way)
    return "passes"


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(faults.FAULTS))
@click.option("--count", default=2000, help="The most programs for each fault.")
@click.option("--way", "ways", multiple=True, type=click.Choice(ALL_WAYS), help="Only this way.")
def plant(names, count, ways):
    """Put faults in a copy of the compiler, one at a time, and see how soon each is found."""
    missed = 0
    with tempfile.TemporaryDirectory() as objects:
        for name in names or faults.FAULTS:
            found = faults.first_to_find(faults.FAULTS[name], range(count), objects, ways)
            missed += found is None
            print(f"{name}: {found or f'not found by {count} programs'}", flush=True)
    sys.exit(missed > 0)


main()
