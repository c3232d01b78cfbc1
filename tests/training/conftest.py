import cv2
import numpy as np
import pytest

import cycnn


@pytest.fixture(autouse=True)
def _seeded_and_threads_restored():
    threads = cycnn.get_num_threads()
    cycnn.manual_seed(0)
    yield
    cycnn.set_num_threads(threads)


@pytest.fixture
def colours(tmp_path, rng):
    """A folder for each of three classes of noisy pictures."""
    for channel, name in enumerate(["blue", "green", "röd"]):
        (folder := tmp_path / "colours" / name).mkdir(parents=True)
        for number in range(7):
            pixels = rng.integers(90, size=(20 + number, 30, 3), dtype=np.uint8)
            pixels[..., channel] += 150
            (folder / f"{number}.png").write_bytes(cv2.imencode(".png", pixels)[1])
    return tmp_path / "colours"
