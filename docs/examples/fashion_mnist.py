"""Train a small network on Fashion-MNIST, and save it as a picture classifier.

python docs/examples/fashion_mnist.py [FOLDER]
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

import cycnn
from cycnn import nn, optim
from cycnn.vision import Recipe, write_metadata

LABELS = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
MEAN, STD = 0.286, 0.353  # of the training pixels


def load(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    pixels = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return (pixels.astype(np.float32) / 255 - MEAN) / STD, read(f"{part}-labels-idx1-ubyte.gz", 8)


def network() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on Fashion-MNIST.")
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", default="fashion.onnx")
    args = parser.parse_args()
    x, labels = load(args.folder, "train")

    cycnn.manual_seed(0)
    model = network()
    trainer = cycnn.Trainer(model, optim.Adam(lr=3e-3, schedule=optim.OneCycleSchedule()))
    trainer.fit(x, labels, epochs=args.epochs, batch_size=64)
    print(f"test accuracy: {trainer.evaluate(*load(args.folder, 't10k')).accuracy:.2%}")

    write_metadata(model, labels=LABELS, preprocess=Recipe(mean=(MEAN,), std=(STD,)))
    cycnn.save(model, args.out, input_shape=(1, 28, 28))


if __name__ == "__main__":
    main()
