"""Array expressions. Each maker takes the scope and a term, and gives a larger term."""

import numpy as np

from oracle.scope import UNSUITABLE, require

DTYPES = ("f4", "f8", "i4", "i8", "f2", "i1", "u1", "i2", "u2", "u4", "u8", "?")
_INTEGERS = ("1", "2", "3", "0", "(-1)", "4", "7")
_FLOATS = ("0.5", "2.0", "1.0", "0.0", "(-0.0)", "(-0.25)", "3.0", "0.1", "np.inf", "np.nan")
_ARITHMETIC = (
    *("({0} + {1})", "({0} - {1})", "({0} * {1})") * 3,
    *("np.maximum({0}, {1})", "np.minimum({0}, {1})"),
)
_ROUGH = (
    *("np.divide({0}, {1})", "np.divide({0}, {1})", "np.floor_divide({0}, {1})", "({0} % {1})"),
    *("np.fmax({0}, {1})", "np.copysign({0}, {1})", "np.fmod({0}, {1})", "np.logical_or({0}, {1})"),
)
_BITWISE = ("({0} & {1})", "({0} | {1})", "({0} ^ {1})", "({0} << {1})", "({0} >> {1})")
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_SMOOTH = (
    *("(-{0})", "abs({0})", "np.square({0})", "np.maximum({0}, 0)", "np.clip({0}, -2, 3)"),
    *("np.sqrt(np.square({0}) + 1)", "np.divide(1, abs({0}) + 1)"),
)
_UNARY = (
    *("(~{0})", "np.sign({0})", "np.floor({0})", "np.rint({0})", "np.trunc({0})", "np.sqrt({0})"),
    *("np.isnan({0})", "np.isfinite({0})", "np.signbit({0})", "(-(-{0}))", "np.copy({0})"),
)
_ELEMENTARY = (
    *("np.tanh({0})", "np.exp(-abs({0}))", "np.log1p(np.square({0}))", "np.sin({0})"),
    *("np.cos({0})", "np.arctan({0})", "np.divide(1, 1 + np.exp(-{0}))", "np.power({0}, 3)"),
)
_SINGULAR = (
    *("np.exp({0})", "np.log({0})", "np.expm1({0})", "np.exp2({0})", "np.log2({0})", "np.tan({0})"),
    *(
        "np.sinh({0})",
        "np.cbrt({0})",
        "np.arctan2({0}, 2)",
        "np.hypot({0}, 3)",
        "np.power({0}, 1.5)",
    ),
)
# A simplifier is tempted by these, and most are idle for all but zeros, infinities and NaN.
_NEARLY_IDLE = (
    *("({0} + 0)", "(0.0 + {0})", "({0} - 0)", "({0} - (-0.0))", "(0 - {0})", "({0} * 0)"),
    *("({0} * 1)", "({0} * (-1))", "({0} - {0})", "(({0} + 3) - 3)", "np.divide({0}, {0})"),
    *("np.divide({0}, 3)", "np.divide({0}, 4)", "({0} == {0})", "np.sqrt(np.square({0}))"),
)
_SLICES = ("1:", ":-1", "::2", "::-1", "1:-1", "1::3", "-2::-2", "2:", ":5", "-3:")


def constant(s, dtype):
    if s.style.is_smooth:
        return s.apply(s.pick("0.5", "2", "1.0", "(-0.25)", "3", "0.1"))
    return s.apply(s.pick(*(_FLOATS if s.chance(70 if dtype.kind == "f" else 8) else _INTEGERS)))


def like(s, dims, *, exact=False):
    """An array that broadcasts to `dims`."""
    if dims and s.chance(30):
        ones = (1,) * s.calls
        dims = tuple(ones if s.chance(30) else n for n in dims[s.choose(len(dims)) :])
    return shaped(s, dims, exact=exact)


