"""`for` and `while`: which loops run in Python while tracing, and which are compiled as loops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from graphkiln.frontend.autograph.control_flow.exits import (
    NEXT,
    NONE_DEAD,
    Block,
    Dead,
    Exit,
    Kind,
    choose,
)
from graphkiln.frontend.autograph.control_flow.sequences import (
    Items,
    Walk,
    changed_while_iterated,
    items_of,
)
from graphkiln.frontend.autograph.control_flow.streams import Cursor, is_stream
from graphkiln.frontend.capture import library
from graphkiln.frontend.control.branch import TooDeepError, branch
from graphkiln.frontend.control.context import Journal, current_context
from graphkiln.frontend.control.dispatch import as_bool, split, truth
from graphkiln.frontend.control.loop import loop
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.snapshot import Snapshot, verify_superseded
from graphkiln.frontend.control.undecided import Choice, is_growing, refuse_stray_runs
from graphkiln.frontend.errors import TraceError, is_refusal
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.ir.core import Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.sizes import SYMBOL_LIMIT, Size

# A loop this short is unrolled, while the unrolled loops around it make few copies of it, and its
# passes come to few ops.
_SHORT, _MOST_COPIES, _MOST_OPS = 8, 32, 600
# A longer loop would rather branch on its index, as in `buffers[t % 2]`, than be unrolled.
_LONG = 32
# A `while` on Python values has no length to go by, so it gets this many passes to end in.
_SHORT_WHILE = 16
# Passes that compute nothing traced cost no code, and leave their results as Python values.
_MOST_PLAIN_PASSES = 4096
# A loop that needs Python values in every pass is unrolled up to this many passes and ops.
_MOST_UNROLLED, _MOST_UNROLLED_OPS = 1_000_000, 100_000
# Or up to this many passes, if each pass runs under a condition that the one before it computes.
_DEEPEST_UNROLLED = 32
# An object without a length is taken to be endless after this many passes that may not be run.
_MOST_AHEAD = 1024
_END = object()


class _GiveUp(TraceError):
    """Abandons running a loop in Python. As a refusal, it is never taken for the program's own."""

    def __init__(self) -> None:
        super().__init__("the loop is too long to unroll")


def _goes_on(outcome: Exit) -> bool | Value:
    return outcome.is_one_of(Kind.NEXT)


def _one_pass(body: Callable[..., Exit | None], *item: Any) -> Exit:
    return (body(*item) or NEXT).ending(Kind.CONTINUE)


def _finished(outcome: Exit, orelse: Block | None) -> Exit | None:
    """How the whole statement is left, given how its last pass was."""
    verify_superseded()
    if orelse is None:
        return outcome.ending(Kind.BREAK)
    rest = lambda: outcome.without(Kind.NEXT).ending(Kind.BREAK)  # noqa: E731
    return choose(_goes_on(outcome), orelse, rest, [orelse], NONE_DEAD)


def _compiled(
    first: bool | Value,
    step: Callable[[Any], tuple[bool | Value, Exit]],
    roots: list[Any],
    dead: Dead,
    count: Size | None = None,
) -> Exit:
    kinds: set[Kind] = set()

    def carrying(index: Any, _: Any) -> tuple[bool | Value, Any]:
        again, outcome = step(index)
        kinds.update(outcome.kinds)
        return again, outcome.leaving

    code, value = loop(first, carrying, NEXT.leaving, roots, count=count, dead=dead.get("next", ()))
    return Exit.among(kinds | {Kind.NEXT}, code, value)


def _op_count(ops: Iterable[Any]) -> int:
    return sum(inner.kind is not sources.constant for op in ops for inner in op.walk())


def _site(body: Any) -> Hashable:
    """The same for each run of one loop in the source."""
    if type(body) is partial:
        return _site(body.args[0])
    return id(body.__code__) if type(body) is FunctionType else id(type(body))


def _has_loop(body: Any) -> bool:
    """Whether a loop statement is written inside the function `body`."""
    constants = getattr(getattr(body, "__code__", body), "co_consts", ())
    inner = [constant for constant in constants if type(constant) is CodeType]
    return any(code.co_name == "loop_body__" or _has_loop(code) for code in inner)


def _within_budget(passes: range, refusal: TraceError) -> Iterator[int]:
    """`passes`, unless they come to more code than anyone would wait for."""
    ops = active_trace().region.block.ops
    start = len(ops)
    for number in passes:
        if len(ops) - start > _MOST_UNROLLED_OPS:
            raise refusal
        yield number


