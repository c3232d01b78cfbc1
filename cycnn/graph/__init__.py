"""Immutable expression graphs: values, the operator contract, gradients and rewriting."""

from cycnn.graph.gradients import gradients
from cycnn.graph.operator import Op
from cycnn.graph.parameter import Parameter
from cycnn.graph.rewriting import expand, fuse, rewrite, simplify, topological
from cycnn.graph.tracing import Trace, current_trace, tracing
from cycnn.graph.value import Constant, Input, Operand, Shape, Stored, Value, constant

__all__ = [
    "Constant",
    "Input",
    "Op",
    "Operand",
    "Parameter",
    "Shape",
    "Stored",
    "Trace",
    "Value",
    "constant",
    "current_trace",
    "expand",
    "fuse",
    "gradients",
    "rewrite",
    "simplify",
    "topological",
    "tracing",
]
