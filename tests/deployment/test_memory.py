"""Memory stays bounded, and what cannot fit is refused before it is allocated."""

import gc
import json
import struct
import sys

import numpy as np
import pytest

from cycnn import nn
from cycnn.plan.executable import idle_workspaces

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")

MEASURING = """
    import resource
    import numpy as np
    import cycnn
    from cycnn import nn

    def megabytes(field):
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024
"""


@linux
def test_memory_is_flat_over_100_000_calls(script):
    code = """
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2)), np.ones((1, 3, 8, 8), "f4")
    for calls in (1000, 100_000):
        for _ in range(calls):
            model(x)
        print(megabytes("VmRSS"))
    """
    before, after = map(float, script(MEASURING + code).split())
    assert after - before < 1


@linux
def test_memory_is_bounded_over_1000_sizes(script):
    code = """
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3))
    for count, size in enumerate(np.random.default_rng(0).permutation(1000), 1):
        model(np.ones((1, 3, 8 + size // 25, 8 + size % 25), "f4"))
        if count in (200, 1000):
            print(megabytes("VmRSS"))
    """
    before, after = map(float, script(MEASURING + code).split())
    assert after - before < 4


def test_a_large_workspace_is_kept_only_while_it_is_needed():
    def kept():
        return sum(map(len, idle_workspaces)) >> 20

    model = nn.Sequential(nn.Conv2d(1, 64, 1), nn.Softmax(1), nn.Conv2d(64, 1, 1))
    large, small = (np.ones((1, 1, side, side), np.float32) for side in (512, 4))
    gc.collect()
    idle_workspaces.clear()
    for _ in range(3):
        model(large)
        for _ in range(60):
            model(small)
        assert kept() >= 64
    for _ in range(60):
        model(small)
    assert kept() == 0
    model(large)
    del model
    gc.collect()
    assert kept() == 0


def sparse(path, size, head=b"", tail=b""):
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(size)
        file.seek(size - len(tail))
        file.write(tail)


def many_nodes(path):
    path.write_bytes(b"\x3a\x80\x80\x80\x10" + b"\x0a\0" * 2**24)  # a graph of empty nodes


def huge_weight(path):
    def sized(key, head, rest):
        size = len(head) + rest
        varint = [size >> 7 * place & 127 | 128 * (place < 4) for place in range(5)]
        return bytes([key, *varint]) + head

    tensor = b"\x08\x80\x80\x80\x80\x01\x10\1\x42\1w" + sized(0x4A, b"", 2**30)  # 2**28 floats
    graph = b"\x62\3\x0a\1w" + sized(0x2A, tensor, 2**30)  # which are also its output
    head = b"\x42\2\x10\x11" + sized(0x3A, graph, 2**30)
    sparse(path, len(head) + 2**30, head)


def huge_tiff(path):
    """Its header is at the end, where libtiff writes it."""
    sides = b"".join(struct.pack("<HHII", tag, 4, 1, 17_000) for tag in (256, 257))
    sparse(path, 17_000**2, b"II*\0" + struct.pack("<I", 17_000**2 - 26), b"\2\0" + sides)


def large_checkpoint(path):
    entry = {"dtype": "U8", "shape": [350 << 20], "data_offsets": [0, 350 << 20]}
    header = json.dumps({"w": entry}).encode()
    sparse(path, 8 + len(header) + (350 << 20), struct.pack("<Q", len(header)) + header)


def large_picture(path):
    path.write_bytes(b"P6 15000 15000 255\n")


@linux
@pytest.mark.parametrize(
    ("make", "use", "cause"),
    [
        (many_nodes, "cycnn.load('big')", "big: it is over the limit of 100,000 nodes"),
        (lambda path: sparse(path, 2**31), "cycnn.load('big')", "over the limit of 2 GB"),
        (lambda path: sparse(path, 2**30), "cycnn.load('big')", "big: it is cut off, or not"),
        (huge_weight, "cycnn.load('big')", "big: tensor 'w': it does not fit"),
        (huge_tiff, "read_picture('big')", "17000x17000 is over the limit of 250,000,000"),
        (lambda path: sparse(path, 2**30, b"\xff\xd8\xff"), "read_picture('big')", "big: "),
        (large_picture, "read_picture('big')", "15000x15000 pixels do not fit in the memory"),
        (large_checkpoint, "cycnn.Trainer(nn.Linear(1, 1)).load_checkpoint('big')", "not fit"),
        (str, "cycnn.files.write_tensors('big', {'w': np.zeros(300 << 20, 'u1')}, {})", "not fit"),
        (str, "nn.Upsample((1, 10**7), mode='bilinear')(np.ones((1, 1, 1, 8), 'f4'))", "GB"),
        (str, "nn.Conv2d(1, 4096, 1)(np.ones((1, 1, 512, 512), 'f4'))", "try a smaller batch"),
    ],
)
def test_what_is_too_large_is_refused_under_a_cap(script, tmp_path, make, use, cause):
    make(tmp_path / "big")
    code = f"""
    import cv2, cycnn.onnx
    from cycnn.vision import read_picture

    before = megabytes("VmHWM")
    resource.setrlimit(resource.RLIMIT_AS, [int(megabytes("VmSize") + 500) << 20] * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    try:
        {use}
    except cycnn.errors.CycnnError as error:
        print(error)
    assert megabytes("VmHWM") - before < 64
    """
    assert cause in script(MEASURING + code, OPENBLAS_NUM_THREADS="1")
