"""The upstream ops that `loops` uses, with upstream's operands, attributes and meaning.

Memrefs are flat, and nothing asks for their size. Halves are only stored, selected, bit-cast,
widened and narrowed. No integer op has an overflow flag, or an operand that makes poison.
"""

from collections.abc import Callable, Sequence

from graphkiln.ir.attributes import Number, Reference
from graphkiln.ir.core import Op, OpKind, Value, require, terminator
from graphkiln.ir.types import BYTES, I1, INDEX, MemRefType, RegisterType, Type

FLOAT_PREDICATES = {"oeq": 1, "ogt": 2, "oge": 3, "olt": 4, "ole": 5, "une": 13, "uno": 14}
INTEGER_PREDICATES = {
    name: code
    for code, name in enumerate(
        ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
    )
}


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _typed(rule: Callable[..., bool]) -> Callable[[Op], None]:
    """A verifier from a predicate on the operands' types followed by the results'."""

    def verify(op: Op) -> None:
        types = _types(op.operands + op.results)
        require(rule(*types), f"wrong types: {', '.join(map(str, types))}")

    return verify


def _uniform(name: str, arity: int, *, floats: bool) -> OpKind:
    def rule(*types: RegisterType) -> bool:
        return len(types) == arity + 1 and len(set(types)) == 1 and types[0].is_float == floats

    return OpKind(name, _typed(rule))


def _floats(names: str, arity: int, dialect: str = "arith") -> list[OpKind]:
    return [_uniform(f"{dialect}.{name}", arity, floats=True) for name in names.split()]


def _integers(names: str) -> list[OpKind]:
    return [_uniform(f"arith.{name}", 2, floats=False) for name in names.split()]


def _conversion(name: str, rule: Callable[[RegisterType, RegisterType], bool]) -> OpKind:
    return OpKind(f"arith.{name}", _typed(lambda x, y: x.lanes == y.lanes and rule(x, y)))


def _comparison(name: str, predicates: dict[str, int], *, floats: bool) -> OpKind:
    def verify(op: Op) -> None:
        require(op.attrs["predicate"] in predicates.values(), "unknown predicate")
        _typed(lambda x, y, z: x == y and x.is_float == floats and z == x.with_element(I1))(op)

    return OpKind(name, verify)


def _verify_constant(op: Op) -> None:
    value = op.attrs["value"]
    require(isinstance(value, Number) and value.type == op.result.type, "wrong type of value")


constant = OpKind("arith.constant", _verify_constant)
addf, subf, mulf, divf, remf = _floats("addf subf mulf divf remf", 2)
(negf,) = _floats("negf", 1)
addi, subi, muli, andi, ori, xori = _integers("addi subi muli andi ori xori")
shli, shrsi, shrui = _integers("shli shrsi shrui")
minsi, maxsi, minui, maxui = _integers("minsi maxsi minui maxui")
divsi, divui, remsi, remui = _integers("divsi divui remsi remui")
cmpf = _comparison("arith.cmpf", FLOAT_PREDICATES, floats=True)
cmpi = _comparison("arith.cmpi", INTEGER_PREDICATES, floats=False)
select = OpKind(
    "arith.select", _typed(lambda c, x, y, z: x == y == z and c in (I1, x.with_element(I1)))
)

extf = _conversion("extf", lambda x, y: x.is_float and y.is_float and x.bits < y.bits)
truncf = _conversion("truncf", lambda x, y: x.is_float and y.is_float and x.bits > y.bits)
extsi = _conversion("extsi", lambda x, y: not (x.is_float or y.is_float) and x.bits < y.bits)
extui = _conversion("extui", lambda x, y: not (x.is_float or y.is_float) and x.bits < y.bits)
trunci = _conversion("trunci", lambda x, y: not (x.is_float or y.is_float) and x.bits > y.bits)
sitofp = _conversion("sitofp", lambda x, y: y.is_float and not x.is_float)
uitofp = _conversion("uitofp", lambda x, y: y.is_float and not x.is_float)
fptosi = _conversion("fptosi", lambda x, y: x.is_float and not y.is_float)
fptoui = _conversion("fptoui", lambda x, y: x.is_float and not y.is_float)
bitcast = _conversion("bitcast", lambda x, y: x.bits == y.bits)
index_cast = _conversion("index_cast", lambda x, y: (x.scalar == INDEX) != (y.scalar == INDEX))

