import onnxruntime
import pytest

onnxruntime.set_default_logger_severity(4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
