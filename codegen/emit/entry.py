"""The entry function, which alone may end the call early."""

from __future__ import annotations

import time
from copy import copy

from graphkiln.codegen import frame
from graphkiln.codegen.emit import strands
from graphkiln.codegen.emit.function import FunctionWriter
from graphkiln.codegen.emit.syntax import UNLIKELY, llvm_type, runtime_symbol
from graphkiln.codegen.emit.unit import Unit
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.frame import Request, Status
from graphkiln.ir.core import Block, Func, Op, Value, free_values
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.target import Target
from graphkiln.ir.types import MemRefType

ENTRY = "graphkiln.entry"


def _check_fits(signature: Signature, target: Target) -> None:
    """Refuse fixed sizes that a narrow address space cannot hold. The caller checks the others."""
    arrays = [*(x.type for x in signature.inputs), *signature.outputs]
    for size in (signature.workspace_bytes, *(x.size * x.dtype.itemsize for x in arrays)):
        if target.index_bits < 64 and isinstance(size, int) and size >= target.size_limit:
            raise CodegenError(f"{size} bytes are more than one array may take on {target.name}")


class EntryWriter(FunctionWriter):
    """Writes `i32 entry(sizes..., arrays..., workspace)`, which returns 0 or a failure's code."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit, f"@{ENTRY}", unit.fastmath)
        self._exits: list[str] = []
        # While a fork's strands are written: the position in program order.
        self.position: int | None = None
        # Whether the next fork's strands should have the threads.
        self._spreads = "true"

    def write(self, function: Func) -> None:
        _check_fits(Signature.of(function), self.unit.target)
        self._arguments = set(function.body.arguments)
        self._forks = list(strands.forks_in(function))
        self.name_afresh(function.body.arguments)
        self.set_up(function)
        self.block(function.body)
        self.leave("0")
        self.begin("leave")
        status = self.let(f"phi i32 {', '.join(self._exits)}")
        self.clean_up()
        self.do(f"ret i32 {status}")
        parameters = [*self.leading_parameters, *map(self._parameter, function.body.arguments)]
        header = f"internal i32 {self.symbol}({', '.join(parameters)}) noinline #0"
        self.unit.definitions[self.symbol] = self.definition(header)

    def _parameter(self, value: Value) -> str:
        promise = " noalias" if isinstance(value.type, MemRefType) else ""
        return f"{llvm_type(value.type)}{promise} {self.names[value]}"

    def set_up(self, function: Func) -> None:
        """What comes before the body."""

    def clean_up(self) -> None:
        """What comes last, however the call ends."""

    def leave(self, status: str) -> None:
        if self.position is None:
            self._exit(status)
        else:
            strands.note_stop(self, status, self.position)
            self.do("ret void")

    def _exit(self, status: str) -> None:
        self._exits.append(f"[{status}, %{self.label}]")
        self.jump("leave")

    def begin_rare(self, condition: str) -> str:
        """Start a block that seldom runs, and give the label of what follows."""
        rare, proceed = self.fresh("rare"), self.fresh("proceed")
        self.branch(condition, rare, proceed, UNLIKELY)
        self.begin(rare)
        return proceed

    def parallel(self, op: Op) -> None:
        if ops.STRANDS not in op.attrs:
            super().parallel(op)
            return
        count = self.names[op.operands[1]]
        may_stop = strands.calls(op, helpers.POSITION)
        outcome = strands.new_outcome(self, int(count)) if may_stop else "null"
        body = copy(self)
        body.symbol = strands.strands_symbol(self.symbol, self._forks.index(op))
        arguments = [(x, x.rpartition(" ")[2]) for x in self.leading_parameters]
        arguments += [("ptr %outcome", outcome), *body._write_strands(op, self.names)]
        closure = strands.define_task(self, body, body.symbol, arguments)
        spreads, self._spreads = self._spreads, "true"
        if self.unit.threads > 1:
            threads = self.let(f"select i1 {spreads}, i64 {self.unit.threads}, i64 1")
            self.run_tasks(f"{body.symbol}.task", closure, count, threads, strands=True)
        else:
            for number in range(int(count)):
                self.do(f"call void {body.symbol}.task(ptr {closure}, i64 {number}, i64 0)")
        if may_stop:
            proceed = self.begin_rare(strands.has_stopped(self, outcome))
            report = strands.first_report(self, outcome)
            self.take_details(report)
            self._exit(self.let(f"load i32, ptr {report}"))
            self.begin(proceed)

    def _write_strands(self, op: Op, outer: dict[Value, str]) -> list[tuple[str, str]]:
        """Start afresh as the body of a fork. Gives a parameter for each value that it needs."""
        Writer.__init__(self)
        self.names, self.position = {}, 0
        # Views are made again, since memory that is `noalias` must be reached by one pointer.
        views = [x.producer for x in free_values(op) if x.producer and x.producer.kind is ops.view]
        needed = [x for view in views for x in view.operands] + free_values(op)
        parameters = []
        for value in dict.fromkeys(needed):
            if not outer[value].startswith("%"):
                self.names[value] = outer[value]
            elif not (value.producer and value.producer.kind is ops.view):
                self.names[value] = self.fresh()
                own = self._parameter(value) if value in self._arguments else self.typed(value)
                parameters.append((own, outer[value]))
        (block,), prologue = op.regions, Block()
        self.names[block.arguments[0]] = "%task"
        if strands.calls(op, helpers.POLL):
            proceed = self.begin_rare(self.let("icmp slt i64 %task, 0"))
            self.poll()
            self.do("ret void")
            self.begin(proceed)
        prologue.ops = [*views, *block.ops]
        self.block(prologue)
        self.do("ret void")
        return parameters

    def take_details(self, report: str) -> None:
        """Those of the failure in a strand's report."""

    def poll(self) -> None:
        if self.position is not None:
            proceed = self.begin_rare(strands.is_overtaken(self, self.position))
            self.do("ret void")
            self.begin(proceed)

    def helper(self, name: str, op: Op) -> str | None:
        if name == helpers.FAIL.name:
            self.leave(self.names[op.operands[0]])
            self.begin(self.fresh("unreachable"))
        elif name in (helpers.RESERVE.name, helpers.RESERVED.name, helpers.OUTPUT.name):
            raise CodegenError(
                "ahead-of-time code cannot yet hold arrays whose sizes depend on values"
            )
        elif name.startswith(helpers.CALLBACK_PREFIX):
            raise CodegenError("ahead-of-time code cannot call back into Python")
        elif name == helpers.POSITION.name:
            self.position = int(self.names[op.operands[0]])
        elif name == helpers.SPREAD.name:
            self._spreads = self.names[op.operands[0]]
        elif name == helpers.POLL.name:
            self.poll()
        else:
            return super().helper(name, op)
        return None


