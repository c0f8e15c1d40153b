"""Statements: definitions, writes through views, Python numbers, and control flow."""

import re

from oracle import expressions as e
from oracle.scope import UNSUITABLE, require

_DEEPEST = 3


def definition(s):
    s.define(e.expression(s))


def _target(s):
    return s.some(lambda x: x.is_writable)


def _converted(s, value, dtype, *, implicitly=False):
    if value.dtype == dtype or (implicitly and (dtype.kind == "f" or value.dtype.kind != "f")):
        return value
    if not hasattr(value.values[0], "dtype"):
        value = s.apply("np.float64({0})", value)
    return s.apply(f"np.astype({{0}}, {dtype.str[1:].replace('b1', '?')!r})", value)


def _stored(s, x, index):
    """Something to store in `x[index]`. It often overlaps that, or is its own earlier value."""
    place = s.apply(f"{{0}}[{index}]", x)
    if s.chance(35):
        whole = e.shaped(s, x.dims, exact=True)
        value = s.apply(f"{{1}}[{index}]", x, whole)
    else:
        value = e.partner(s, place, exact=True)
    if hasattr(value.values[0], "dtype") and s.chance(50):
        value = s.attempt(e.grown, value, (*e.ELEMENTWISE, *[e.permuted] * 3))
    return _converted(s, value, x.dtype, implicitly=True)


def _assign(s, x, index, operators=("=", "=", "=", "+=", "-=", "*=")):
    value = _stored(s, x, index)
    s.write(f"{x.text}[{index.format(x.text)}] {s.pick(*operators)} {value.text}")


def store(s):
    x = _target(s)
    _assign(s, x, "..." if s.chance(8) else e.window(s, x))


def update_in_place(s):
    x = _target(s)
    value = _converted(s, e.partner(s, x, exact=True), x.dtype, implicitly=True)
    if s.chance(25):
        first = e.like(s, x.dims, exact=True)
        s.write(
            f"np.{s.pick('add', 'subtract', 'multiply')}({first.text}, {value.text}, out={x.text})"
        )
    else:
        s.write(f"{x.text} {s.pick('+=', '-=', '*=')} {value.text}")


def shift(s):
    """A write whose two sides are different parts of one array."""
    x = _target(s)
    before = ":, " * e.axis_of(s, x)
    to, source = s.shuffled(
        s.pick(
            ("1:", ":-1"),
            ("2:", ":-2"),
            (":", "::-1"),
            ("1::2", ":-1:2"),
            ("0", "-1"),
            (":3", ":6:2"),
        )
    )
    pairs = [(before + to, before + source)] * 5 + [("n % 2", ":, j"), (":, 1", "2")]
    to, source = s.pick(*pairs)
    value = s.apply(f"{{0}}[{source}]", x)
    if s.chance(50):
        value = s.apply(f"{{0}} {s.pick(*'+-*')} {{1}}[{to}]", value, x)
    s.write(f"{x.text}[{to}] {s.pick('=', '=', '+=')} {value.text}")


def scatter(s):
    x = _target(s)
    if s.chance(35):
        chosen = e.mask(s, x)
        value = _converted(s, e.constant(s, x.dtype), x.dtype, implicitly=True)
        s.write(f"{x.text}[{chosen.text}] {s.pick('=', '=', '+=')} {value.text}")
        return
    axis = s.pick(0, e.axis_of(s, x))
    at = e.indices(s, x, axis)
    if axis or s.chance(50):
        _assign(s, x, ":, " * axis + at.text)
    else:
        name = "add" if x.dtype.kind == "f" else s.pick("add", "add", "maximum", "bitwise_xor")
        value = _converted(s, e.like(s, (*at.dims, *x.dims[1:]), exact=True), x.dtype)
        text = value.text
        if len(at.dims) > 1 and len(x.dims) == 1:
            # NumPy reads beyond the end of a vector that it should broadcast here.
            text = f"np.broadcast_to({text}, np.shape({at.text}))"
        s.write(f"np.{name}.at({x.text}, {at.text}, {text})")


