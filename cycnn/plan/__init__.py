"""From a graph to kernel steps in one arena, and running them."""

from cycnn.plan.builder import Builder
from cycnn.plan.cache import PlanCache
from cycnn.plan.compiler import Stage, compile_graph, compile_stages
from cycnn.plan.executable import Executable, new_workspace
from cycnn.plan.views import CHANNELS_LAST, PLANES, View

__all__ = [
    "CHANNELS_LAST",
    "PLANES",
    "Builder",
    "Executable",
    "PlanCache",
    "Stage",
    "View",
    "compile_graph",
    "compile_stages",
    "new_workspace",
]