class JitEntryWriter(EntryWriter):
    """An entry that takes the frame first, and has the heap and Python to turn to."""

    # Knowing that the header can be read, LLVM keeps the address of the poll flag in a register.
    leading_parameters = (f"ptr noalias align 8 dereferenceable({8 * frame.HEADER_WORDS}) %frame",)

    def set_up(self, function: Func) -> None:
        self._slots: dict[str, tuple[str, str]] = {}
        self._slot_setup: list[str] = []
        self._setup_gap = self.leave_gap()

    def clean_up(self) -> None:
        self.fill_gap(self._setup_gap, self._slot_setup)
        for memory, _ in self._slots.values():
            self._free(memory)

    def helper(self, name: str, op: Op) -> str | None:
        arguments = [self.names[operand] for operand in op.operands]
        match name:
            case helpers.FAIL.name:
                report = "%frame" if self.position is None else strands.own_report(self)
                self._store_details(arguments[1:], report)
            case helpers.RESERVE.name | helpers.RESERVED.name:
                memory, capacity = self._slot(arguments[0])
                if name == helpers.RESERVE.name:
                    self._reserve(memory, capacity, arguments[1])
                return self.let(f"load ptr, ptr {memory}")
            case helpers.OUTPUT.name:
                return self._request(Request.OUTPUT, *arguments)
            case helpers.CLOCK.name:
                return self._now()
            case _ if name.startswith(helpers.CALLBACK_PREFIX):
                self._call_back(name.removeprefix(helpers.CALLBACK_PREFIX), op)
                return None
        return super().helper(name, op)

    def _store_details(self, details: list[str], header: str) -> None:
        for number, detail in enumerate(details, frame.DETAILS):
            self.do(f"store i64 {detail}, ptr {self.word(header, number)}")

    def take_details(self, report: str) -> None:
        places = (self.word(report, n) for n in range(frame.DETAILS, frame.HEADER_WORDS))
        self._store_details([self.let(f"load i64, ptr {place}") for place in places], "%frame")

    def _leave_if(self, condition: str, status: Status) -> None:
        proceed = self.begin_rare(condition)
        if self.position is None:
            self.leave(str(status))
        else:
            strands.note_stop(self, str(status), strands.INTERRUPTED)
            self.do("ret void")
        self.begin(proceed)

    def _end_rare(self, proceed: str) -> None:
        self.jump(proceed)
        self.begin(proceed)

    def _slot(self, number: str) -> tuple[str, str]:
        """Where a heap slot's address and capacity are kept."""
        if not number.isdigit():
            raise CodegenError("the number of a heap slot must be a constant")
        if number not in self._slots:
            memory, capacity = self._slots[number] = self.stack("ptr"), self.stack("i64")
            self._slot_setup += [f"store ptr null, ptr {memory}", f"store i64 0, ptr {capacity}"]
        return self._slots[number]

    def _free(self, memory: str) -> None:
        free = self.unit.runtime("free", "void", "ptr")
        self.do(f"call {free}(ptr {self.let(f'load ptr, ptr {memory}')})")

    def _reserve(self, memory: str, capacity: str, size: str) -> None:
        room = self.let(f"load i64, ptr {capacity}")
        proceed = self.begin_rare(self.let(f"icmp uge i64 {size}, {room}"))
        self._leave_if(self.let(f"icmp ugt i64 {size}, {1 << 60}"), Status.OUT_OF_MEMORY)
        self._free(memory)
        # A quarter of the old capacity to spare keeps a growing array from coming back each time.
        wanted = self.let(f"add i64 {size}, {self.let(f'lshr i64 {room}, 2')}")
        rounded = self.let(f"add i64 {self.let(f'or i64 {wanted}, 63')}, 1")
        allocate = self.unit.runtime("aligned_alloc", "ptr", "i64, i64")
        address = self.let(f"call {allocate}(i64 64, i64 {rounded})")
        self.do(f"store ptr {address}, ptr {memory}")
        self.do(f"store i64 {rounded}, ptr {capacity}")
        self._leave_if(self.let(f"icmp eq ptr {address}, null"), Status.OUT_OF_MEMORY)
        self._end_rare(proceed)

    def poll(self) -> None:
        super().poll()
        place = self.word("%frame", frame.POLL_FLAG)
        flag = self.let(f"load ptr, ptr {place}")
        due = self.let(f"icmp ne i8 {self.let(f'load volatile i8, ptr {flag}')}, 0")
        if self.position is not None:
            due = self.let(f"and i1 {due}, {self.let('icmp eq i64 %worker, 0')}")
        proceed = self.begin_rare(due)
        handler = runtime_symbol("on_poll")
        self.unit.definitions[handler] = f"{handler} = external global i8"
        # If a poll could change the arrays, no element could stay in a register across one.
        flag = self._ask_python(handler, ("0", "0", "0"), "memory(inaccessiblemem: readwrite)")
        self.do(f"store ptr {flag}, ptr {place}")
        self._end_rare(proceed)

    def _now(self) -> str:
        timespec, read = (
            self.stack("[2 x i64]"),
            self.unit.runtime("clock_gettime", "i32", "i32, ptr"),
        )
        self.let(f"call {read}(i32 {time.CLOCK_MONOTONIC}, ptr {timespec})")
        seconds, rest = (self.let(f"load i64, ptr {self.word(timespec, k)}") for k in range(2))
        return self.let(f"add i64 {self.let(f'mul i64 {seconds}, 1000000000')}, {rest}")

    def _call_back(self, number: str, op: Op) -> None:
        words = self.stack(f"[{len(op.operands)} x i64]")
        for position, operand in enumerate(op.operands):
            self.do(f"store {self.typed(operand)}, ptr {self.word(words, position)}")
        self._request(Request.CALLBACK, number, self.let(f"ptrtoint ptr {words} to i64"))

    def _request(self, request: Request, *arguments: str) -> str:
        services = self.let(f"load ptr, ptr {self.word('%frame', frame.SERVICES)}")
        return self._ask_python(services, (str(request), *arguments))

    def _ask_python(self, function: str, arguments: tuple[str, ...], effects: str = "") -> str:
        """The address that a Python function of three integers returns."""
        ask = self.unit.runtime("ask_python", "ptr", "ptr, i64, i64, i64")
        integers = ", ".join(f"i64 {argument}" for argument in arguments)
        answer = self.let(f"call {ask}(ptr {function}, {integers}) {effects}")
        self._leave_if(self.let(f"icmp eq ptr {answer}, null"), Status.RAISED)
        return answer
