"""What converted code calls as `flow__`. On Python values, each does what Python would."""

from graphkiln.frontend.autograph.control_flow import comprehensions, sequences
from graphkiln.frontend.autograph.control_flow.comprehensions import (
    consume,
    emit,
    list_comprehension,
    unpacking,
)
from graphkiln.frontend.autograph.control_flow.exits import (
    BREAK,
    CONTINUE,
    if_stmt,
    result,
    returning,
    run,
    then,
)
from graphkiln.frontend.autograph.control_flow.handlers import Handled, Managed, cleanup, refusal
from graphkiln.frontend.autograph.control_flow.loops import for_stmt, while_stmt
from graphkiln.frontend.autograph.control_flow.operators import (
    and_,
    assert_stmt,
    assign,
    bound,
    compare,
    compared,
    if_exp,
    is_in,
    is_none,
    match_subject,
    not_,
    or_,
)
from graphkiln.frontend.control.dispatch import as_bool as truth
from graphkiln.frontend.control.growing import spelled_out
from graphkiln.frontend.control.nesting import each_unpackable, unpackable

__all__ = [
    "BREAK",
    "CONTINUE",
    "OVERRIDES",
    "Handled",
    "Managed",
    "and_",
    "assert_stmt",
    "assign",
    "bound",
    "cleanup",
    "compare",
    "compared",
    "consume",
    "each_unpackable",
    "emit",
    "for_stmt",
    "if_exp",
    "if_stmt",
    "is_in",
    "is_none",
    "list_comprehension",
    "match_subject",
    "not_",
    "or_",
    "refusal",
    "result",
    "returning",
    "run",
    "spelled_out",
    "then",
    "truth",
    "unpackable",
    "unpacking",
    "while_stmt",
]

# What a trace calls in the place of these builtins and library functions.
OVERRIDES = {**sequences.OVERRIDES, **comprehensions.OVERRIDES}