def _attempt(
    roots: list[Any], action: Callable[[], Exit], *, is_long: bool = False
) -> Exit | TraceError:
    """What `action` gives, or else its refusal, after which it is as if it had not run."""
    context, snapshot = current_context(), Snapshot(roots)
    if snapshot.iterators:
        return TraceError(
            "this loop uses an iterator or a generator, so it has to end on Python values",
            "Put the items in an array first, and keep an index.",
        )
    context.attempts += not is_long
    copies = list(context.copies)
    try:
        path = Path(snapshot, action)
    except TraceError as refusal:
        if not is_refusal(refusal) or isinstance(refusal, TooDeepError):
            raise
        context.copies = copies
        return refusal
    finally:
        context.attempts -= not is_long
    kept: Exit = path.keep()
    return kept


def for_stmt(
    iterable: Any,
    body: Callable[[Any], Exit | None],
    *,
    dead: Dead = NONE_DEAD,
    orelse: Block | None = None,
) -> Exit | None:
    if current_trace() is None:
        return _finished(_in_python(iterable, body, dead), orelse)
    if type(iterable) is Choice:
        outcome = _over_choice(iterable, body, dead)
    else:
        outcome = _For(iterable, body, dead).run()
    return _finished(outcome, orelse)


def _over_choice(choice: Choice, body: Callable[[Any], Exit | None], dead: Dead) -> Exit:
    kinds: set[Kind] = set()

    def over(option: Any) -> tuple[Any, Any]:
        outcome = _For(option, body, dead).run()
        kinds.update(outcome.kinds)
        return outcome.leaving

    code, value = split(choice, over, body)
    return Exit.among(kinds, code, value)


def _in_python(iterable: Any, body: Callable[[Any], Exit | None], dead: Dead) -> Exit:
    """Run the body for each item. After a pass that may have left the loop, under a condition."""
    refuse_stray_runs(iterable)
    outcome, iterator, ahead = NEXT, iter(iterable), 0
    item = next(iterator, _END)
    while item is not _END:
        if is_growing(iterable):
            raise changed_while_iterated()
        refuse_stray_runs((item,))
        outcome = _guarded(outcome, body, item, dead)
        if Kind.NEXT not in outcome.kinds:
            break
        ahead += len(outcome.kinds) > 1
        item = _look_ahead(iterable, iterator, ahead) if ahead else next(iterator, _END)
    if is_growing(iterable):
        raise changed_while_iterated()
    return outcome


def _guarded(outcome: Exit, body: Callable[[Any], Exit | None], item: Any, dead: Dead) -> Exit:
    if len(outcome.kinds) == 1:
        return _one_pass(body, item)
    arms = partial(_one_pass, body, item), partial(outcome.without, Kind.NEXT)
    return choose(_goes_on(outcome), *arms, [body, (item,)], _at_any_exit(dead))


def _at_any_exit(dead: Dead) -> Dead:
    """What no pass of a loop reads, nothing after it reads either."""
    return dict.fromkeys(("next", "break", "return"), dead.get("next", ()))


def _look_ahead(iterable: Any, iterator: Iterator[Any], count: int) -> Any:
    """The next item of a loop that may have ended, if nothing shows that it was asked for."""
    if not isinstance(iterable, Iterator):
        origins = iterable.origins if type(iterable) is _Handed else [iterable]
        if not (objects := [x for x in origins if library.is_users_class(x.__class__)]):
            return next(iterator, _END)
        with Journal() as journal:
            snapshot, ops = Snapshot([objects]), active_trace().region.block.ops
            start, item = len(ops), next(iterator, _END)
        calls = any(x.kind is control.callback for op in ops[start:] for x in op.walk())
        writes = any(x.external or x in snapshot.storages for x in journal.written)
        may_end = count < _MOST_AHEAD or all(isinstance(x, Sized) for x in objects)
        if may_end and not calls and not writes and snapshot.is_current():
            return item
    raise TraceError(
        "whether this loop over an iterator or a generator ends early depends on traced values",
        "Loop over a range, a list or an array.",
    )


class _Handed:
    """The rest of an iterator that nothing else will use."""

    def __init__(self, iterator: Iterator[Any], origins: Iterable[Any] = ()) -> None:
        self._iterator = iterator
        self.origins = origins

    def __iter__(self) -> Iterator[Any]:
        return self._iterator


