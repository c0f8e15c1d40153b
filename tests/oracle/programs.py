"""The Hypothesis strategy for programs. A program is the source of a module, which holds:

- `f`, in plain NumPy. If there is a `loss` too, `f` is its gradient.
- `CALLS`, functions that each make the arguments of one call.
- `SIGNATURE`, the types of the arguments, and `MACHINE`, what the compiler is told of the CPU.
"""

import re
import warnings

import hypothesis
import numpy as np
from hypothesis import strategies as st

import graphkiln as gk
from oracle import expressions, statements
from oracle.reference import Reference, in_c_order, module_of
from oracle.scope import UNSUITABLE, Parameter, Scope, Style, require

_TINY = (1, 2, 3, 4, 5, 6)
# Around the widths of vectors, and of the tiles of matrix products.
_USUAL = (7, 8, 9, 11, 12, 13, 15, 16, 17, 18, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65)
_LONG = (96, 127, 128, 129, 200, 255, 257, 513, 1030)
_VERY_LONG = (4099, 16384, 70001, 300007)
# Hypothesis mixes the constants of all imported modules into its integers, which would make a seed
# depend on what else has run. No module has a constant of this many bytes.
_BLOCKS = st.binary(min_size=254, max_size=254)
_HEADER = "import numpy as np\n\nimport graphkiln as gk\nfrom oracle.inputs import array\n"


def _style(choose):
    def pick(*options):
        return options[choose(len(options))]

    is_smooth, is_dynamic, is_large = choose(100) < 11, choose(100) < 25, choose(100) < 5
    calls = 3 if is_dynamic and not is_large else 2

    def dim(number):
        sizes = pick(_TINY, _USUAL, _USUAL, _USUAL, _USUAL, _LONG if number else _USUAL)
        sizes = pick(_LONG, _LONG, _VERY_LONG if number == 0 else _USUAL) if is_large else sizes
        if not is_dynamic or (number and choose(2)):
            return (pick(*sizes),) * calls
        return (pick(*sizes), pick(*_USUAL, *sizes), pick(0, 1, 1, 2, 3, *_TINY))[:calls]

    main = pick(*["f4"] * 7, *["f8"] * 3, "i4", "i4", "i8", *expressions.DTYPES)
    dtypes = (main, main, pick(*expressions.DTYPES)) if choose(3) == 0 else (main,)
    values = pick(*[("whole",)] * 3, ("wide",), ("whole", "wide"), *[("whole", "special")] * 2)
    if is_smooth:
        dtypes, values = ("f8",), ("wide",)
    dims, most = tuple(map(dim, range(3))), 600_000 if is_large else 20_000
    return Style(dtypes, values, dims, most, is_dynamic, is_smooth, choose(5) == 0)


def _machine(s, text):
    """LLVM fits any width of vector to this CPU, so the schedules of others can run here too."""
    machine, vectors = {}, [(16, 16), (16, 16), (16, 32), (64, 32)]
    # Products of bytes name instructions that are as wide as the vectors.
    if re.search("matmul|tensordot|einsum|conv", text) and re.search(r"'([iu][12]|\?)'", text):
        vectors.pop()
    if s.chance(55):
        machine["vector_bytes"], machine["vector_registers"] = s.pick(*vectors)
    if s.chance(25):
        machine |= {"l1_bytes": 4096, "l2_bytes": 16384}
    return machine | {"threads": s.pick(2, 3)} | ({"splits_all": True} if s.chance(30) else {})


def _first_input(s):
    return s.input(
        tuple(s.pick(*s.style.dims) for _ in range(s.pick(1, 2, 2, 2, 3, 2 + s.style.is_smooth)))
    )


def _write(s):
    counts = (3, s.pick(0, 1, 2, 4), s.pick(1, 2, 5))[: s.calls]
    s.parameter("n", Parameter((), "i8", tuple(f"np.int64({n})" for n in counts)))
    s.parameter("j", Parameter((), "i8", ("np.int64(-1)", "np.int64(0)", "np.int64(0)")[: s.calls]))
    first = s.attempt(_first_input, tries=20)
    if not s.style.is_smooth and s.chance(4):
        texts = (f"{first.text}[{s.pick('...', '::-1')}]",) * s.calls
        s.parameter(s.name("x"), s.parameters[first.text]._replace(texts=texts))
    if s.chance(8):
        statements.start_numbers(s)
    # Compiling takes the time, so most programs are short. Gradients and symbols make more code.
    wanted = s.pick(*[4, 5, 6, 7, 8, 10] * 4, 14, 24) / (
        1 + s.style.is_smooth + s.style.is_dynamic / 4
    )
    start = _operations(s)
    while _operations(s) < start + wanted:
        statements.statement(s)
    require(_operations(s) < start + 2 * wanted + 10)


