"""A very small language for writing the runtime, in which every value is a 64-bit word.

A word is an integer or an address, and `word[n]` is the `n`th word at that address. On the machines
that we run on, C passes integers and pointers in the same registers, so words can call it directly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

from graphkiln.codegen import llvm
from graphkiln.codegen.cache import machine
from graphkiln.codegen.emit.syntax import UNLIKELY, declaration, runtime_symbol
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.loader import Library
from graphkiln.codegen.platforms import function_attributes
from graphkiln.codegen.targets import named_target

Operand: TypeAlias = "Word | int"
# Writes a routine, given the `Routine` and then a word for each parameter.
Body: TypeAlias = Callable[..., "Operand | None"]


class Condition:
    """Both sides of `&` and `|` are always worked out."""

    def __init__(self, routine: Routine, name: str) -> None:
        self.routine = routine
        self.name = name

    def _combine(self, operation: str, other: str) -> Condition:
        return Condition(self.routine, self.routine.let(f"{operation} i1 {self.name}, {other}"))

    def __and__(self, other: Condition) -> Condition:
        return self._combine("and", other.name)

    def __or__(self, other: Condition) -> Condition:
        return self._combine("or", other.name)

    def __invert__(self) -> Condition:
        return self._combine("xor", "true")

    def choose(self, then: Operand, otherwise: Operand) -> Word:
        return self.routine.value(f"select i1 {self.name}, i64 {then}, i64 {otherwise}")


def _arithmetic(operation: str) -> Callable[[Word, Operand], Word]:
    return lambda left, right: left.routine.value(f"{operation} i64 {left}, {right}")


def _comparison(predicate: str) -> Callable[[Word, Operand], Condition]:
    return lambda left, right: Condition(
        left.routine, left.routine.let(f"icmp {predicate} i64 {left}, {right}")
    )


class Word:
    def __init__(self, routine: Routine, name: str) -> None:
        self.routine = routine
        self.name = name

    def __str__(self) -> str:
        return self.name

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__ = _comparison("slt"), _comparison("sle")
    __gt__, __ge__ = _comparison("sgt"), _comparison("sge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def min(self, other: Operand) -> Word:
        return (self < other).choose(self, other)

    def at(self, index: Operand) -> Word:
        """The address of `self[index]`."""
        return self + index * 8

    def pointer(self, index: Operand = 0, element: str = "i64") -> str:
        base = self.routine.let(f"inttoptr i64 {self} to ptr")
        return self.routine.let(f"getelementptr {element}, ptr {base}, i64 {index}")

    def __getitem__(self, index: Operand) -> Word:
        return self.routine.value(f"load i64, ptr {self.pointer(index)}")

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.routine.do(f"store i64 {value}, ptr {self.pointer(index)}")

    def narrow(self, type_: str, offset: int) -> Word:
        """The signed integer of fewer bits that lies `offset` bytes on."""
        value = self.routine.let(f"load {type_}, ptr {self.pointer(offset, 'i8')}")
        return self.routine.value(f"sext {type_} {value} to i64")

    def atomic_load(self, index: int = 0) -> Word:
        return self.routine.value(f"load atomic i64, ptr {self.pointer(index)} seq_cst, align 8")

    def atomic_store(self, index: int, value: Operand) -> None:
        self.routine.do(f"store atomic i64 {value}, ptr {self.pointer(index)} release, align 8")

    def atomic_add(self, index: int, amount: Operand) -> None:
        self.routine.let(f"atomicrmw add ptr {self.pointer(index)}, i64 {amount} seq_cst")

    def atomic_replace(self, index: int, old: Operand, new: Operand) -> Condition:
        """Whether the word was `old`, and so is now `new`."""
        let = self.routine.let
        pair = let(f"cmpxchg ptr {self.pointer(index)}, i64 {old}, i64 {new} seq_cst seq_cst")
        return Condition(self.routine, let(f"extractvalue {{i64, i1}} {pair}, 1"))


class Variable(Word):
    """A word that can be set. Each use reads it anew."""

    def __str__(self) -> str:
        return self.routine.let(f"load i64, ptr {self.name}")

    def set(self, value: Operand) -> None:
        self.routine.do(f"store i64 {value}, ptr {self.name}")


class Loop:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self.again, self.end = routine.fresh("loop"), routine.fresh("end")

    def leave_if(self, condition: Condition) -> None:
        self._routine.jump_if(condition, self.end)


class Routine(Writer):
    """A function from words to a word, which is 0 unless it gives another."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program

    def value(self, instruction: str) -> Word:
        return Word(self, self.let(instruction))

    def address_of(self, symbol: str) -> Word:
        return self.value(f"ptrtoint ptr {symbol} to i64")

    def external(self, name: str) -> Word:
        """An address that is given on loading, so the code is the same in every process."""
        symbol = self.program.external(name)
        self.program.definitions[symbol] = f"{symbol} = external global i8"
        return self.address_of(symbol)

    def variable(self, initial: Operand) -> Variable:
        variable = Variable(self, self.stack("i64"))
        variable.set(initial)
        return variable

    def array(self, words: int) -> Word:
        return self.address_of(self.stack(f"[{words} x i64]"))

    def call(self, callee: Body | Word | str, *arguments: Operand, returns: str = "i64") -> Word:
        """Call a routine, an address, or a C function by name. A C `int` is returned as `i32`."""
        if isinstance(callee, str):
            target, parameters = self.program.external(callee), ", ".join(["i64"] * len(arguments))
            self.program.definitions[target] = declaration(target, returns, parameters)
        else:
            target = callee.pointer() if isinstance(callee, Word) else self.program.define(callee)
        words = ", ".join([f"i64 {argument}" for argument in arguments])
        result = self.value(f"call {returns} {target}({words})")
        return self.value(f"sext i32 {result} to i64") if returns == "i32" else result

    def give(self, result: Operand = 0) -> None:
        """Return."""
        self.do(f"ret i64 {result}")
        self.begin(self.fresh("unreachable"))

    def give_if(self, condition: Condition, result: Operand = 0) -> None:
        with self.when(condition):
            self.give(result)

    def jump_if(self, condition: Condition, label: str) -> None:
        proceed = self.fresh("proceed")
        self.branch(condition.name, label, proceed)
        self.begin(proceed)

    @contextmanager
    def when(self, condition: Condition, *, rare: bool = False) -> Iterator[None]:
        then, end = self.fresh("then"), self.fresh("end")
        self.branch(condition.name, then, end, UNLIKELY if rare else "")
        self.begin(then)
        yield
        self.jump(end)
        self.begin(end)

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        loop = Loop(self)
        self.jump(loop.again)
        self.begin(loop.again)
        yield loop
        self.jump(loop.again)
        self.begin(loop.end)

    @contextmanager
    def count(self, stop: Operand, start: Operand = 0) -> Iterator[Word]:
        counter = self.variable(start)
        with self.loop() as loop:
            index = Word(self, str(counter))
            loop.leave_if(index >= stop)
            yield index
            counter.set(index + 1)

    @contextmanager
    def records(self, first: Word, count: Word) -> Iterator[tuple[Word, Word]]:
        """The number and address of each of some records, which start with their lengths."""
        place = self.variable(first)
        with self.count(count) as number:
            record = Word(self, str(place))
            yield number, record
            place.set(record.at(record[0]))

    @contextmanager
    def switch(self, value: Word) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
        """Gives `case`, for use in `with case(number):`."""
        selector, end, cases = str(value), self.fresh("end"), []
        gap = self.leave_gap()

        @contextmanager
        def case(number: int) -> Iterator[None]:
            self.begin(self.fresh("case"))
            cases.append(f"i64 {number}, label %{self.label}")
            yield
            self.jump(end)

        yield case
        self.fill_gap(gap, [f"switch i64 {selector}, label %{end} [{' '.join(cases)}]"])
        self.begin(end)


