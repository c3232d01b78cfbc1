import os
from pathlib import Path

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def data():
    """The folder of outside pictures and models, which the repository does not hold."""
    if not os.environ.get("CYCNN_TEST_DATA"):
        pytest.skip("CYCNN_TEST_DATA does not name the folder of outside test data")
    return Path(os.environ["CYCNN_TEST_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