def shaped(s, dims, dtype=None, *, exact=False):
    """An array of `dims`: an earlier one, a view of one, or a new input."""
    usable = [
        x for x in s.terms() if (x.is_exact or not exact) and dtype in (None, x.dtype.str[1:])
    ]
    found = [(x, "{0}") for x in usable if x.dims == dims] * 3
    if len(dims) > 1:
        found += [(x, "np.transpose({0})") for x in usable if x.dims[::-1] == dims]
    if dims:
        found += [(x, "{0}[::-1]") for x in usable if x.dims == dims]
    found += [(x, "{0}[-1]") for x in usable if x.dims and x.dims[1:] == dims and min(x.dims[0])]
    if not found or s.chance(20):
        try:
            return s.input(dims, dtype)
        except UNSUITABLE:
            require(found)
    x, template = s.pick(*found)
    return s.apply(template, x)


def partner(s, x, *, exact=False):
    if s.chance(30):
        return constant(s, x.dtype)
    if s.chance(10):
        return s.apply(s.pick("n", *s.counters, *s.counters))
    if x.dims and s.chance(8):
        return s.apply("np.arange({0}.shape[-1])", x)
    return like(s, x.dims, exact=exact)


def axis_of(s, x):
    require(x.dims)
    return s.choose(len(x.dims))


def position(s, sizes, length):
    """An index along an axis of `sizes`, whose length has the source `length`."""
    require(min(sizes))
    fixed = str(s.choose(2 * min(sizes)) - min(sizes))
    moving = [f"{name} % {length}" for name in ("n", *s.counters * 4)]
    return s.pick(fixed, fixed, "j", *moving)


def window(s, x):
    """The source of a basic index of `x`, in which `{0}` stands for `x`."""
    parts = []
    for axis, sizes in enumerate(x.dims[: 1 + s.choose(len(x.dims) + 1)]):
        at = s.pick("n", *s.counters * 2)
        if s.chance(45 if s.counters else 20):
            is_named = x.text.isidentifier()
            parts.append(position(s, sizes, f"{{0}}.shape[{axis}]" if is_named else min(sizes)))
        elif s.chance(15):
            parts.append(
                s.pick(f"{at}:", f":{at} + 1", f"{at}:{at} + 3", f"::{at} + 1", f"{at}::-1")
            )
        else:
            parts.append(s.pick(*_SLICES) if s.chance(65) else ":")
    require(set(parts) - {":"})
    return ", ".join(parts)


def mask(s, x):
    x = x if x.is_exact else shaped(s, x.dims, exact=True)
    return s.apply(f"({{0}} {s.pick(*_COMPARISONS)} {{1}})", x, partner(s, x, exact=True))


def indices(s, x, axis, dims=None):
    """An array of positions along an axis of `x`, with repeats and sometimes negative ones."""
    sizes = x.dims[axis]
    require(min(sizes))
    dims = dims or tuple(s.pick(*s.style.dims) for _ in range(s.pick(1, 1, 1, 2)))
    source = s.input(dims, s.pick("i8", "i8", "i4", "i4", "u1"), "wide")
    length = f"{x.text}.shape[{axis}]" if x.text.isidentifier() else min(sizes)
    if source.dtype.kind == "u":
        return s.apply(f"({{0}} % {min(*sizes, 255)})", source)
    return s.apply(f"({{0}} % {length}{' + j' * s.chance(70)})", source)


def binary(s, x):
    options = _ARITHMETIC
    if not s.style.is_smooth and s.chance(30):
        options = _BITWISE if x.dtype.kind != "f" and s.chance(60) else _ROUGH
    operands = [x, partner(s, x)]
    return s.apply(s.pick(*options), *(operands[::-1] if s.chance(25) else operands))


def unary(s, x):
    return s.apply(s.pick(*_SMOOTH, *(() if s.style.is_smooth else _UNARY)), x)


def nearly_idle(s, x):
    require(not s.style.is_smooth)
    return s.apply(s.pick(*_NEARLY_IDLE), x)


