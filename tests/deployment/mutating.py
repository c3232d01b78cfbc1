"""Seeded damage to cycnn's own files, and all that a user might then do with them."""

import json
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import onnx

import cycnn
from cycnn import nn, optim
from cycnn.errors import CycnnError
from cycnn.files import read_tensors, write_tensors
from cycnn.ops.exchange import IMPORTERS

MODEL = Path(__file__).with_name("version_1.onnx")
FACE = Path(cycnn.__file__).with_name("weights") / "face.onnx"
CHECKPOINT = Path(__file__).parents[1] / "training" / "version_1.safetensors"

INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 7, 11, 300, 2**20, 2**31, 2**63 - 1]
REALS = [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-300, 1e-41, 0.3, 1.0, 1e30]
JSON = [*INTEGERS, *REALS, 10**400, None, True, "", "\ud800", "²", [], {}, [[]], [1, 1], ["a"]]


def damage_bytes(data, random):
    mutant = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        # The structure is near the ends, and the weights lie between.
        at = random.choice([1, -1]) * random.randrange(min(len(mutant), 2500))
        removed, added = random.choice([(1, 1)] * 8 + [(0, 1), (1, 0), (4, 4)])
        near = bytes([(mutant[at] + random.choice([-1, 1])) % 256]) * added
        mutant[at : at + removed or None] = random.choice([near, random.randbytes(added)])
    return mutant


def damage_json(value, random):
    if not isinstance(value, dict | list) or not value or random.random() < 0.15:
        return random.choice(JSON)
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damage_json(value[key], random)
    return value


def damage_text(text, random):
    try:
        return json.dumps(damage_json(json.loads(text), random))
    except (ValueError, RecursionError):
        return random.choice(["", "²", "9" * 5000, "[" * 5000, text + text])


def fields(message):
    """Each message in a protobuf tree, with each field that it sets."""
    for field, value in message.ListFields():
        yield message, field.name, value
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from fields(child)


def damage_field(model, random):
    """Change one field, and keep the file well formed so that the damage reaches further."""
    message, name, value = random.choice(list(fields(model)))

    def other(old):
        if name == "op_type":
            return random.choice(sorted(IMPORTERS))
        if name == "value":
            return damage_text(old, random)
        if isinstance(old, str):
            return random.choice(["", *random.choice(model.graph.node).input])
        if isinstance(old, bytes):
            return random.choice([old[1:], bytes(len(old)), random.randbytes(len(old))])
        return random.choice(REALS if isinstance(old, float) else INTEGERS)

    if random.random() < 0.1 or hasattr(value, "ListFields"):
        message.ClearField(name)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, name, other(value))
    elif (kind := random.choice(["add", "drop", "swap", "change", "change"])) == "add":
        value.append(random.choice(value))
    elif kind == "swap":
        value.reverse()
    elif kind == "drop" or hasattr(value[0], "ListFields"):
        del value[random.randrange(len(value))]
    else:
        value[random.randrange(len(value))] = other(value[0])


def try_model(seed, path):
    """Whether a damaged model ran. Any error but a CycnnError escapes."""
    random = Random(seed)
    data = random.choice([MODEL] * 7 + [FACE]).read_bytes()
    if random.random() < 0.3:
        path.write_bytes(damage_bytes(data, random))
    else:
        mutant = onnx.load_from_string(data)
        for _ in range(random.choice([1, 1, 2, 3])):
            with suppress(ValueError, IndexError):  # some changes cannot be written
                damage_field(mutant, random)
        path.write_bytes(mutant.SerializeToString())
    try:
        model = cycnn.load(path)
    except CycnnError:
        return False
    picture = np.full((20, 30, 3), 99, np.uint8)
    uses = [
        lambda: cycnn.Classifier(model).predict(picture),
        lambda: str(cycnn.summary(model)),
        lambda: cycnn.save(model, path),
        lambda: cycnn.Trainer(model).step(ordinary_input(model).repeat(2, 0), [0, 1]),
    ]
    with suppress(CycnnError):
        random.choice(uses)()
    with suppress(CycnnError):
        model(ordinary_input(model))
        return True
    return False


def ordinary_input(model):
    shape = model.input_shapes[0] if model.input_shapes else ()
    return np.ones([min(size or 1, 128) for size in shape[:4]] or [1], np.float32)


def try_checkpoint(seed, path):
    """Whether training went on from a damaged checkpoint. Any error but a CycnnError escapes."""
    random = Random(seed)
    if random.random() < 0.3:
        path.write_bytes(damage_bytes(CHECKPOINT.read_bytes(), random))
    else:
        arrays, metadata = read_tensors(CHECKPOINT)
        for _ in range(random.choice([1, 1, 2, 3])):
            damage_checkpoint(arrays, metadata, random)
        write_tensors(path, arrays, metadata)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
    optimizer = optim.AdamW(0.02, schedule=optim.OneCycleSchedule())
    trainer = cycnn.Trainer(nn.Sequential(*layers, nn.Linear(64, 2)), optimizer)
    data = np.arange(144, dtype=np.float32).reshape(4, 1, 6, 6), np.arange(4) % 2
    with suppress(CycnnError):
        trainer.fit(*data, epochs=4, validation=data, patience=3, checkpoint=path, resume=True)
        return True
    return False


def damage_checkpoint(arrays, metadata, random):
    if random.random() < 0.4:
        key = random.choice([*sorted(metadata), "starts", "cycnn.labels"])
        metadata[key] = damage_text(metadata.get(key, '{"0.weight": 1}'), random)
        return
    array = arrays.pop(name := random.choice(sorted(arrays)))
    with np.errstate(all="ignore"):
        match random.choice(["drop", "rename", "type", "shape", "numbers"]):
            case "rename":
                arrays[name.replace(random.choice(name), random.choice("012/."), 1)] = array
            case "type":
                arrays[name] = array.astype(random.choice(["f2", "f8", "i4", "?"]))
            case "shape":
                arrays[name] = random.choice([array[None], array[..., None], array.ravel()[:0]])
            case "numbers":
                arrays[name] = np.full(array.shape, random.choice(REALS))