class _For:
    def __init__(self, iterable: Any, body: Callable[[Any], Exit | None], dead: Dead) -> None:
        self.iterable, self.body, self.dead = iterable, body, dead
        self.context = current_context()
        self.roots = [body] if type(iterable) is Walk else [body, iterable]
        self.site = _site(body)

    def run(self) -> Exit:
        if is_stream(self.iterable):
            return self._over_stream(self.iterable.__graphkiln_cursor__())
        items = items_of(self.iterable)
        if items is None or (not items.compilable and isinstance(items.length, int)):
            return self._over_python_items()
        if type(self.iterable) is Walk:
            self.iterable.hand_over()
        length = items.length
        if length is not None and not isinstance(length, int):
            return self._roll(items, 0)
        if length is not None and (length <= 1 or self._is_short(length)):
            if length <= 1 or not _has_loop(self.body):
                return self._unroll_while_small(items, length)
            # Keeping the first pass of each loop in a nest would double the code at each level.
            if self.site not in self.context.long_loops:
                unroll = partial(self._unroll_while_small, items, length, is_final=False)
                if isinstance(outcome := _attempt(self.roots, unroll), Exit):
                    return outcome
                self.context.long_loops.add(self.site)
        if self._may_be_plain(length):
            outcome = _attempt(self.roots, partial(self._plainly, items))
            if isinstance(outcome, Exit):
                return outcome
            self.context.long_loops.add(self.site)
        return self._roll_or_unroll(items, 0)

    def _over_stream(self, cursor: Cursor) -> Exit:
        def step(_: None) -> tuple[bool | Value, Exit]:
            outcome = _one_pass(self.body, cursor.item())
            return cursor.advance_if(_goes_on(outcome)), outcome

        outcome = _compiled(cursor.advance_if(True), step, [self.body, cursor.state], self.dead)
        cursor.close()
        return outcome

    def _over_python_items(self) -> Exit:
        iterable = self.iterable
        if type(iterable) is not Walk or iterable.remaining() is None:
            return _in_python(iterable, self.body, self.dead)
        outcome = _in_python(_Handed(iterable, iterable.iterables), self.body, self.dead)
        if len(outcome.kinds) > 1:
            iterable.hand_over()
        return outcome

    def _is_short(self, length: int) -> bool:
        return length <= _SHORT and length * self.context.unrolled <= _MOST_COPIES

    def _may_be_plain(self, length: int | None) -> bool:
        affordable = length is None or length <= _MOST_PLAIN_PASSES
        return (
            affordable
            and self.site not in self.context.long_loops
            and not Snapshot(self.roots).sees_traced
        )

    def _plainly(self, items: Items) -> Exit:
        """Run all passes in Python, unless they turn out to compute anything traced."""
        ops = active_trace().region.block.ops
        for item in items:
            outcome = _one_pass(self.body, item)
            self.context.passes += 1
            if _op_count(ops) or self.context.passes > 4 * _MOST_PLAIN_PASSES:
                raise _GiveUp
            if outcome.kinds != NEXT.kinds:
                return outcome
        return NEXT

    def _unroll_while_small(self, items: Items, length: int, *, is_final: bool = True) -> Exit:
        ops, outcome = active_trace().region.block.ops, NEXT
        first_op, copies = len(ops), self.context.unrolled
        self.context.unrolled = copies * length
        try:
            for done in range(1, length + 1):
                outcome = _guarded(outcome, self.body, items.at(done - 1), self.dead)
                if Kind.NEXT not in outcome.kinds:
                    break
                is_large = done == 1 and _op_count(ops[first_op:]) * length > _MOST_OPS
                if is_large and not is_final:
                    raise _GiveUp
                if is_large and length > 2:
                    self.context.unrolled = copies * 2
                    rest = partial(self._roll_or_unroll, items, done)
                    arms = rest, partial(outcome.without, Kind.NEXT)
                    return choose(_goes_on(outcome), *arms, self.roots, NONE_DEAD)
        finally:
            self.context.unrolled = copies
        return outcome

    def _roll_or_unroll(self, items: Items, start: int) -> Exit:
        """A loop that cannot be compiled as one may only need its index as a Python value."""
        length = items.length
        if not isinstance(length, int) or length > _MOST_UNROLLED:
            return self._roll(items, start)
        refusal = self.context.refusals.get((self.site, length))
        if refusal is None:
            attempt = _attempt(
                self.roots, partial(self._roll, items, start), is_long=length > _LONG
            )
            if isinstance(attempt, Exit):
                return attempt
            refusal = attempt
        passes = _Handed(map(items.at, _within_budget(range(start, length), refusal)))
        copies = self.context.unrolled
        self.context.unrolled = copies * length
        try:
            outcome = _in_python(passes, self.body, self.dead)
        finally:
            self.context.unrolled = copies
        self.context.refusals[self.site, length] = refusal
        return outcome

    def _roll(self, items: Items, start: int) -> Exit:
        def step(index: Size) -> tuple[bool | Value, Exit]:
            outcome = _one_pass(self.body, items.at(start + index))
            if is_growing(self.iterable):
                items.at(start + index)
            return _goes_on(outcome), outcome

        count = SYMBOL_LIMIT - 1 if items.length is None else items.length - start
        return _compiled(True, step, self.roots, self.dead, count)


