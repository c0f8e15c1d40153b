"""Random loops over single elements, whose passes are independent or nearly so.

All their arithmetic is exact or correctly rounded, so results must equal NumPy's in every bit.
"""

import random

import numpy as np

COLUMNS = 5


def arguments(seed, count):
    """With some seeds a link leads out of range, or a root is taken of a negative number."""
    rng = np.random.default_rng(seed)
    x, links = rng.integers(1, 40, count) / 4, rng.integers(-count, count, count)
    if seed % 3 == 1:
        links[rng.integers(count, size=2)] = count + rng.integers(1, 9, 2)
    if seed % 4 >= 2:
        x[rng.integers(count)] = -1
    table = rng.integers(-8, 9, (count, COLUMNS)).astype(np.float32)
    return x, links, table, np.ones(count)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.counters = [], []
        self.is_independent = seed % 3 > 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def row(self):
        return self.pick("i", "i", "i", "i", "n - 1 - i", "i // 2", "i - 1", "links[i]", "2")

    def own_row(self):
        return "i" if self.is_independent else self.pick("i", "i", "i", self.row)

    def column(self):
        return self.pick("0", "3", "i % 5", *self.counters * 3)

    def term(self):
        return self.pick(
            *"aabb",
            lambda: f"x[{self.row()}]",
            lambda: f"table[{self.row()}, {self.column()}]",
            lambda: f"out[{self.own_row()}]",
            lambda: self.pick("x[1]", "x[links[0]]", "x[width * 9]"),
            lambda: self.pick("i", "c", "0.5", "3", "flags[i]", *self.counters),
        )

    def number(self):
        form = self.pick("{} + {}", "{} - {}", "{} * {}", "{} / 2 + {}", "abs({} - {})")
        if self.random.random() < 0.12:
            form = "math.sqrt(x[i] * abs({})) + {}"
        return f"np.float64({form.format(self.term(), self.term())})"

    def test(self):
        return self.pick(
            lambda: f"{self.term()} < x[i]",
            lambda: f"a < {self.term()}",
            lambda: f"i % {self.pick(2, 3, 16)} == 1",
            "i + 7 < n and x[i + 7] > 3",
            lambda: f"x[{self.column()}] > 4",
            "0 <= links[i] < n and x[links[i]] > b",
        )

    def simple(self):
        return self.pick(
            lambda: f"{self.pick('a', 'b')} = {self.number()}",
            lambda: f"{self.pick('a', 'b')} += {self.term()}",
            lambda: f"{self.pick('a', 'b')} += {self.term()}",
            lambda: f"c += {self.pick('1', 'links[i]', 'links[i] // 3', 'c % 4')}",
            lambda: f"out[{self.own_row()}] {self.pick('=', '+=')} {self.number()}",
            lambda: f"rows[{self.own_row()}, {self.column()}] = {self.term()}",
            lambda: f"flags[i] = {self.test()}",
            lambda: f"seen[{self.own_row()}] += {self.term()}",
            lambda: f"assert {self.pick('width > 0', 'x[3] < 9', 'a < 999')}, f'{{a}} in {{i}}'",
        )

    def block(self, depth, count):
        for _ in range(count):
            indent, kind = "    " * (depth + 2), self.random.randrange(9 if depth < 3 else 1)
            if kind == 1:
                self.lines.append(f"{indent}if {self.test()}:")
                self.block(depth + 1, self.pick(1, 2))
                if self.pick(True, False):
                    self.lines.append(f"{indent}else:")
                    self.block(depth + 1, 1)
            elif kind in (2, 3):
                stop = self.pick("width", "width", "i % 5", "min(i, 4)", "abs(links[i]) % 5")
                self.counters.append(f"k{depth}")
                self.lines.append(f"{indent}for k{depth} in range({stop}):")
                self.block(depth + 1, self.pick(1, 2))
                if self.pick(True, False, False):
                    self.lines += [f"{indent}    if {self.test()}:", f"{indent}        break"]
                self.counters.pop()
            elif kind == 4:
                left = f"left{depth}"
                self.lines += [f"{indent}{left} = x[i]", f"{indent}while {left} > 1:"]
                self.lines.append(f"{indent}    {left} /= 2")
                self.block(depth + 1, 1)
            else:
                self.lines.append(indent + self.simple())

    def ending(self):
        endings = ["out[i] = a + c", "seen[i] = b", "rows[i, 1] = b", "seen[i] += a"]
        if not self.is_independent:
            endings += ["total += a", "out[links[i]] += b", "total = max(total, b * x[links[i]])"]
        return [f"        {x}" for x in self.random.sample(endings, 2)]


def source(seed):
    writer = _Writer(seed)
    writer.block(0, writer.pick(2, 3, 4))
    head = [
        "import math",
        "import numpy as np",
        "def f(x, links, table, seen, width):",
        "    n, total = len(x), x[0]",
        "    out, rows, flags = np.zeros(n), np.zeros_like(table), np.zeros(n, bool)",
        f"    for i in range({writer.pick('n', 'n', '1, n - 2', 'n - 1, -1, -1')}):",
        "        a, b, c = x[i], x[0], np.int64(0)",
    ]
    tail = "    return out, rows, flags, total"
    return "\n".join([*head, *writer.lines, *writer.ending(), tail, ""])