def elementary(s, x):
    return s.apply(s.pick(*_ELEMENTARY, *(() if s.style.is_smooth else _SINGULAR)), x)


def select(s, x):
    if not s.style.is_smooth and s.chance(25):
        return mask(s, x)
    return s.apply("np.where({0}, {1}, {2})", mask(s, x), *s.shuffled([x, partner(s, x)]))


def cast(s, x):
    require(not s.style.is_smooth)
    return s.apply(f"np.astype({{0}}, {s.pick(*DTYPES, *s.style.dtypes)!r})", x)


def sliced(s, x):
    return s.apply(f"{{0}}[{window(s, x)}]", x)


def rearranged(s, x):
    axis, rank = axis_of(s, x), len(x.dims)
    last, order = s.pick(2, 3, 4), s.shuffled(range(rank))
    order = order[1:] + order[:1] if order == sorted(order) else order
    options = (
        *[f"np.transpose({{0}}, {tuple(order)})"] * 3 * (rank - 1) ** 2,
        "np.reshape({0}, -1)",
        f"np.reshape({{0}}, (-1, {last}))",
        f"np.reshape({{0}}, ({last}, -1))",
        "np.reshape({0}, {0}.shape[::-1])",
        "np.reshape({0}, (-1, {0}.shape[-1]))",
        "np.ravel({0})",
        f"np.flip({{0}}, {axis})",
        f"np.expand_dims({{0}}, {axis + s.choose(2)})",
        f"np.broadcast_to({{0}}, ({last}, *{{0}}.shape))",
        f"np.diagonal({{0}}, {s.choose(3) - 1})",
    )
    return s.apply(s.pick(*options), x)


def copied(s, x):
    axis = axis_of(s, x)
    if s.chance(55):
        function = s.pick("concatenate", "concatenate", "stack")
        dims = list(x.dims)
        if function == "concatenate" and s.chance(50):
            dims[axis] = s.pick(*s.style.dims)
        parts = s.shuffled([x, shaped(s, tuple(dims))])
        return s.apply(f"np.{function}([{{0}}, {{1}}], axis={axis})", *parts)
    options = (
        f"np.roll({{0}}, {s.pick(1, -2, 'n')}, {axis})",
        f"np.repeat({{0}}, 2, {axis})",
        "np.tile({0}, 2)",
        f"np.pad({{0}}, ({s.choose(3)}, {s.choose(3)}))",
        f"np.{s.pick('tril', 'triu')}({{0}}, {s.choose(3) - 1})",
    )
    return s.apply(s.pick(*options), x)


def reduction(s, x):
    axes = s.pick(*[axis_of(s, x)] * 4, None, tuple({axis_of(s, x), axis_of(s, x)}))
    names = ["sum"] * 5 + ["max", "min", "mean"]
    if not s.style.is_smooth:
        names += [s.pick("any", "all", "count_nonzero"), "argmax", "argmin"]
        names += ["prod"] * (x.dtype.kind != "f")
    keep = ", keepdims=True" * s.chance(20)
    return s.apply(f"np.{s.pick(*names)}({{0}}, axis={axes}{keep})", x)


def normalized(s, x):
    """The forms that fuse into one loop over rows."""
    over = f"axis={s.pick(-1, -1, axis_of(s, x))}, keepdims=True"
    x = x if x.text.isidentifier() else s.define(x)
    if x.dtype.kind != "f" or s.chance(60):
        name = s.pick("sum", "max", "min")
        return s.apply(f"({{0}} {s.pick(*'-+*')} np.{name}({{0}}, {over}))", x)
    if s.chance(60):
        top = s.define(s.apply(f"np.exp({{0}} - np.max({{0}}, {over}))", x))
        return s.apply(f"np.divide({{0}}, np.sum({{0}}, {over}))", top)
    centred = s.define(s.apply(f"({{0}} - np.mean({{0}}, {over}))", x))
    return s.apply(f"np.divide({{0}}, np.sqrt(np.mean({{0}} * {{0}}, {over}) + 0.001))", centred)


