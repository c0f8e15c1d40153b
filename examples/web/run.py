"""Trains the digits network, exports it to WebAssembly, and serves a page to draw digits on.

pip install '.[examples,link]'
python examples/web/run.py [PORT]
"""

import contextlib
import functools
import runpy
import shutil
import sys
import tempfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

import graphkiln as gk

HERE = Path(__file__).resolve().parent


def build(folder):
    """Write the page, with digits.wasm and its loader."""
    digits = runpy.run_path(str(HERE.parent / "digits.py"))
    trained = digits["train"](digits["convolutional"])

    @gk.function(input_signature=[gk.TensorSpec(["copies", 32, 32], gk.float32)])
    def recognise(bitmaps):
        """The chance of each digit, from several copies of one drawing, and how the first looks."""
        # The data set was made in the same way, from the ink in each block of 4 by 4.
        pixels = bitmaps.reshape(-1, 8, 4, 8, 4).mean(axis=(2, 4))
        logits = trained.model(pixels.reshape(-1, 64)).numpy().mean(axis=0)
        weights = np.exp(logits - logits.max())
        return weights / weights.sum(), pixels[0]

    export = gk.export(recognise, folder / "digits.wasm", target="wasm32")
    for name in ("index.html", "page.mjs"):
        shutil.copy(HERE / name, folder)
    size = export[0].stat().st_size
    print(f"digits.wasm has {size:,} bytes, and gets {trained.accuracy:.1%} of the test set right.")


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        pass


def serve(folder, port):
    handler = functools.partial(Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        build(Path(folder))
        print(f"Open http://127.0.0.1:{server.server_port}/ and press Ctrl-C to stop.", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        serve(scratch, int(sys.argv[1]) if len(sys.argv) > 1 else 0)
