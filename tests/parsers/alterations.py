"""Strategies that alter a valid input: by its bytes, by its words, or by its structure."""

import copy
import re

INTEGERS = (0, 1, -1, 2, 3, -2, 5, 64, 65, 255, 256, 10**4, 10**6, 2**31 - 1, -(2**31), 2**32)
INTEGERS += (2**40, 2**47, 2**62, 2**63 - 1, -(2**63))
TEXTS = ("", " ", "\0", "é", "\ud800", "..", "../x", "/", "a/b", "class", "__class__", "__dict__")
TEXTS += ("{0.x}", "{9}", "%s", "1e999", "nan", "9" * 5000, "x" * 300, "_", "a b", "\n", "²", "٣")
JSON_VALUES = (None, True, 1.5, float("nan"), 2**64, 10**400, [], {}, [[]], [None], {"b64": "A"})
JSON_VALUES += INTEGERS + TEXTS


def few(rng):
    return range(rng.choice((1, 1, 1, 2, 2, 3, 6)))


def altered_bytes(rng, data):
    data = bytearray(data)
    for _ in few(rng):
        at, other, length = *(rng.randint(0, len(data)) for _ in "ab"), rng.choice((1, 2, 4, 8, 40))
        number = (rng.choice(INTEGERS) % 2**64).to_bytes(8, "little")[:length]
        match rng.randrange(8):
            case 0 | 1:
                data[at : at + 1] = bytes(x ^ 1 << rng.randrange(8) for x in data[at : at + 1])
            case 2:
                data[at : at + 1] = rng.randbytes(1)
            case 3 | 4:
                data[at & -4 : (at & -4) + len(number)] = number
            case 5:
                data[at : at + length] = data[other : other + length]
            case 6:
                data[at:at] = data[other : other + length]
            case _:
                del data[at : at + rng.choice((length, len(data)))]
    return bytes(data)


def altered_text(rng, text, extra_words=()):
    words = re.findall(r"\d+|\w+|\s+|.", text, re.DOTALL) or [""]
    for _ in few(rng):
        at, other = (rng.randrange(len(words)) for _ in "ab")
        alike = [x for x in words if x[:1].isalpha() == words[at][:1].isalpha()]
        match rng.randrange(7):
            case 0 | 1:
                numbers = [k for k, x in enumerate(words) if x.isdigit()] or [at]
                words[rng.choice(numbers)] = str(rng.choice(INTEGERS))
            case 2:
                words[at] = rng.choice(alike)
            case 3:
                words[at] = rng.choice((*TEXTS, *extra_words * 3))
            case 4:
                words[at] += "".join(words[other : other + rng.randrange(12)]) * rng.choice(
                    (1, 300)
                )
            case 5:
                words[at], words[other] = words[other], words[at]
            case _:
                words[at : at + rng.choice((1, 1, 5))] = [""]
    return "".join(words)


def places_in(value):
    """Each container in a tree, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def altered_tree(rng, tree):
    holder = [copy.deepcopy(tree)]
    for _ in few(rng):
        places = list(places_in(holder))
        (parent, key), values = rng.choice(places), [x[k] for x, k in places]
        alike = [x for x in values if type(x) is type(parent[key])]
        match rng.randrange(7):
            case 0 | 1:
                parent[key] = copy.deepcopy(rng.choice(JSON_VALUES))
            case 2 | 3:
                parent[key] = copy.deepcopy(rng.choice(alike))
            case 4:
                parent[key] = rng.choice(TEXTS if type(parent[key]) is str else INTEGERS)
            case 5 if isinstance(parent, dict):
                names = [k for x, k in places if isinstance(x, dict)]
                parent[rng.choice((*TEXTS, *names))] = parent.pop(key)
            case 5:
                parent.insert(key, copy.deepcopy(parent[key]))
            case _ if parent is not holder:
                del parent[key]
    return holder[0]
