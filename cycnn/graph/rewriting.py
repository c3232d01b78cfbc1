"""Walking a graph, and building another from it."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from cycnn.graph.operator import Op
from cycnn.graph.value import Value

Item = TypeVar("Item")


def postorder(
    roots: Iterable[Item], below: Callable[[Item], Iterable[Item]], known: Container[Item] = ()
) -> list[Item]:
    """Everything under some roots, each after what is below it. Graphs are too deep to recurse."""
    order: list[Item] = []
    seen: set[Item] = set()
    path: list[Item] = []
    stack = [iter(roots)]
    while stack:
        for item in stack[-1]:
            if item not in seen and item not in known:
                seen.add(item)
                path.append(item)
                stack.append(iter(below(item)))
                break
        else:
            stack.pop()
            if path:
                order.append(path.pop())
    return order


def topological(outputs: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The values that some outputs need, each after its inputs, stopping at `known` ones."""
    return postorder(outputs, attrgetter("inputs"), known)


def count_uses(outputs: Collection[Value]) -> Counter[Value]:
    """How often each value is read by a node, or is one of the outputs."""
    return Counter([*outputs, *(x for node in topological(outputs) for x in node.inputs)])


def rebuilt(node: Value, done: Mapping[Value, Value]) -> Value:
    """The same operator on the values that replace its inputs."""
    inputs = tuple(map(done.__getitem__, node.inputs))
    return node if inputs == node.inputs or node.op is None else node.op(*inputs)


def substitute(outputs: Sequence[Value], others: Mapping[Value, Value]) -> list[Value]:
    """Put others in the place of some values, and rebuild what reads them."""
    done: dict[Value, Value] = {}
    for node in postorder(outputs, lambda v: [others[v]] if v in others else v.inputs):
        done[node] = done[others[node]] if node in others else rebuilt(node, done)
    return [done[value] for value in outputs]


def rewrite(
    outputs: Sequence[Value],
    rule: Callable[[Value], Value | None],
    uses: Counter[Value] | None = None,
) -> list[Value]:
    """Rebuild a graph from its leaves up, applying a rule to every value, and to what it returns.

    Counts in `uses` pass from each value to the one that replaces it.
    """
    done: dict[Value, Value] = {}

    def visit(roots: Sequence[Value]) -> None:
        for old in topological(roots, done):
            new = rebuilt(old, done)
            replacement = done[new] if new in done else rule(new)
            if replacement is not None and new not in done:
                visit([replacement])
            done[old] = new = new if replacement is None else done[replacement]
            done[new] = new
            if uses is not None and new is not old:
                uses[new] += uses[old]

    visit(outputs)
    return [done[value] for value in outputs]


def expand(outputs: Sequence[Value], keep: Callable[[Op], bool] = lambda op: False) -> list[Value]:
    """Replace operators by their definitions, except those to `keep`."""
    return rewrite(outputs, lambda v: v.op.expand(v) if v.op and not keep(v.op) else None)


def simplify(outputs: Sequence[Value]) -> list[Value]:
    """Apply each operator's own simplifications. The result can still be differentiated."""
    return _rewrite_by_use(
        outputs, lambda node, private: node.op.simplify(node, private) if node.op else None
    )


def fuse(outputs: Sequence[Value]) -> list[Value]:
    """Let operators absorb their only consumers."""

    def absorb(node: Value, private: Callable[[Value], bool]) -> Value | None:
        for value in node.inputs:
            if value.op and private(value) and (fused := value.op.absorb(value, node)) is not None:
                return fused
        return None

    return _rewrite_by_use(outputs, absorb)


def join(outputs: Sequence[Value]) -> list[Value]:
    """Let operators of one class that read the same value share their work."""
    siblings: dict[tuple[type[Op], Value], list[Value]] = {}
    for node in topological(outputs):
        if node.op and node.inputs:
            siblings.setdefault((type(node.op), node.inputs[0]), []).append(node)
    joined: dict[Value, Value] = {}
    for first, *others in siblings.values():
        if others and first.op:
            joined.update(first.op.join([first, *others]))
    return substitute(outputs, joined) if joined else list(outputs)


def _rewrite_by_use(
    outputs: Sequence[Value], rule: Callable[[Value, Callable[[Value], bool]], Value | None]
) -> list[Value]:
    """One check guards every fusion: is this intermediate value needed anywhere else?"""
    uses = count_uses(outputs)
    return rewrite(outputs, lambda node: rule(node, lambda value: uses[value] <= 1), uses)