def _next_version(s, x):
    """A value of the type of `x`. Its first size may differ."""
    if x.dims and s.chance(12):
        grows = f"np.concatenate([{{0}}[:{s.pick(2, 9, 70)}], {{0}}[-2:]])"
        options = ["({0}[1:] * 1)", "{0}[::2]", grows, *["{0}[{0} > 0]"] * (len(x.dims) == 1)]
        return s.apply(s.pick(*options), x)
    value = e.shaped(s, x.dims) if s.chance(30) else x
    if x.dims and x.dtype.kind != "b" and s.chance(12):
        value = s.apply("np.matmul({0}, {1})", value, e.shaped(s, x.dims[-1:] * 2))
    elif s.chance(40 if s.counters else 5):
        # Work that a loop need do only once.
        fixed = s.attempt(e.grown, e.shaped(s, x.dims), (e.permuted, e.permuted, e.unary))
        fixed = s.attempt(e.grown, fixed, (e.scan, e.reduction, e.reduction, e.binary))
        value = s.apply("({0} + {1})", x, fixed)
    elif value is x or s.chance(50):
        value = s.attempt(e.grown, value, (*e.ELEMENTWISE, e.normalized, e.elementary, e.scan))
    require(value.dims == x.dims)
    return _converted(s, value, x.dtype)


def _variable(s):
    return s.some(lambda x: x.text[0] != "W" and (x.dtype.kind == "f" or not s.style.is_smooth))


def rebind(s):
    x = _variable(s)
    s.write(f"{x.text} = {_next_version(s, x).text}")


def exchange(s):
    """Two arrays take their next values at once."""
    x = _variable(s)
    alike = (y for y in s.terms() if (y.dims, y.dtype) == (x.dims, x.dtype))
    twins = [y for y in alike if y.text != x.text and y.text[0] != "W"]
    y = s.pick(*twins) if twins else s.input(x.dims, x.dtype.str[1:].replace("b1", "?"))
    require(y.text[0] != "W")
    new = [each if s.chance(50) else _next_version(s, each) for each in (y, x)]
    s.write(f"{x.text}, {y.text} = {new[0].text}, {new[1].text}")


def element(s):
    x = s.some(lambda x: x.is_exact and min(map(min, x.dims), default=1))
    at = [e.position(s, sizes, f"{x.text}.shape[{k}]") for k, sizes in enumerate(x.dims)]
    return f"{x.text}[{', '.join(at)}]" if at else x.text


def _atom(s):
    state = ("k", "t", "len(h)", "d['k']") * s.has_numbers
    return element(s) if s.chance(45) else s.pick("n", "2", *s.counters * 2, *state)


def condition(s):
    def comparison():
        return f"{_atom(s)} {s.pick('<', '>', '!=', '>=')} {s.pick('0', '1', _atom(s))}"

    if s.chance(20):
        x = s.some(lambda x: x.dims)
        text = s.pick(f"np.any({e.mask(s, x).text})", f"len({x.text}) > {min(x.dims[0])}")
    elif s.chance(25):
        text = f"{comparison()} {s.pick('and', 'or', 'and not')} {comparison()}"
    else:
        text = comparison()
    # A test that always goes one way leaves an arm unchecked.
    outcomes = set(map(bool, s.apply(text).values))
    require(len(outcomes) > 1 or s.counters or s.chance(35))
    return text


def number(s):
    """Python's own values, whose types differ from one path to another."""
    require(s.has_numbers)
    left, right = (f"float({x})" if "[" in x or x[0] in "xv" else x for x in (_atom(s), _atom(s)))
    value = s.pick(
        left,
        f"({left} {s.pick(*'+-*')} {right}) % 7",
        f"max({left}, {right})",
        f"{left} if {s.attempt(condition)} else {right}",
        f"{left} if best is None else best",
        f"h[-1] if h else {left}",
        f"bump({left})",
        f"sum(e for e in h if e > {left}) % 6",
    )
    # Rounding to float32 makes steps, in which finite differences can find a false slope.
    scalar = "t = np.float64({})" if s.style.is_smooth else "t = np.float32({})"
    forms = ("k = {}", "t = {}", scalar, "h.append(float({}))", "d['k'] = {}")
    s.write(s.pick(*forms, "best = {}", "best = None").format(value))


def start_numbers(s):
    s.has_numbers = True
    s.write("k, t, h, d, best = 0, 1.0, [], dict(k=0), None")
    with s.block("def bump(by):"):
        for line in (
            "nonlocal t",
            "if by > 0:",
            "    t = (t + by) % 5",
            "    return t",
            "return by",
        ):
            s.write(line, run=False)
    s.replay()


def failure(s):
    """`j` is 0 or -1 in all calls but the last, which these end."""
    x = s.some(lambda x: x.dims)
    if s.chance(50):
        with s.block("if j > 0:"):
            s.write(f"raise {s.pick('ValueError', 'KeyError')}('stop')", run=False)
    else:
        s.write(s.pick("assert j <= 0", f"{x.text}[j]", "1 // (int(j) - 10**12)"))


