"""Runs Graphviz's `dot`: the library inside pygraphviz, or else the system's program."""

from __future__ import annotations

import shutil
import subprocess

from graphkiln.ir.extras import MissingExtraError, optional


def run_dot(source: str, format_: str) -> str:
    try:
        pygraphviz = optional("pygraphviz", "view", "Laying out a drawing")
    except MissingExtraError as error:
        if (program := shutil.which("dot")) is None:
            others = "Graphviz's program `dot` serves as well, and a .dot file needs neither."
            raise MissingExtraError(f"{error}\n{others}", name=error.name) from None
        done = subprocess.run([program, f"-T{format_}"], input=source.encode(), capture_output=True)
        if done.returncode:
            problem = done.stderr.decode(errors="replace").strip()
            raise RuntimeError(f"{program} failed: {problem}") from None
        return done.stdout.decode()
    graph = pygraphviz.AGraph(string=source)
    try:
        return str(graph.draw(format=format_, prog="dot").decode())
    finally:
        graph.close()
