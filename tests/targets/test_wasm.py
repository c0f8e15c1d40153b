"""The JavaScript loader, used as a program in Node or a page would use it."""

import functools
import json
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import graphkiln as gk
from support.boards import on_board
from support.browser import needs_chromium, open_page

pytestmark = [pytest.mark.slow, on_board("wasm32")]
WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2) / 4
# The name has characters that mean something in an address.
FILE = "my model#1"


def spec(dtype, *shape):
    return gk.TensorSpec(shape, dtype)


def layer(x):
    return np.tanh(x @ WEIGHTS)


def outer(x, y):
    return np.concatenate([x, y])[::2], x[:, None] * y


def pick(x, at):
    return x[at], x[at] > 1, at + 1


def double(x):
    x *= 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    total = gk.Variable(np.zeros(2, np.float32), name="total")

    def add(x):
        total.assign_add(x)
        gk.print("total", total)
        return total.numpy().sum()

    functions = {
        "layer": (layer, spec("f4", "batch", 3)),
        "outer": (outer, spec("f8", "n"), spec("f8", "m")),
        "transpose": (lambda x: x.T, spec("i1", "n", "m")),
        "pick": (pick, spec("f8", 3), spec("i8")),
        "twice": (double, spec("i4", None)),
        "positive": (lambda x: x[x > 0], spec("f4", None)),
        "negated": (lambda x: -x, spec(gk.bfloat16, None)),
        "add": (add, spec("f4", 2)),
    }
    concretes = {k: gk.function(f).get_concrete_function(*xs) for k, (f, *xs) in functions.items()}
    folder = tmp_path_factory.mktemp("wasm")
    gk.export(concretes, folder / f"{FILE}.wasm", name="model", capacity=3)
    (folder / f"{FILE}.mjs").rename(folder / "model.mjs")
    return folder


PRELUDE = """
const { load } = await import("./model.mjs");
const printed = [];
const model = await load(undefined, { print: (text) => printed.push(text) });
const plain = (x) => (x.shape ? [x.constructor.name, x.shape, [...x]] : `${typeof x} ${x}`);
const thrown = (f) => { try { f(); } catch (error) { return `${error.name}: ${error.message}`; } };
"""