def scan(s, x):
    name = s.pick("cumsum", "cumsum", "cumsum" if s.style.is_smooth else "maximum.accumulate")
    return s.apply(f"np.{name}({{0}}, axis={axis_of(s, x)})", x)


def product(s, x):
    require(x.dims)
    other = s.pick(*s.style.dims)
    if len(x.dims) > 1 and s.chance(25):
        return s.apply("np.matmul({0}, {1})", shaped(s, (other, x.dims[-2])), x)
    if s.chance(12):
        axis = axis_of(s, x)
        return s.apply(
            f"np.tensordot({{0}}, {{1}}, ({axis}, 1))", x, shaped(s, (other, x.dims[axis]))
        )
    if len(x.dims) == 2 and s.chance(10):
        subscripts = s.pick("ij,ij->i", "ij,ij->j", "ij,kj->ki", "ij,ik->jk", "ij,ij->")
        return s.apply(f"np.einsum({subscripts!r}, {{0}}, {{1}})", x, shaped(s, x.dims))
    dims = s.pick(*[(x.dims[-1], other)] * 3, (*x.dims[:-2], x.dims[-1], other), x.dims[-1:])
    if len(dims) > 1 and s.chance(25):
        right = s.apply("np.swapaxes({0}, -1, -2)", shaped(s, (*dims[:-2], *dims[:-3:-1])))
    else:
        right = shaped(s, dims)
    if x.dtype.itemsize == right.dtype.itemsize == 1 and s.chance(80):
        widened = f"np.astype({{0}}, 'i4') - {s.pick(0, 3, 128)}, np.astype({{1}}, 'i4')"
        return s.apply(f"np.matmul({widened})", x, right)
    return s.apply("np.matmul({0}, {1})", x, right)


def attention(s, x):
    require(len(x.dims) > 1 and x.dtype.kind == "f")
    length, dtype = s.pick(*s.style.dims), x.dtype.str[1:]
    keys = shaped(s, (*x.dims[:-2], length, x.dims[-1]), dtype)
    scores = s.apply("(np.matmul({0}, np.swapaxes({1}, -1, -2)) * 0.125)", x, keys)
    if s.chance(40):
        causal = f"np.tri({x.dims[-2][0]}, {length[0]}, dtype=bool)"
        scores = s.apply(f"np.where({causal}, {{0}}, -1000.0)", scores)
    over = "axis=-1, keepdims=True"
    top = s.define(s.apply(f"np.exp({{0}} - np.max({{0}}, {over}))", s.define(scores)))
    weights = s.apply(f"np.divide({{0}}, np.sum({{0}}, {over}))", top)
    return s.apply("np.matmul({0}, {1})", weights, shaped(s, keys.dims, dtype))


