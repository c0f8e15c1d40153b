"""Random programs that mix control flow, changing types, aliasing and growing lists."""

import random

import numpy as np

NUMBERS, ARRAYS = ("a", "b", "c"), ("u", "v", "w")


def arguments(seed):
    rng = np.random.default_rng(seed)
    x, u, v = (rng.integers(-4, 5, size).astype(np.float64) for size in (12 + seed % 2, 4, 4))
    return x, u, v, np.int64(rng.integers(0, 5))


def source(seed):
    """A function `f(x, u, v, n)`. Its numbers stay small and whole, so its results are exact."""
    writer = _Writer(random.Random(seed))
    lines = [
        "a, b, c, w, h = 0, 1.0, x[0], np.zeros(4), []",
        "p, best, s, d = x[:2], None, x * 1, {'k': 0, 'y': u * 1}",
        "def bump(k):",
        "    nonlocal c",
        "    if k > 0:",
        "        c = (c + k) % 5",
        "        return c",
        "    return k",
        *writer.block(0, [], 5),
    ]
    body = "\n    ".join([*lines, writer.result()])
    return f"import numpy as np\n\ndef f(x, u, v, n):\n    {body}\n"


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.pick = lambda *options: rng.choice(options)

    def index(self, loops):
        return self.pick(str(self.rng.randrange(4)), *(f"{name} % 4" for name in loops))

    def atom(self, loops):
        element = f"{self.pick('x', *ARRAYS)}[{self.index(loops)}]"
        return self.pick(
            *NUMBERS,
            element,
            element,
            "2",
            "1.0",
            "n",
            "len(h)",
            "d['k']",
            "len(s)",
            "p[1]",
            *loops,
        )

    def number(self, loops):
        left, right = self.atom(loops), self.atom(loops)
        return self.pick(
            left,
            f"({left} + {right}) % 7",
            f"({left} - {right}) % 5",
            f"max({left}, {right})",
            f"({left} if {self.test(loops)} else {right})",
            f"{self.pick(*ARRAYS)}.sum() % 9",
            f"bump({left})",
            f"({left} if best is None else best)",
            f"(h[-1] if h else {left})",
            f"sum(e for e in s if e > {left}) % 6",
        )

    def test(self, loops):
        def comparison():
            return f"{self.atom(loops)} {self.pick('<', '>', '!=', '>=')} {self.atom(loops)}"

        both = f"{comparison()} {self.pick('and', 'or', 'and not')} {comparison()}"
        return self.pick(comparison(), f"x[{self.index(loops)}] > 0", both)

    def result(self):
        parts = self.rng.sample(
            [*NUMBERS, *ARRAYS, "h", "None", "best", "s * 1", "d", "p"], self.rng.randint(2, 4)
        )
        return f"return {', '.join(parts)}"

    def simple(self, loops):
        one, other = self.rng.sample(ARRAYS, 2)
        number = self.number(loops)
        return self.pick(
            *[f"{self.pick(*NUMBERS)} = {number}"] * 3,
            *[f"{one}[{self.index(loops)}] = {number}"] * 2,
            f"{one} = {other}",
            f"{one}, {other} = {other}, {one}",
            f"{one} = ({other} + {number}) % 7",
            f"{one} += 1",
            f"{one}[1:] = {other}[:-1]",
            f"h.append({number})",
            f"best = {self.pick(number, 'None')}",
            f"d['k'] = {number}",
            f"d['y'] = {one} * 1",
            f"{self.pick(*NUMBERS)} = np.{self.pick('int32', 'float32')}({number})",
            f"p = x[{self.index(loops)} :][:2]",
            f"p[0] = {number}",
            f"s = {self.pick('s[1:] * 1', f's[s > {number}]', 'np.concatenate([s[:5], u])')}",
        )

    def statement(self, depth, loops):
        kind = self.rng.random() if depth < 3 else 1
        if kind < 0.22:
            lines = [f"if {self.test(loops)}:", *self.inner(depth, loops, may_jump=True)]
            if self.rng.random() < 0.5:
                lines += ["else:", *self.inner(depth, loops, may_jump=True)]
            return lines
        if kind < 0.25:
            body = self.inner(depth, loops, may_jump=True)
            return ["try:", *body, "finally:", f"    {self.pick(*NUMBERS)} = {self.number(loops)}"]
        if kind > 0.42:
            return [self.simple(loops)]
        name = f"i{depth}"
        header = self.pick(
            [f"for {name} in range({self.pick('n', '3', '11')}):"],
            [f"{name} = 0", f"while {name} < {self.pick('n', '3', '20')}:", f"    {name} += 1"],
        )
        lines = [*header, *self.inner(depth, [*loops, name], may_jump=False)]
        if self.rng.random() < 0.15:
            lines += ["else:", *self.inner(depth, loops, may_jump=True)]
        return lines

    def inner(self, depth, loops, may_jump):
        lines = self.block(depth + 1, loops, 3)
        if may_jump and self.rng.random() < 0.35:
            lines.append(self.pick(self.result(), *(["break", "continue"] * bool(loops))))
        return [f"    {line}" for line in lines]

    def block(self, depth, loops, most):
        count = self.rng.randint(1, most)
        return [line for _ in range(count) for line in self.statement(depth, loops)]