def in_node(folder, body):
    script = f"{PRELUDE} console.log(JSON.stringify(await (async () => {{ {body} }})()));"
    (folder / "main.mjs").write_text(script)
    done = subprocess.run(["node", "main.mjs"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_module_imports_nothing(folder):
    body = f"""const bytes = (await import("node:fs")).readFileSync("{FILE}.wasm");
        return WebAssembly.Module.imports(new WebAssembly.Module(bytes));"""
    assert in_node(folder, body) == []


def test_every_way_to_pass_an_array_gives_the_same(folder):
    body = """const flat = [0, 1, -2, 0.5, 0.25, 0], typed = Float32Array.from(flat);
        const ways = [flat, typed, Float64Array.from(flat), { data: typed, shape: [2, 3] },
            [flat.slice(0, 3), typed.slice(3)]];
        return ways.map((x) => plain(model.layer(x)));"""
    first, *others = in_node(folder, body)
    assert others == [first] * 4
    assert first[:2] == ["Float32Array", [2, 2]]
    np.testing.assert_allclose(first[2], layer(np.array([[0, 1, -2], [0.5, 0.25, 0]])).flat, 1e-6)


def test_bfloat16_is_passed_as_its_bits(folder):
    body = (
        "return [plain(model.negated(Uint16Array.of(0x3f80))), thrown(() => model.negated([1]))];"
    )
    result, refusal = in_node(folder, body)
    assert result == ["Uint16Array", [1], [0xBF80]]
    assert "a Uint16Array of bfloat16 bits" in refusal


def test_sizes_scalars_and_written_arguments(folder):
    body = """const written = Int32Array.of(1, -2);
        const turned = model.transpose([[1, 2, 3], [4, 5, 6]]);
        return [model.outer([1, 2], [3, 4, 5]).map(plain), model.pick([1, 2, 3], -1).map(plain),
            model.twice(written) ?? [...written], plain(model.transpose(turned)),
            plain(model.positive([1, -1, 2])), plain(model.layer([]))];"""
    assert in_node(folder, body) == [
        [["Float64Array", [3], [1, 3, 5]], ["Float64Array", [2, 3], [3, 4, 5, 6, 8, 10]]],
        ["number 3", "boolean true", "bigint 0"],
        [2, -4],
        ["Int8Array", [2, 3], [1, 2, 3, 4, 5, 6]],
        ["Float32Array", [2], [1, 2]],
        ["Float32Array", [0, 2], []],
    ]


STATE = """const other = await load(undefined, { print: () => {} });
    const sums = [model.add([1, 2]), model.add([1, 2]), other.add([1, 0])];
    const early = model.layer([1, 1, 1]), copy = [...early];
    const grown = model.layer(new Float32Array(3e6)).length;
    const kept = [...model.$variables.total];
    model.$variables.total = [5, 5];
    sums.push(model.add([0, 0]));
    model.$reset();
    sums.push(model.add([0, 1]));
    return [sums, grown, `${early}` === `${copy}`, kept, printed.join("")];"""
TOTALS = "total [1 2]\ntotal [2 4]\ntotal [5 5]\ntotal [0 1]\n"
AFTERWARDS = [[3, 6, 1, 10, 1], 2e6, True, [2, 4], TOTALS]


def test_state_and_results_outlive_the_growth_of_memory(folder):
    assert in_node(folder, STATE) == AFTERWARDS


@needs_chromium
def test_the_same_holds_in_a_browser(folder):
    (folder / "index.html").write_text('<link rel="icon" href="data:,">')
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with open_page(f"http://127.0.0.1:{server.server_port}/") as page:
            assert page.evaluate(f"async () => {{ {PRELUDE} {STATE} }}") == AFTERWARDS
        server.shutdown()


MISTAKES = {
    "pick([1, 2, 3], 3)": "IndexError: test_wasm.py:",
    "pick([1, 2, 3], 2n ** 32n)": "IndexError",
    "pick([1, 2, 3], 0.5)": "RangeError: at of pick holds 0.5, which is no int64",
    "pick([1, 2, 3])": "TypeError: pick takes (x, at), but was given 1",
    "pick('123', 0)": "TypeError: x of pick must be an array",
    "pick([1, null, 3], 0)": "TypeError: x of pick holds null",
    "layer([1, 2, 3, 4])": "RangeError: x of layer must have the shape [batch,3], but has 4",
    "layer([[1, 2], [3, 4], [5, 6]])": "RangeError: x of layer must have the shape",
    "layer([[1, 2, 3], [4]])": "RangeError: the rows of x of layer differ",
    "transpose([1, 2, 3, 4])": "TypeError: the shape of x of transpose is not clear",
    "transpose([[200]])": "RangeError: x of transpose holds 200, which is no int8",
    "transpose({ data: [], shape: [2 ** 32, 0] })": "RangeError: the arguments of transpose are",
    "twice([1, 2])": "TypeError: x of twice is written to",
    "positive([1, 2, 3, 4])": "CapacityError",
}


def test_mistakes_are_thrown_by_name_and_do_no_harm(folder):
    calls = ", ".join(f"thrown(() => model.{call})" for call in MISTAKES)
    *errors, total = in_node(folder, f"return [{calls}, model.add([1, 1])];")
    assert [x[: len(y)] for x, y in zip(errors, MISTAKES.values(), strict=True)] == [
        *MISTAKES.values()
    ]
    assert total == 2


def test_the_declarations_give_each_function_its_types(folder):
    text = (folder / f"{FILE}.d.mts").read_text()
    assert "layer(x: Input<Float32Array>): Output<Float32Array>;" in text
    assert "at: bigint | number | Input<BigInt64Array>): [number, boolean, bigint];" in text
    assert "twice(x: Int32Array): void;" in text
