"""`python -m graphkiln`."""

from graphkiln.cli.main import main

main(prog_name="graphkiln")