def _body(s, *, jumps=()):
    outer = len(s.lines)
    for _ in range(s.pick(0, 0, 0, 1, 1)):
        statement(s)
    # A body that only defines its own variables would be dropped.
    statement(s, _EFFECTS + _FLOW * (s.depth < _DEEPEST and s.chance(50)))
    if jumps and s.chance(30):
        at = len(s.lines)
        with s.block(f"if {s.attempt(condition)}:"):
            s.write(s.pick(*jumps), run=False)
        if s.chance(50) and not re.search(r"\bv\d", s.lines[at]):
            s.lines[outer:] = s.lines[at:] + s.lines[outer:at]


def branch(s):
    with s.block(f"if {s.attempt(condition)}:"):
        _body(s)
    if s.chance(50):
        with s.block("else:"):
            _body(s)


def loop(s):
    name, x = s.name("i"), s.some(lambda x: x.dims)
    counts = ["n", "n", "n + 1", "2", "11"]
    counts += [f"len({x.text})"] * 2 * (max(x.dims[0]) < (12 if s.counters else 70))
    count = s.pick(*counts)
    is_while = s.chance(25)
    if is_while:
        s.write(f"{name} = 0")
        also = f" and ({s.attempt(condition)})" if s.chance(30) else ""
        header = f"while {name} < {s.pick('n', 'n + 2', '20')}{also}:"
    else:
        bounds = s.pick(
            count, count, count, f"1, {count}", f"{count} - 1, -1, -1", f"0, {count}, 2"
        )
        header = f"for {name} in range({bounds}):"
    collected = s.name("rows") if not s.depth and s.chance(12) else None
    if collected:
        item = _variable(s)
        s.write(f"{collected} = [{item.text} * 1]")
    with s.block(header):
        s.run(f"{name} = 1")
        s.counters.append(name)
        if is_while:
            s.write(f"{name} += 1")
        _body(s, jumps=("break", "continue"))
        if collected:
            s.write(f"{collected}.append({item.text} * 1)")
    if s.chance(8):
        with s.block("else:"):
            _body(s)
    if collected:
        s.define(s.apply(f"np.stack({collected})"))


def helper(s):
    """A function of its own, which returns from several places."""
    require(not s.depth and not s.has_numbers)
    name, x = s.name("helper"), _variable(s)
    header = len(s.lines)
    with s.block(""):
        with s.block(f"if {s.attempt(condition)}:"):
            s.write(f"return {s.attempt(_next_version, x).text}", run=False)
        if s.chance(50):
            _body(s)
        s.write(f"return {s.attempt(_next_version, x).text}", run=False)
    names = ", ".join(each for each in s.arrays if each[0] != "W")
    s.lines[header] = f"def {name}({names}):"
    s.write(f"{(result := s.name('v'))} = {name}({names})", run=False)
    s.arrays.append(result)


def cleanup(s):
    require(s.has_numbers)
    with s.block("try:"):
        s.write("k = k + 1")
        if s.counters:
            with s.block(f"if k > {s.pick('n', 2)}:"):
                s.write(s.pick("break", "continue"), run=False)
    with s.block("finally:"):
        s.write("t = (t + k) % 3")


_WRITES = (*[store] * 6, *[update_in_place, shift, scatter] * 2)
_EFFECTS = (*_WRITES, *[rebind] * 8, *[exchange] * 4, *[number] * 10, cleanup)
_FLOW = (*[branch, loop] * 4, helper)
_ANY = (*[definition] * 36, *_WRITES, *_FLOW, *[number] * 4, failure)


def statement(s, writers=_ANY):
    """Add one, or raise `UndecidedError` if none is found."""
    for _ in range(12):
        lines, arrays = len(s.lines), set(s.arrays)
        write = s.pick(*writers)
        if (write in _FLOW and s.depth >= _DEEPEST) or (
            write in (number, cleanup) and not s.has_numbers
        ):
            continue
        try:
            write(s)
            if write in _FLOW and not s.depth:
                s.replay()
            return
        except UNSUITABLE:
            has_run = len(s.lines) > lines
            del s.lines[lines:]
            s.arrays = [x for x in s.arrays if x in arrays or x[0] in "xW"]
            if has_run and not s.depth:
                s.replay()
    require(False)
