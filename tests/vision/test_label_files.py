import pytest

from cycnn.errors import ModelError
from cycnn.vision import read_labels


@pytest.mark.parametrize(
    "text", ["a, b\né", "a, b\r\né\r\n", "\ufeffa, b\né\n", "a, b\né\n\n \n", " a, b \ré\t"]
)
def test_untidy_files_read_like_clean_ones(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels") == ("a, b", "é")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a\n\nb", "line 2 is blank"), ("a".encode("utf-16"), "UTF-8"), (None, "No such file")],
)
def test_bad_files_are_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "names.txt").write_bytes(content)
    with pytest.raises(ModelError, match=f"names.txt: .*{cause}"):
        read_labels(tmp_path / "names.txt")