def while_stmt(
    test: Callable[[], Any], body: Block, *, dead: Dead = NONE_DEAD, orelse: Block | None = None
) -> Exit | None:
    return _finished(_While(test, body, dead).run(), orelse)


class _While:
    def __init__(self, test: Callable[[], Any], body: Block, dead: Dead) -> None:
        self.test, self.body, self.dead = test, body, dead
        self.roots = [body, test]
        self._unread = _at_any_exit(dead)
        self._always_held = True

    def run(self) -> Exit:
        again = truth(self.test())
        if isinstance(again, Value):
            return self._roll(again)
        if not again:
            return NEXT
        if current_trace() is None:
            return self._in_python(lambda passes: True)
        long_loops, site = current_context().long_loops, _site(self.body)
        if site not in long_loops:
            outcome = _attempt(self.roots, self._while_short)
            if isinstance(outcome, Exit):
                return outcome
        outcome = _attempt(self.roots, partial(self._roll, True))
        if isinstance(outcome, Exit):
            long_loops.add(site)
            return outcome
        return self._unroll(outcome)

    def _step(self, _: None = None) -> tuple[bool | Value, Exit]:
        outcome = _one_pass(self.body)
        return truth(branch(_goes_on(outcome), self._holds, lambda: False, [self.test])), outcome

    def _holds(self) -> Any:
        holds = as_bool(self.test())
        self._always_held &= holds is True
        return holds

    def _roll(self, first: bool | Value) -> Exit:
        outcome = _compiled(first, self._step, self.roots, self.dead)
        # `while True` is left only by a jump, so what follows it may be out of reach.
        is_endless = first is True and self._always_held and len(outcome.kinds) > 1
        return outcome.without(Kind.NEXT) if is_endless else outcome

    def _in_python(self, may_go_on: Callable[[int], bool]) -> Exit:
        passes = 0
        while True:
            again, outcome = self._step()
            passes += 1
            if again is False:
                return outcome
            if again is not True or not may_go_on(passes):
                raise _GiveUp

    def _while_short(self) -> Exit:
        ops, context = active_trace().region.block.ops, current_context()
        counted = size = 0

        def is_short(passes: int) -> bool:
            nonlocal counted, size
            size, counted = size + _op_count(ops[counted:]), len(ops)
            if not size:
                context.passes += 1
                return passes < _MOST_PLAIN_PASSES and context.passes <= 4 * _MOST_PLAIN_PASSES
            return passes < _SHORT_WHILE and size <= _MOST_OPS

        return self._in_python(is_short)

    def _unroll(self, refusal: TraceError, depth: int = 0) -> Exit:
        """For a loop that needs Python values in each pass. They must also bring it to an end."""
        for _ in _within_budget(range(_MOST_UNROLLED), refusal):
            outcome = _one_pass(self.body)
            if len(outcome.kinds) > 1 or Kind.NEXT not in outcome.kinds:
                rest = partial(self._unroll_rest, refusal, depth + 1)
                arms = rest, partial(outcome.without, Kind.NEXT)
                return choose(_goes_on(outcome), *arms, self.roots, self._unread)
            again = truth(self.test())
            if isinstance(again, Value):
                return self._unroll_rest(refusal, depth + 1, again)
            if not again:
                return outcome
        raise refusal

    def _unroll_rest(self, refusal: TraceError, depth: int, again: Value | None = None) -> Exit:
        if depth > _DEEPEST_UNROLLED:
            raise refusal
        condition = truth(self.test()) if again is None else again
        rest = partial(self._unroll, refusal, depth)
        return choose(condition, rest, lambda: NEXT, self.roots, self._unread)