def convolution(s, x):
    def fixed(*sizes):
        return tuple((n,) * s.calls for n in sizes)

    if len(x.dims) == 1:
        taps = shaped(s, fixed(s.pick(2, 3, 5, 9)))
        return s.apply(f"np.convolve({{0}}, {{1}}, {s.pick('full', 'same', 'valid')!r})", x, taps)
    require(x.dtype.kind != "b" and x.dims)
    dtype = x.dtype.str[1:]
    if len(x.dims) < 3 or len(set(x.dims[-1])) > 1 or s.chance(30):
        sides = (s.pick(*s.style.dims, *fixed(6, 7, 9)) for _ in range(2))
        x = s.input((*fixed(s.pick(1, 2)), *sides, *fixed(s.pick(1, 3, 4, 8, 17, 32))), dtype)
    x = s.apply("{0}[None]", x) if len(x.dims) == 3 else x
    channels, outputs = x.dims[-1][0], s.pick(1, 4, 8, 13, 16, 33)
    taps = s.pick((3, 3), (3, 3), (1, 1), (2, 2), (1, 3), (5, 2))
    stride, padding = s.pick(1, 1, 2, 3), s.pick("SAME", "VALID")
    moves = f"{stride}, {padding!r}"
    dilated = moves + s.pick("", "", "", ", dilations=2")
    groups = s.pick(*(n for n in (1, 1, 1, 2, 4) if channels % n == 0))
    grown = "({0}.shape[0], " + "".join(f"{{0}}.shape[{k}] * {stride}, " for k in (1, 2))
    sides = (f"({{0}}.shape[{k}] - 1) * {stride + 1} + {taps[k - 1]}" for k in (1, 2))
    spread = f"({{0}}.shape[0], {', '.join(sides)}, {outputs}"
    call, sizes = s.pick(
        *[(f"conv2d({{0}}, {{1}}, {dilated})", (channels // groups, outputs * groups))] * 3,
        (f"depthwise_conv2d({{0}}, {{1}}, {dilated})", (channels, s.pick(1, 1, 2))),
        (
            f"conv2d_transpose({{0}}, {{1}}, {grown}{outputs}), {stride}, 'SAME')",
            (outputs, channels),
        ),
        (f"conv2d_transpose({{0}}, {{1}}, {spread}), {stride + 1}, 'VALID')", (outputs, channels)),
        (f"max_pool2d({{0}}, {taps}, {moves})", None),
    )
    operands = [x, shaped(s, fixed(*taps, *sizes), dtype)] if sizes else [x]
    if sizes and x.dtype.itemsize == 1:
        operands = [s.apply("np.astype({0}, 'i4')", each) for each in operands]
    return s.apply(f"np.array(gk.nn.{call})", *operands)


def gather(s, x):
    axis = axis_of(s, x)
    at = indices(s, x, axis)
    if axis == 0 and len(x.dims) > 1 and s.chance(30):
        return s.apply(f"{{0}}[{{1}}, {{1}} % {min(x.dims[1])}]", x, at)
    return s.apply(s.pick(f"np.take({{0}}, {{1}}, {axis})", f"{{0}}[{':, ' * axis}{{1}}]"), x, at)


def permuted(s, x):
    """A gather that keeps the shape."""
    axis = axis_of(s, x)
    return s.apply(f"{{0}}[{':, ' * axis}{{1}}]", x, indices(s, x, axis, (x.dims[axis],)))


def filtered(s, x):
    """Its size depends on values."""
    require(x.dims)
    if not s.style.is_smooth and s.chance(20):
        return s.apply("np.flatnonzero({0})", mask(s, x))
    rows = x if s.chance(50) and x.text.isidentifier() else shaped(s, x.dims[:1], exact=True)
    return s.apply("{0}[{1}]", x, mask(s, rows))


def ordered(s, x):
    axis = axis_of(s, x)
    options = [f"np.sort({{0}}, axis={axis})", f"np.argsort({{0}}, {axis}, kind='stable')"]
    return s.apply(options[0] if s.style.is_smooth else s.pick(*options), x)


ELEMENTWISE = (*[binary] * 10, *[unary] * 3, *[select, nearly_idle] * 2)
_MAKERS = (
    *ELEMENTWISE * 2,
    *[cast, elementary, normalized, copied, gather] * 4,
    *[sliced, rearranged] * 10,
    *[reduction, product] * 9,
    *[scan, convolution, filtered] * 3,
    *[convolution] * 2,
    attention,
)


def grown(s, x, makers=_MAKERS):
    maker = ordered if makers is _MAKERS and s.choose(400) == 399 else s.pick(*makers)
    made = maker(s, x)
    require(hasattr(made.values[0], "dtype") and len(made.text) < 300)
    # Empty arrays and single numbers would soon be all that is left.
    require(min(map(max, made.dims), default=0) or s.chance(10 if made.dims else 50))
    require(not s.style.is_smooth or made.dtype == np.float64)
    return made


def expression(s):
    x = s.some(lambda x: x.dims or s.chance(30))
    for _ in range(s.pick(1, 1, 2, 2, 3)):
        x = s.attempt(grown, x)
    return x
