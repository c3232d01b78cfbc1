"""Checkpoints: all that training needs to go on as if it had never stopped, as safetensors."""

import errno
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np

from cycnn.errors import ModelError
from cycnn.files import StrPath, blaming, read_tensors, write_tensors
from cycnn.nn import Module
from cycnn.nn.random import generator
from cycnn.optim import Optimizer
from cycnn.training.history import History
from cycnn.vision.metadata import LABELS_KEY

FORMAT_KEY, FORMAT_VERSION = "cycnn.checkpoint", 1
Arrays = dict[str, np.ndarray]


@dataclass
class FitState:
    """How far a `fit` has come, and the best weights that early stopping has seen."""

    history: History = field(default_factory=History)
    best: Arrays = field(default_factory=dict)


def require_place(path: StrPath) -> None:
    """Refuse now a file that could not be written after the training."""
    folder = os.path.dirname(os.path.realpath(path))
    for fault, code in (
        (os.path.isdir(path), errno.EISDIR),
        (not os.path.isdir(folder), errno.ENOENT),
        (not os.access(folder, os.W_OK), errno.EACCES),
    ):
        if fault:
            raise OSError(code, os.strerror(code), os.fspath(path))


def write_checkpoint(path: StrPath, model: Module, optimizer: Optimizer, state: FitState) -> None:
    """Write a checkpoint atomically."""
    weights = dict(model.named_parameters())
    groups: dict[str, Mapping[str, object]] = {
        "model": weights,
        "best": state.best,
        "history": asdict(state.history),
        "optimizer": {
            f"{index}/{name}": average
            for name, weight in weights.items()
            for index, average in enumerate(optimizer.state.get(weight, ()))
        },
    }
    arrays = {f"{g}/{k}": np.asarray(x) for g, group in groups.items() for k, x in group.items()}
    missed = {
        k: optimizer.steps - optimizer.counts[w] for k, w in weights.items() if w in optimizer.state
    }
    metadata = {
        FORMAT_KEY: str(FORMAT_VERSION),
        "optimizer": type(optimizer).__name__,
        "steps": str(optimizer.steps),
        "starts": json.dumps({name: steps for name, steps in missed.items() if steps}),
        "random": json.dumps(generator().bit_generator.state),
    }
    write_tensors(path, arrays, metadata | _classes(model))


def read_checkpoint(path: StrPath, model: Module, optimizer: Optimizer) -> FitState:
    """Restore a model, its optimiser and cycnn's random numbers, or else change nothing."""
    arrays, metadata = read_tensors(path)
    with blaming(path):
        _check_kind(metadata, type(optimizer).__name__)
        if any(metadata.get(key, own) != own for key, own in _classes(model).items()):
            raise ModelError("it was trained on other classes; to start afresh, name a new file")
        steps, random = _counters(metadata)
        groups: dict[str, Arrays] = {"model": {}, "best": {}, "history": {}, "optimizer": {}}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            if group not in groups or array.dtype.kind != "f":
                raise ModelError(f"unexpected {array.dtype} tensor {key!r}")
            groups[group][name] = array
        history = _history(groups["history"])
        averages = _averages(groups["optimizer"], groups["model"])
        missed = _missed(metadata, steps)
        if groups["best"] and _shapes(groups["best"]) != _shapes(groups["model"]):
            raise ModelError("its best weights do not match its present ones")
        model.load_state_dict(groups["model"])  # the last thing that can fail
    for name, weight in model.named_parameters():
        # In place, because plans hold on to the averages.
        for average in optimizer.state.get(weight, ()):
            average[...] = 0
        for index, array in enumerate(averages[name]):
            optimizer.averages(weight, index + 1)[index].data = array
        optimizer.counts[weight] = steps - missed.get(name, 0) if averages[name] else 0
    optimizer.steps, generator().bit_generator.state = steps, random.state
    return FitState(history, groups["best"])


def _classes(model: Module) -> dict[str, str]:
    """The model's labels, if it has any: weights of the right shapes may belong to other ones."""
    labels = getattr(model, "metadata", {}).get(LABELS_KEY)
    return {} if labels is None else {LABELS_KEY: labels}


def _check_kind(metadata: Mapping[str, str], optimizer: str) -> None:
    version = metadata.get(FORMAT_KEY, "")
    if not version.isdecimal() or not int(version):
        raise ModelError("it is not a cycnn checkpoint; load_state_dict reads bare weights")
    if int(version) > FORMAT_VERSION:
        raise ModelError(
            f"it has checkpoint format version {version}, but this cycnn reads up to version "
            f"{FORMAT_VERSION}: upgrade cycnn"
        )
    if metadata.get("optimizer") != optimizer:
        raise ModelError(f"it was trained with {metadata.get('optimizer')!r}, not {optimizer!r}")


def _counters(metadata: Mapping[str, str]) -> tuple[int, np.random.PCG64]:
    random = np.random.PCG64(0)
    try:
        random.state = json.loads(metadata["random"])
        return int(np.uint64(int(metadata["steps"]))), random
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise ModelError("its step count or its random state is damaged") from None


def _missed(metadata: Mapping[str, str], steps: int) -> dict[str, int]:
    """The number of steps for which each weight was frozen, where there were any."""
    with suppress(AttributeError, ValueError, RecursionError):
        missed: dict[str, int] = json.loads(metadata.get("starts", "{}"))
        if all(isinstance(count, int) and 0 <= count <= steps for count in missed.values()):
            return missed
    raise ModelError("its step counts are damaged")


def _history(columns: Arrays) -> History:
    if columns.keys() == asdict(History()).keys():
        whole = (columns["loss"].size,)
        if all(column.shape in (whole, (0,)) for column in columns.values()):
            return History(**{name: column.tolist() for name, column in columns.items()})
    raise ModelError("its history is damaged")


def _averages(stored: Arrays, weights: Arrays) -> dict[str, list[np.ndarray]]:
    """Each weight's running averages, in order."""
    left, averages = dict(stored), dict[str, list[np.ndarray]]()
    for name, weight in weights.items():
        found = averages[name] = []
        while (key := f"{len(found)}/{name}") in left and left[key].shape == weight.shape:
            found.append(left.pop(key))
    if left:
        raise ModelError(f"the optimiser's tensor {min(left)!r} fits no weight")
    return averages


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
