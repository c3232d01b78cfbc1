"""What one would write without cycnn: ``python -m benchmarks.plain_loop FOLDER MODEL``."""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

LABELS = ("background", "face")


def main(folder: str, model: str) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (source,) = session.get_inputs()
    name, (height, width) = source.name, source.shape[2:]
    writer = csv.writer(sys.stdout)
    writer.writerow(["file", "label", "probability"])
    for path in sorted(map(str, Path(folder).rglob("*.jpg"))):
        rgb = cv2.cvtColor(cv2.resize(cv2.imread(path), (width, height)), cv2.COLOR_BGR2RGB)
        x = rgb.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        logits = session.run(None, {name: x})[0][0]
        best = logits.argmax()
        writer.writerow([path, LABELS[best], f"{1 / np.exp(logits - logits[best]).sum():.6f}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