absf, sqrt, floor, ceil, trunc, roundeven = _floats(
    "absf sqrt floor ceil trunc roundeven", 1, "math"
)
(copysign,) = _floats("copysign", 2, "math")
# Emitted only for targets that have the instruction.
(fma,) = _floats("fma", 3, "math")
# Code generation expands these into polynomials.
ELEMENTARY = {
    kind.name.removeprefix("math."): kind
    for kind in (
        *_floats("exp exp2 expm1 log log2 log10 log1p cbrt erf erfc", 1, "math"),
        *_floats("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1, "math"),
        *_floats("atan2 powf", 2, "math"),
    )
}

broadcast = OpKind("vector.broadcast", _typed(lambda x, y: x == y.scalar and y.lanes > 1))
from_elements = OpKind(
    "vector.from_elements", _typed(lambda *ts: ts[:-1] == (ts[-1].scalar,) * ts[-1].lanes)
)
step = OpKind("vector.step", _typed(lambda y: y.scalar == INDEX and y.lanes > 1))


def _picking(name: str, attribute: str, rule: Callable[..., bool]) -> OpKind:
    """An op that takes the lanes in `attribute` from its operands, laid end to end."""

    def verify(op: Op) -> None:
        _typed(rule)(op)
        picked, lanes = op.attrs[attribute].values, sum(x.type.lanes for x in op.operands)
        fits = len(picked) == op.result.type.lanes and all(0 <= lane < lanes for lane in picked)
        require(fits, f"`{attribute}` does not name a lane for each of the result's")

    return OpKind(name, verify)


extract = _picking("vector.extract", "static_position", lambda x, y: y == x.scalar and x.lanes > 1)
shuffle = _picking("vector.shuffle", "mask", lambda x, y, z: x == y and x.scalar == z.scalar)
# Used on `i1` only, with the `kind` `or`.
reduction = OpKind("vector.reduction", _typed(lambda x, y: y == x.scalar == I1))


def _access(name: str, rule: Callable[..., bool]) -> OpKind:
    return OpKind(name, _typed(rule), effect=True)


def _holds(memory: MemRefType, index: RegisterType, value: RegisterType) -> bool:
    return index == INDEX and memory.element == value.scalar and value.lanes > 1


def _masks(mask: RegisterType, *values: RegisterType) -> bool:
    return len(set(values)) == 1 and mask == values[0].with_element(I1)


load = _access("memref.load", lambda m, i, x: i == INDEX and m.element == x)
store = _access("memref.store", lambda x, m, i: i == INDEX and m.element == x)
vector_load = _access("vector.load", _holds)
vector_store = _access("vector.store", lambda x, m, i: _holds(m, i, x))
masked_load = _access(
    "vector.maskedload", lambda m, i, k, p, x: _holds(m, i, x) and _masks(k, p, x)
)
masked_store = _access("vector.maskedstore", lambda m, i, k, x: _holds(m, i, x) and _masks(k, x))
gather = _access(
    "vector.gather",
    lambda m, i, v, k, p, x: _holds(m, i, x) and _masks(k, p, x) and v.lanes == x.lanes,
)
scatter = _access(
    "vector.scatter", lambda m, i, v, k, x: _holds(m, i, x) and _masks(k, x) and v.lanes == x.lanes
)
# A hint that cannot fault, so it may point beyond the memref.
prefetch = _access("memref.prefetch", lambda m, i: isinstance(m, MemRefType) and i == INDEX)
# Small, and only in a function's entry block or directly in the body of an `scf.parallel`.
alloca = _access("memref.alloca", lambda m: m.size is not None)
cast = OpKind("memref.cast", _typed(lambda m, n: m.element == n.element))
# Takes bytes, an offset in bytes and a number of elements.
view = OpKind(
    "memref.view", _typed(lambda m, o, n, r: (m, o, n, r.size) == (BYTES, INDEX, INDEX, None))
)
get_global = OpKind("memref.get_global", _typed(lambda m: m.size is not None))

yield_ = terminator("scf.yield")
condition = terminator("scf.condition")
end_parallel = terminator("scf.reduce")


def _ends(op: Op, region: int, kind: OpKind, types: Sequence[Type]) -> bool:
    block = op.regions[region]
    return block.ops[-1].kind is kind and _types(block.yielded) == list(types)


def _verify_for(op: Op) -> None:
    carried = _types(op.results)
    require(_types(op.operands) == [INDEX] * 3 + carried, "wrong operands")
    require(_types(op.regions[0].arguments) == [INDEX, *carried], "wrong block arguments")
    require(_ends(op, 0, yield_, carried), "wrong values yielded")


def _verify_if(op: Op) -> None:
    require(_types(op.operands) == [I1], "the condition must be an i1")
    require(all(_ends(op, arm, yield_, _types(op.results)) for arm in (0, 1)), "the arms differ")


def _verify_while(op: Op) -> None:
    before, after = op.regions
    carried, passed = _types(op.operands), _types(op.results)
    require(_types(before.arguments) == carried and _ends(op, 1, yield_, carried), "wrong values")
    require(_types(after.arguments) == passed, "wrong block arguments")
    require(_ends(op, 0, condition, [I1, *passed]), "wrong values in the condition")


def _verify_parallel(op: Op) -> None:
    require(_types(op.operands) == [INDEX] * 3 and not op.results, "wrong operands")
    require(_types(op.regions[0].arguments) == [INDEX], "wrong block arguments")
    require(_ends(op, 0, end_parallel, []), "wrong terminator")


def _verify_call(op: Op) -> None:
    require(isinstance(op.attrs["callee"], Reference), "no callee")


for_ = OpKind("scf.for", _verify_for, regions=1)
if_ = OpKind("scf.if", _verify_if, regions=2)
while_ = OpKind("scf.while", _verify_while, regions=2)
# Runs from 0 in steps of 1. Each pass is one task for the thread pool. It is never nested.
parallel = OpKind("scf.parallel", _verify_parallel, regions=1)
# Marks one in the entry function whose tasks are different parts of the program.
STRANDS = "graphkiln.strands"
call = OpKind("func.call", _verify_call, effect=True)
