"""The state of a graph while it is being built."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from cycnn.graph.value import Input, Value

if TYPE_CHECKING:
    from cycnn.graph.parameter import Parameter


class Trace:
    """What layers may ask and record while a ``forward`` is traced."""

    def __init__(self, training: bool) -> None:
        self.training = training
        #: New values for statistics, to be stored after the call.
        self.updates: dict[Parameter, Value] = {}
        #: The call's random seed, which has an input of its own once `draws` is above zero.
        self.seed = Input((1,), "uint64")
        self.draws = 0
        #: Each layer's output under its name, in the order of the calls.
        self.named: dict[str, Value] = {}
        self.layer_names: dict[int, str] = {}


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _current.get


@contextmanager
def tracing(training: bool = False) -> Iterator[Trace]:
    """Make operators build graph nodes, where otherwise they run at once."""
    trace = Trace(training)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)
