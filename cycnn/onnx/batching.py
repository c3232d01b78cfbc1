"""Running a graph that was exported for one sample on a batch.

Its constants may hold that 1 anywhere, so each node is first replayed for one sample. A batched
value is the samples' values joined along the first axis. A node takes it whole where that provably
keeps the samples apart, and otherwise one sample at a time.
"""

from collections.abc import Sequence
from contextlib import suppress

from cycnn.errors import CycnnError, ShapeError
from cycnn.graph import Shape, Value, topological, tracing
from cycnn.onnx.document import Node
from cycnn.onnx.replay import Replayer, describe
from cycnn.ops.assemble import Pad, concatenate
from cycnn.ops.layout import Reshape, Slice, Transpose, broadcast_to
from cycnn.ops.resize import Resize

#: They may keep every element in its place. PyTorch writes `as_strided` as such a Gather.
_RESHAPES = {"Flatten", "Gather", "Reshape", "Squeeze", "Unsqueeze"}
_MAX_SEPARATE = 4096  # samples, each of which then has nodes of its own


def _only_reshapes(x: Value, y: Value) -> bool:
    return x.size == y.size and x.reshape(y.shape) is y


class Batch:
    """Stands in for a `Replayer`. It knows what each name holds for one sample."""

    def __init__(
        self, replay: Replayer, count: int, singles: dict[str, Value], batched: set[str]
    ) -> None:
        self.replay, self.count, self.singles, self.batched = replay, count, singles, batched
        #: Batched values of all nodes so far: a reshape of a reshape reads an earlier node's.
        self.joined: set[Value] = set()

    def __call__(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        with tracing():  # apart from the real trace, whose statistics and noise it must not touch
            singles = self.replay(node, [self.singles.get(name) for name in node.inputs])
        self.singles |= {name: y for name, y in zip(node.outputs, singles, strict=False) if name}
        if all(y.fixed for y in singles):
            return singles
        if self.batched.isdisjoint(node.inputs):
            return self.replay(node, inputs)
        self.batched.update(filter(None, node.outputs))
        given = zip(node.inputs, inputs, strict=True)
        self.joined.update(x for name, x in given if x is not None and name in self.batched)
        with suppress(CycnnError):
            results = self._together(node, inputs, singles)
            if [y.shape for y in results] == [self._joined(y.shape) for y in singles]:
                return results
        return self._separately(node, inputs)

    def output(self, name: str, y: Value) -> Value:
        """A value with one row for each sample, in a new axis if one sample's has no such axis."""
        shape = self.singles[name].shape
        return y.reshape(self.count, *shape) if name in self.batched and shape[:1] != (1,) else y

    def _joined(self, shape: Shape) -> Shape:
        return self.count * (shape[0] if shape else 1), *shape[1:]

    def _together(
        self, node: Node, inputs: Sequence[Value | None], singles: list[Value]
    ) -> list[Value]:
        x, source, single = inputs[0], self.singles[node.inputs[0]], singles[0]
        assert x is not None
        if node.op_type in _RESHAPES and _only_reshapes(source, single):
            return [x.reshape(self._joined(single.shape))]
        given = [(x, name in self.batched) for x, name in zip(inputs, node.inputs, strict=True)]
        stored = node.op_type == "BatchNormalization" and not node.attributes.get("training_mode")
        if stored and self.batched.isdisjoint(node.inputs[1:]):
            return self.replay(node, inputs)  # in training, it is meant to mix them
        if node.op_type == "Concat":
            inputs = [
                x if x is None or varies else broadcast_to(x, self._joined(x.shape))
                for x, varies in given
            ]
        if isinstance(single.op, Resize) and single.inputs[0] is source:
            results = [single.op(x)]  # its sizes name the batch too
        else:
            results = self.replay(node, inputs)
        for y in topological(results, self.joined):
            if sources := self.joined.intersection(y.inputs):
                if not self._keeps_apart(y, sources):
                    return []
                self.joined.add(y)
        return results

    def _keeps_apart(self, y: Value, sources: set[Value]) -> bool:
        op = y.op
        if isinstance(op, Reshape):
            return y.ndim > 0 and y.shape[0] % self.count == 0
        if any((x.ndim, x.shape[:1]) != (y.ndim, y.shape[:1]) for x in sources):
            return False
        if isinstance(op, Transpose):
            return op.axes[0] == 0
        if isinstance(op, Slice):
            return op.ranges[0] == range(y.shape[0])
        if isinstance(op, Pad):
            return op.widths[0] == (0, 0)
        return 0 not in (getattr(op, "axis", None), *getattr(op, "axes", ()))

    def _separately(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        if self.count > _MAX_SEPARATE:
            raise ShapeError(
                f"{describe(node)} works on one sample at a time, "
                f"so the batch cannot be open, or over {_MAX_SEPARATE}"
            )

        def sample(name: str, x: Value | None, index: int) -> Value | None:
            if x is None or name not in self.batched:
                return x
            rows = len(x) // self.count
            return x[index * rows : (index + 1) * rows].reshape(self.singles[name].shape)

        samples = [
            self.replay(
                node, [sample(*pair, index) for pair in zip(node.inputs, inputs, strict=True)]
            )
            for index in range(self.count)
        ]
        return [
            concatenate([y if y.ndim else y[None] for y in parts])
            for parts in zip(*samples, strict=True)
        ]
