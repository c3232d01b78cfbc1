"""Train the bundled model "face": is this picture a head-and-shoulders portrait?

    python docs/examples/train_face.py DATA --out weights/face.onnx

DATA holds faces/train and faces/val (Labeled Faces in the Wild, 250x250), photos/ with photos.csv
(columns file and may_show_face), and ants-bees/. weights/README.md describes them.

The portraits are all framed alike, and a network would gladly learn the framing. So every picture
is framed, coloured and degraded afresh, and both classes go through the same mill.
"""

import argparse
import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

import cv2
import numpy as np

import cycnn
from cycnn import nn, optim
from cycnn.vision import Recipe, read_picture, write_metadata
from cycnn.vision.network import PictureNetwork

SIDE = 128
SIZE = (SIDE, SIDE)
LABELS = ("background", "face")
FACES, OTHERS = 26, 38  # in a batch
CAUTION = 6  # divides the odds of "face": portraits are rarer among photos than in a batch
LUMA = np.array([0.299, 0.587, 0.114])
NOISE = np.random.default_rng(0).normal(size=(2 * SIDE, 2 * SIDE, 3)).astype(np.float32)


def face_network() -> nn.Sequential:
    def block(inputs: int, outputs: int, stride: int, padding: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, 3, stride, padding, bias=False)
        return [conv, nn.BatchNorm2d(outputs, momentum=0.02), nn.ReLU()]

    return nn.Sequential(
        *block(3, 16, 2, 1),
        nn.MaxPool2d(2),
        *block(16, 32, 1, 0),
        nn.MaxPool2d(2),
        *block(32, 32, 2, 1),
        nn.Flatten(),
        nn.Linear(2048, 2),
    )


