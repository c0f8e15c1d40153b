"""Targets that edit a saved graph in ways that keep its types, and run what is accepted."""

import contextlib
import re

import numpy as np
from parsers.alterations import few

import graphkiln as gk
from graphkiln.formats.errors import FormatError
from graphkiln.formats.saved_model.confinement.checks import confine
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph.interpreter import CheckFailedError
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.verifier import verify
from support import edited_models as models
from support.graphs import fenced

_NUMBERS = (-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 5, 13, 5000, -5000, 2**40, 2**62, -(2**63))
_ALIKE = (("less", "less_equal", "equal", "not_equal"), ("bitwise_and", "bitwise_or"))
_ALIKE += (("add", "subtract", "multiply", "minimum", "maximum"),)


def _one(rng, pattern, text, new):
    found = list(re.finditer(pattern, text))
    match = rng.choice(found) if found else None
    return text[: match.start()] + new(match) + text[match.end() :] if match else text


def _edited(rng, text):
    symbols = sorted(set(re.findall(r"\b[a-z]+_\d+\b", text)))
    sizes = sorted(set(re.findall(r'"([^"]*)" : index', text)))

    def number(_=None):
        return str(rng.choice(_NUMBERS))

    def other(size):
        name = rng.choice(symbols)
        forms = (
            "{s} + {n}",
            "{s} + {n}",
            "{n}*({s})",
            "{s} - {x}",
            "({s})*{x}",
            "{x}",
            "max({s}, {n})",
        )
        return rng.choice((*forms, "floordiv({s}, {n})")).format(s=size, n=number(), x=name)

    def window(match):
        items = re.findall(r'"[^"]*" : index|-?\d+', match[2])
        at = rng.randrange(len(items))
        size = items[at].removesuffix(" : index").strip('"')
        items[at] = number() if rng.random() < 0.5 else f'"{other(size)}" : index'
        return f"{match[1]} = [{', '.join(items)}]"

    def operand(match):
        earlier = set(re.findall(r"%\w+", text[: match.start()]))
        scalars = re.findall(r"(%\w+)(?:: | = .* -> )tensor<i64>", text)
        return rng.choice([x for x in scalars if x in earlier] or [match[0]])

    for _ in few(rng):
        match rng.randrange(9):
            case 0:
                text = models.without_checks(text)
            case 1:
                text = _one(rng, r'.*"graph.check".*\n', text, lambda _: "")
            case 2 | 3:
                names = "starts|steps|low|high|strides|dilation|window"
                text = _one(rng, rf"({names}) = \[([^]]+)\]", text, window)
            case 4:
                size = rng.choice(sizes)
                text = re.sub(rf'(?<!symbol = )"{re.escape(size)}"', f'"{other(size)}"', text)
            case 5:
                text = _one(rng, r'(?<=value = ")[^"]*', text, lambda match: other(match[0]))
            case 6:
                text = _one(rng, r"(?<=dense<)-?\d+(?=> : tensor<i64>)", text, number)
            case 7:
                names = rng.choice(_ALIKE)
                pattern = rf'(?<="graph\.)({"|".join(names)})(?=".*\(tensor<u?i\d+>)'
                text = _one(rng, pattern, text, lambda _, names=names: rng.choice(names))
            case _:
                text = _one(
                    rng, r"(?<=[( ])%\w+(?=[,)].*: \((tensor<i\d+>(, )?)+\))", text, operand
                )
    return text


def _arguments(rng):
    x = np.float32([rng.random() for _ in range(rng.choice((0, 1, 2, 4, 7, 8, 12, 12, 70)))])
    return x, np.array([rng.choice(_NUMBERS[: rng.choice((11, 11, 17))]) for _ in range(3)])


def _saved(folder):
    paths = [models.save(x, folder / x.__name__) for x in models.SUBJECTS]
    return [(path, models.graph_file(path).read_text()) for path in paths]


def _interpreted(module, arguments):
    (length,) = module.entry.body.arguments[0].shape
    if type(length) is int and length != len(arguments[0]):
        return "stopped by ours"  # A call tests its arguments against the graph's types.
    try:
        with np.errstate(all="ignore"):
            models.StrictInterpreter().run(module.entry.body, arguments)
    except CheckFailedError as error:
        return "stopped by its own check" if error.error.isidentifier() else "stopped by ours"
    except models.TooLong:
        return "too long"
    return "ran"


def edited_graph(folder):
    """An interpreter that knows nothing of the analysis tests each op as it runs."""
    saved = _saved(folder)

    def attempt(rng):
        verify(module := parse_module(_edited(rng, rng.choice(saved)[1])))
        module = confine(module)
        return max(_interpreted(module, _arguments(rng)) for _ in range(4))

    return IRError, attempt


def edited_graph_compiled(folder):
    """The arguments lie against forbidden pages, so a stray access ends the process."""
    saved = _saved(folder)

    def attempt(rng):
        path, text = rng.choice(saved)
        models.replace_graph(path, _edited(rng, text))
        signature = gk.saved_model.load(path).signatures["serving_default"]
        for _ in range(8):
            arguments = _arguments(rng)
            if _interpreted(signature.saved_graph.confined, arguments) != "too long":
                with contextlib.suppress(ValueError, IndexError, MemoryError, gk.TraceError):
                    signature(*(fenced(x, at_end=rng.random() < 0.5) for x in arguments))

    return FormatError, attempt
