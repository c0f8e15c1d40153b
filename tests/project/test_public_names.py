"""The public names, signatures and flags are those of `public_names.txt`.

Programs are written against them, so a line may be added or gain optional parameters, and no more.
Running this file rewrites the list.
"""

import inspect
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click
import numpy as np

import graphkiln as gk
from graphkiln.cli.main import main
from graphkiln.formats.checkpoints.restore import RestoreStatus
from graphkiln.formats.lite.loading import StatefulModel
from graphkiln.formats.saved_model.functions import LoadedFunction, Signature
from graphkiln.formats.saved_model.members import LoadedModule

LIST = Path(__file__).with_name("public_names.txt")
NAMESPACES = sorted(path.stem for path in Path(gk.__file__).parent.glob("[a-z]*.py"))
INTERNAL = {"TYPE_CHECKING", *(x.name for x in Path(gk.__file__).parent.iterdir() if x.is_dir())}
# Users get objects of these classes, and call their methods, without ever naming them.
RETURNED = LoadedFunction, LoadedModule, RestoreStatus, Signature, StatefulModel


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("graphkiln")


def literal(value):
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, type | np.dtype):
        return getattr(value, "__name__", str(value))
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."


class Text(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, which are no part of the promise."""
    parameters = [
        x.replace(
            annotation=x.empty,
            default=x.empty if x.default is x.empty else Text(literal(x.default)),
        )
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]
    return str(inspect.Signature(parameters))


def members(owner):
    if isinstance(owner, ModuleType):
        listed = getattr(owner, "__all__", None) if owner is not gk else None
        names = listed or [name for name in dir(owner) if name[0] != "_"]
        return {name: getattr(owner, name) for name in names}
    found = {}
    for cls in filter(is_ours, owner.__mro__[::-1] if isinstance(owner, type) else [type(owner)]):
        found |= {name: x for name, x in vars(cls).items() if name[0] != "_"}
    return found


def order(item):
    """Bases come before their subclasses, and a name before its alias in `keras`."""
    name, member = item
    return name == "keras", len(getattr(member, "__mro__", ())), name


def describe(path, thing, seen):
    """A class or a namespace is listed once, and a subclass only with what it adds."""
    thing = thing.__func__ if isinstance(thing, staticmethod | classmethod) else thing
    is_module = isinstance(thing, ModuleType)
    if not is_module and not (is_ours(thing) and isinstance(thing, type)):
        yield path + (signature(thing) if is_ours(thing) and inspect.isfunction(thing) else "")
        return
    if thing in seen:
        yield f"{path} = {seen[thing]}"
        return
    seen[thing] = path
    found, bases = members(thing), [x for x in getattr(thing, "__mro__", ())[1:] if x in seen]
    if not is_module:
        made = signature(thing.__init__) if is_ours(thing.__init__) else ""
        yield path + made + "".join(f" < {seen[base]}" for base in bases[:1])
    inherited = members(bases[0]) if bases else {}
    for name, member in sorted(found.items(), key=order):
        foreign = isinstance(member, ModuleType) and not member.__name__.startswith("graphkiln")
        hidden = foreign or name == "annotations" or (thing is gk and name in INTERNAL)
        if not hidden and inherited.get(name, inherited) is not member:
            yield from describe(f"{path}.{name}", member, seen)


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            yield f"graphkiln {name} {' '.join([*parameter.opts, *parameter.secondary_opts])}"


def public_names():
    for name in NAMESPACES:
        import_module(f"graphkiln.{name}")
    lines = [*describe("gk", gk, seen := {}), *flags()]
    for cls in RETURNED:
        _, *its_members = describe(f"<{cls.__name__}>", cls, seen)
        lines += its_members
    return sorted(lines)


def test_they_are_as_listed():
    assert public_names() == LIST.read_text().splitlines()


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in public_names()))
