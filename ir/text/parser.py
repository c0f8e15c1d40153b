"""Parses what the printer writes. The result still has to be verified."""

from __future__ import annotations

import re

from graphkiln.ir.core import Block, Func, Location, Module, Op, Value, require
from graphkiln.ir.dialects import DIALECTS
from graphkiln.ir.errors import IRError
from graphkiln.ir.text.literals import (
    DTYPES,
    dense_array,
    dense_elements,
    parse_dictionary,
    parse_type,
)
from graphkiln.ir.text.tokens import Tokens
from graphkiln.ir.types import MemRefType, Type

_VALUE = re.compile(r"%[\w.$-]+")
_LABEL = re.compile(r"\^\w+")


def parse_module(text: str) -> Module:
    tokens = Tokens(text)
    try:
        return _Parser(tokens).module()
    except RecursionError:
        raise IRError(f"line {tokens.line}: nested too deeply") from None
    except (IRError, ValueError, OverflowError, MemoryError) as error:
        raise IRError(f"line {tokens.line}: {error}") from None


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.values: dict[str, Value] = {}
        self.dialect = "graph"

    def module(self) -> Module:
        tokens = self.tokens
        tokens.expect("module")
        if tokens.accept("attributes"):
            self.dialect = str(parse_dictionary(tokens).get("graphkiln.dialect", self.dialect))
        require(self.dialect in DIALECTS, f"the dialect must be one of {', '.join(DIALECTS)}")
        module = Module(self.dialect)
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.accept("memref.global"):
                self.data(module)
            else:
                function = self.function()
                require(function.name not in module.functions, f"{function.name} is defined twice")
                module.functions[function.name] = function
        if not tokens.at_end:
            tokens.fail("the end")
        return module

    def data(self, module: Module) -> None:
        self.tokens.expect('"private"', "constant")
        name = self.tokens.symbol()
        self.tokens.expect(":")
        match parse_type(self.tokens):
            case MemRefType(element, int(size)) if str(element) in DTYPES:
                self.tokens.expect("=")
                elements = dense_elements(self.tokens)
                module.data[name] = dense_array(
                    self.tokens, elements, (size,), DTYPES[str(element)]
                )
            case other:
                raise IRError(f"read-only data cannot be a {other}")

    def function(self) -> Func:
        tokens = self.tokens
        self.values = {}
        tokens.expect("func.func")
        private = tokens.accept("private")
        name, body = tokens.symbol(), Block()
        body.arguments = tokens.list_of(self.argument, "(", ")")
        results = self.types() if tokens.accept("->") else []
        attrs = parse_dictionary(tokens) if tokens.accept("attributes") else {}
        if tokens.accept("{"):
            self.ops(body)
        return Func(name, body, results, attrs, private=private)

    def argument(self) -> Value:
        name = self.tokens.match(_VALUE)
        if name:
            self.tokens.expect(":")
        value = Value(parse_type(self.tokens))
        if name:
            self.define(name[0], value)
        return value

    def define(self, name: str, value: Value) -> None:
        require(name not in self.values, f"{name} is defined twice")
        self.values[name] = value

    def use(self) -> Value:
        name = self.tokens.take(_VALUE, "a value")[0]
        require(name in self.values, f"{name} is not defined")
        return self.values[name]

    def types(self) -> list[Type]:
        if self.tokens.sees("("):
            return self.tokens.list_of(lambda: parse_type(self.tokens), "(", ")")
        return [parse_type(self.tokens)]

    def region(self) -> Block:
        outer, block = len(self.values), Block()
        self.tokens.expect("{")
        if self.tokens.match(_LABEL):
            block.arguments = self.tokens.list_of(self.argument, "(", ")")
            self.tokens.expect(":")
        self.ops(block)
        while len(self.values) > outer:
            self.values.popitem()
        return block

    def ops(self, block: Block) -> None:
        while not self.tokens.accept("}"):
            block.ops.append(self.op())

    def op(self) -> Op:
        tokens = self.tokens
        names = []
        if tokens.sees("%"):
            names = tokens.list_of(lambda: tokens.take(_VALUE, "a value")[0], "", "=")
        if not tokens.sees('"'):
            tokens.fail('an op in generic form, such as "graph.add"(...)')
        name = tokens.string()
        require(name in DIALECTS[self.dialect], f"the {self.dialect} dialect has no op {name}")
        operands = tokens.list_of(self.use, "(", ")")
        regions = tokens.list_of(self.region, "(", ")") if tokens.sees("(") else []
        attrs = parse_dictionary(tokens) if tokens.sees("{") else {}
        tokens.expect(":")
        require(self.types() == [x.type for x in operands], f"{name} misstates its operands' types")
        tokens.expect("->")
        types = self.types()
        require(len(types) == len(names), f"{name} has {len(types)} results, not {len(names)}")
        op = Op(DIALECTS[self.dialect][name], operands, types, attrs, regions, self.location())
        for result_name, result in zip(names, op.results, strict=True):
            self.define(result_name, result)
        return op

    def location(self) -> Location | None:
        if not self.tokens.accept("loc("):
            return None
        file = self.tokens.string()
        self.tokens.expect(":")
        line = self.tokens.integer()
        self.tokens.expect(":")
        self.tokens.integer()
        self.tokens.expect(")")
        return Location(file, line)