def split(data: Path, develop: bool) -> tuple[list[Path], list[Path], dict[str, list[Path]]]:
    """The portraits and the face-free photos to train on, and the sets to measure on."""
    with open(data / "photos.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["may_show_face"] == "0"]
    photos = [data / "photos" / row["file"] for row in rows]
    faces = sorted(data.glob("faces/train/*"))
    held = {
        "portraits": sorted(data.glob("faces/val/*")),
        "face-free photos": photos[::4],
        "ants and bees": sorted(data.glob("ants-bees/val/*/*")),
    }
    del photos[::4]
    if develop:
        held = {"portraits": faces[::8], "face-free photos": photos[::4]}
        del faces[::8], photos[::4]
    # The photos are more varied than the insects, so they count twice.
    return faces, 2 * photos + sorted(data.glob("ants-bees/train/*/*")), held


def silhouette(shoulders: bool) -> np.ndarray:
    """A soft mask of where a portrait's sitter is."""
    mask = np.zeros((250, 250), np.float32)
    if shoulders:
        cv2.ellipse(mask, (125, 112), (70, 96), 0, 0, 360, 1, -1)
        cv2.ellipse(mask, (125, 270), (118, 90), 0, 0, 360, 1, -1)
    else:
        mask[14:-14, 14:-14] = 1
    return cv2.GaussianBlur(mask, (0, 0), 6)


MASKS = silhouette(True), silhouette(False)


def spread(rng: Random, low: float, high: float) -> float:
    """A number whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def placement(
    rng: Random, centre: tuple[float, float], side: float, at: tuple[float, float], turn: float
) -> np.ndarray:
    """The map that shows `side` pixels of a picture, with `centre` at the fractions `at`."""
    stretch = spread(rng, 0.8, 1.25)  # pictures of any shape are squeezed into the square
    scale = SIDE / side * np.array([[stretch * rng.choice((-1, 1))], [1 / stretch]])
    linear = scale * cv2.getRotationMatrix2D((0, 0), turn, 1)[:, :2]
    return np.column_stack([linear, np.multiply(at, SIDE) - linear @ centre])


@dataclass
class Studio:
    """Makes endless pictures of both classes."""

    faces: list[np.ndarray]
    others: list[np.ndarray]

    def batch(self, seed: int) -> np.ndarray:
        rng = Random(seed)
        pictures = [self.frame(rng, rng.choice(self.faces)) for _ in range(FACES)]
        pictures += [self.other(rng) for _ in range(OTHERS)]
        return np.stack([degrade(rng, picture) for picture in pictures])

    def scene(self, rng: Random) -> np.ndarray:
        """Any part of a face-free photo."""
        photo = rng.choice(self.others)
        height, width = photo.shape[:2]
        side = min(height, width) * min(spread(rng, 0.3, 1.6), 1.15)
        centre = [(n + rng.uniform(-1, 1) * max(n - side, 30)) / 2 for n in (width, height)]
        turn = rng.gauss(0, 10) if rng.random() < 0.6 else rng.uniform(0, 360)
        matrix = placement(rng, (centre[0], centre[1]), side, (0.5, 0.5), turn)
        picture = cv2.warpAffine(photo, matrix, SIZE, borderMode=cv2.BORDER_REFLECT)
        # There are few photos, so they come in other colours too.
        return picture.take(rng.sample(range(3), 3), 2) if rng.random() < 0.2 else picture

    def other(self, rng: Random) -> np.ndarray:
        kind = rng.random()
        if kind < 0.3:  # nearly whole, as pictures are given to the model
            photo = rng.choice(self.others)
            top, bottom, left, right = (
                rng.randint(0, n // 6) for n in np.repeat(photo.shape[:2], 2)
            )
            picture = cv2.resize(photo[top : -1 - bottom, left : -1 - right], SIZE)
            flipped = cv2.flip(picture, rng.choice((1, 1, 0, -1)))
            return rng.choice((picture, flipped, flipped, cv2.transpose(flipped)))
        if kind < 0.78:
            return self.scene(rng)
        if kind < 0.9:  # framed like a portrait, so that seams and borders tell nothing
            return self.frame(rng, cv2.resize(self.scene(rng), (250, 250)))
        portrait = rng.choice(self.faces)
        if kind < 0.95:  # a portrait's clothes and background
            left = rng.randrange(130)
            return cv2.resize(portrait[195:, left : left + 120], SIZE)
        cover, mask = cv2.resize(self.scene(rng), (250, 250)), np.zeros((250, 250), np.float32)
        mask = cv2.blur(cv2.ellipse(mask, (125, 125), (68, 88), 0, 0, 360, 1, -1), (15, 15))
        return self.frame(rng, cv2.blendLinear(cover, portrait, mask, 1 - mask))

    def frame(self, rng: Random, portrait: np.ndarray) -> np.ndarray:
        """A portrait as anything from a tight face to half a body before another background."""
        side = spread(rng, 215, 290) if rng.random() < 0.3 else spread(rng, 100, 490)
        room = min(side / 1600, 0.2)
        height = float(np.interp(side, (100, 250, 520), (0.5, 0.47, 0.3)))
        at = 0.5 + rng.uniform(-room, room), height + rng.uniform(-room, room) * 0.8
        matrix = placement(rng, (125, 125), side, at, rng.gauss(0, 10))
        if rng.random() > (0.7 if side > 290 else 0.2):
            border = rng.choice((cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT))
            return cv2.warpAffine(portrait, matrix, SIZE, borderMode=border, borderValue=paint(rng))
        sitter = cv2.warpAffine(portrait, matrix, SIZE, borderMode=cv2.BORDER_REPLICATE)
        mask = cv2.warpAffine(rng.choice(MASKS), matrix, SIZE)
        behind = self.scene(rng) if rng.random() < 0.75 else np.full_like(sitter, paint(rng))
        return cv2.blendLinear(sitter, behind, mask, 1 - mask)


def paint(rng: Random) -> tuple[int, ...]:
    return rng.choice([(0, 0, 0), (255, 255, 255), tuple(rng.randbytes(3))])


def degrade(rng: Random, picture: np.ndarray) -> np.ndarray:
    """Vary the style, sharpness, colour and borders."""
    if rng.random() < 0.15:  # something in the way, as hats and hands are
        centre = rng.randrange(SIDE), rng.randrange(SIDE)
        axes = rng.randint(8, 36), rng.randint(3, 12)
        cv2.ellipse(picture, centre, axes, rng.gauss(0, 40), 0, 360, paint(rng), -1)
    style = rng.random()
    if style < 0.06:  # a pencil drawing
        picture = cv2.divide(picture, cv2.blur(picture, (rng.randint(5, 17),) * 2), scale=245)
    elif style < 0.12:  # a poster
        step = rng.randint(30, 70)
        picture = cv2.medianBlur(picture, 3) // step * step
    elif style < 0.3:
        picture = cv2.GaussianBlur(picture, (0, 0), spread(rng, 0.5, 2.2))
    elif style < 0.5:
        gain = spread(rng, 0.4, 2.5)
        picture = cv2.addWeighted(picture, 1 + gain, cv2.blur(picture, (3, 3)), -gain, 0)

    if rng.random() < 0.8:
        saturation = 0 if rng.random() < 0.25 else spread(rng, 0.5, 1.6)
        contrast, cast = spread(rng, 0.55, 1.4), rng.choice((0, 0.06, 0.15))
        gains = np.array([[contrast * rng.gauss(1, cast)] for _ in range(3)])
        mixing = gains * (saturation * np.eye(3) + (1 - saturation) * LUMA)
        offset = np.full(3, (1 - contrast) * 110 + rng.gauss(0, 18))
        curve = 255 * np.linspace(0, 1, 256) ** spread(rng, 0.6, 1.7)
        picture = cv2.LUT(picture, curve.astype(np.uint8))
        picture = cv2.transform(picture, np.column_stack([mixing, offset]))
    if rng.random() < 0.15:
        grain = NOISE[rng.randrange(SIDE) :, rng.randrange(SIDE) :][:SIDE, :SIDE]
        picture = cv2.addWeighted(picture, 1, grain, spread(rng, 3, 16), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.2:
        colour, width = paint(rng), rng.randint(2, 20)
        for view in rng.sample((picture, picture.swapaxes(0, 1)), rng.randint(1, 2)):
            view[:width] = view[-width:] = colour
    return picture


def train(studio: Studio, steps: int) -> nn.Module:
    cycnn.manual_seed(0)
    model = face_network()
    schedule = optim.OneCycleSchedule(steps, warmup=0.1)
    optimizer = optim.AdamW(6e-3, weight_decay=0.05, schedule=schedule)
    trainer = cycnn.Trainer(PictureNetwork(model, Recipe(SIZE)), optimizer)
    labels, losses = np.repeat([1, 0], [FACES, OTHERS]), []
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(studio.batch, 0)
        for step in range(1, steps + 1):
            pictures, coming = coming.result(), pool.submit(studio.batch, step)
            losses.append(trainer.step(pictures, labels))
            if step % 1000 == 0:
                print(f"step {step}: loss {np.mean(losses[-1000:]):.4f}", flush=True)
    model[-1].bias -= np.array([0, np.log(CAUTION)])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the bundled face model.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", default="face.onnx")
    parser.add_argument("--steps", type=int, default=18000)
    parser.add_argument(
        "--develop",
        action="store_true",
        help="measure on a part of the training data, to tune without seeing the test sets",
    )
    args = parser.parse_args()
    cv2.setNumThreads(1)
    cycnn.set_num_threads(1)  # the other core makes pictures

    faces, others, held = split(args.data, args.develop)
    model = train(Studio([*map(read_picture, faces)], [*map(read_picture, others)]), args.steps)
    write_metadata(model, labels=LABELS, preprocess="unit")
    cycnn.save(model, args.out, input_shape=(3, *SIZE))

    classifier = cycnn.Classifier.load(args.out)
    for name, paths in held.items():
        found = sum(prediction.label == "face" for prediction in classifier.predict(paths))
        print(f"{name}: {found} of {len(paths)} are called faces")


if __name__ == "__main__":
    main()