class Program:
    """A routine and those that it uses, which once loaded last as long as the process."""

    prefix, attributes = "", "#0"

    def __init__(self, *public: Body) -> None:
        self.target = named_target("host")
        self.definitions: dict[str, str] = {}
        for body in public:
            self.define(body, "dso_local")

    def external(self, name: str) -> str:
        """The symbol by which a C function is reached."""
        return runtime_symbol(name)

    def define(self, body: Body, linkage: str = "internal") -> str:
        symbol = f"@{self.prefix}{body.__name__}"
        if symbol not in self.definitions:
            routine = Routine(self)
            parameters = [
                Word(routine, routine.fresh()) for _ in range(body.__code__.co_argcount - 1)
            ]
            result = body(routine, *parameters)
            routine.do(f"ret i64 {0 if result is None else result}")
            words = ", ".join(f"i64 {word}" for word in parameters)
            self.definitions[symbol] = routine.definition(
                f"{linkage} i64 {symbol}({words}) {self.attributes}"
            )
        return symbol

    def source(self) -> llvm.Source:
        # With the attributes of programs, LLVM can use the tables that it has made for those.
        attributes = f"attributes #0 = {{ {function_attributes(self.target)} }}"
        parts = [f'target triple = "{self.target.triple}"', *self.definitions.values(), attributes]
        # Optimising would save 40 ns a call, and cost 40 ms wherever it is not cached.
        return llvm.Source("\n".join(parts), optimize=False)

    def object_code(self) -> bytes:
        return machine.object_codes([self.source()], self.target)[0]

    def load(self, resolve: Callable[[str], int]) -> Library:
        return Library(self.object_code(), resolve).keep_forever()
