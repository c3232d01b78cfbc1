"""Checks a repaired wheel's tags, size and contents: ``python check_wheel.py WHEEL``."""

import re
import sys
from pathlib import Path
from zipfile import ZipFile

TARGETS = {"x86_64": ["sse2", "avx2", "avx512"], "aarch64": ["neon"]}


def check_wheel(wheel):
    tags = re.fullmatch(r"cycnn-(.+)-cp311-abi3-manylinux.*_(x86_64|aarch64)\.whl", wheel.name)
    assert tags, f"{wheel.name} is not an abi3 manylinux wheel"
    version, arch = tags.groups()
    size = wheel.stat().st_size
    assert size < 5e6, f"{wheel.name} has {size} bytes"

    with ZipFile(wheel) as archive:
        files = {entry.filename for entry in archive.infolist() if not entry.is_dir()}
    builds = [f"{target}_float{bits}" for target in TARGETS[arch] for bits in (32, 64)]
    required = {
        *(f"cycnn/kernels/{name}.abi3.so" for name in ["cpu", "calls", *builds]),
        "cycnn/kernels/calls.pyi",
        "cycnn/kernels/cpu.pyi",
        "cycnn/py.typed",
        "cycnn/weights/face.onnx",
        "cycnn/weights/README.md",
        f"cycnn-{version}.dist-info/licenses/LICENSE",
    }
    assert required <= files, f"missing: {sorted(required - files)}"
    assert any(file.startswith("cycnn.libs/libgomp") for file in files), "built without OpenMP"
    expected = re.compile(r"cycnn/.*\.pyi?|cycnn\.libs/libgomp.*|cycnn-.*\.dist-info/.*")
    strays = sorted(file for file in files - required if not expected.fullmatch(file))
    assert not strays, f"stray files: {strays}"
    print(f"{wheel.name}: {size / 1e6:.2f} MB, {len(files)} files")


if __name__ == "__main__":
    (path,) = sys.argv[1:]
    check_wheel(Path(path))