def _operations(s):
    return len(re.findall(r"np\.|\w\[| [-+*%&|^<>=!]*[-+*%&|^<>]=? |:$", "\n".join(s.lines), re.M))


def _results(s):
    """What no later line reads, and what is written to or bound again."""
    found = []
    for name in s.arrays:
        lines = [line.strip() for line in s.lines if re.search(rf"\b{name}\b", line)]
        is_changed = any(re.match(rf"(\w+, )?{name}\b", line) for line in lines[name[0] == "v" :])
        is_rebound = any(re.match(rf"(\w+, )?{name}(, \w+)? = ", line) for line in lines)
        if (name[0] == "v" and (len(lines) == 1 or is_changed or s.chance(15))) or (
            name[0] == "x" and (is_rebound or (is_changed and s.style.is_smooth))
        ):
            found.append(name)
    found = found or s.arrays[-1:]
    return found + ["float(k)", "float(t)", "len(h)", "float(d['k'])"] * s.has_numbers


def _source(s):
    results = _results(s)
    if s.style.is_smooth:
        returned = " + ".join(f"np.sum(np.square({x}))" for x in results) + " * 1.0"
    else:
        returned = ", ".join(results) + "," * (len(results) == 1)
    body = "\n    ".join([*s.lines, f"return {returned}"])
    aliased = {x.texts[0].partition("[")[0] for x in s.parameters.values()}
    used = {k: x for k, x in s.parameters.items() if k in aliased or re.search(rf"\b{k}\b", body)}
    names = ", ".join(used)
    parts = [
        _HEADER,
        *(f"{k} = {text}" for k, text in s.captured.items() if re.search(rf"\b{k}\b", body)),
    ]
    parts.append(f"\n\ndef {'loss' if s.style.is_smooth else 'f'}({names}):\n    {body}\n")
    if s.style.is_smooth:
        floats = tuple(k for k, x in enumerate(used.values()) if x.dtype == "f8")
        parts.append(f"\ndef f({names}):\n    return gk.grad(loss, {floats})({names})\n")

    def call(number, **others):
        texts = {k: others.get(k, x.texts[number]) for k, x in used.items()}
        return "".join(f"{f'{k} := ' * (k in aliased)}{text}, " for k, text in texts.items())

    calls = [call(number) for number in range(s.calls)]
    calls += [call(0, j="np.int64(10**12)")] * ("j" in used)
    parts.append("\nCALLS = [\n" + "".join(f"    lambda: ({x}),\n" for x in calls) + "]")
    symbols = {}

    def size(sizes):
        return sizes[0] if len(set(sizes)) == 1 else symbols.setdefault(sizes, f"s{len(symbols)}")

    specs = (f"gk.TensorSpec({[*map(size, x.dims)]}, {x.dtype!r})" for x in used.values())
    text = "\n".join([*parts, f"SIGNATURE = [{', '.join(specs)}]"])
    return f"{text}\nMACHINE = {_machine(s, text)}\n"


@st.composite
def programs(draw):
    numbers = []

    def choose(count):
        if not numbers:
            block = draw(_BLOCKS)
            hypothesis.assume(any(block))
            numbers.extend(np.frombuffer(block, "<u2").tolist())
        return numbers.pop() % count

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            _write(scope := Scope(choose, _style(choose)))
            (reference := Reference(source := _source(scope))).outcomes()
            # Arguments that no longer overlap can take a program down another path.
            reference.outcomes(in_c_order)
        except UNSUITABLE:
            hypothesis.reject()
    return source


def numbered(number):
    """The first program from this seed. Hypothesis would go on with variations on it."""
    found = []

    @hypothesis.seed(number)
    @hypothesis.settings(
        max_examples=1,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs())
    def take(source):
        found.append(source)

    take()
    return found[0]


def numbered_graph(number):
    """A program as a graph, for tests of the IR."""
    program = module_of(numbered(number))
    return gk.function(program["f"], program["SIGNATURE"]).get_concrete_function().trace[0].module
