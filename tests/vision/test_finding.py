import os

from cycnn.vision import find_pictures


def make(root, *names, content=b"BMW notes"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def found(root):
    return [os.path.relpath(path, root) for path in find_pictures(root)]


def test_nested_folders_in_sorted_order(tmp_path):
    names = ["B.JPG", "a/b/c.png", "a/z.jpeg", "b.webp", "c.jpg/d.jpg", "é.heic"]
    make(tmp_path, *reversed(names))
    assert found(tmp_path) == names


def test_clutter_is_skipped(tmp_path):
    make(tmp_path, "a.jpg", "._a.jpg", ".git/b.jpg", "__MACOSX/c.jpg", "notes.txt", "Thumbs.db")
    os.mkfifo(tmp_path / "pipe.jpg")
    assert found(tmp_path) == ["a.jpg"]


def test_a_picture_is_known_by_its_content_too(tmp_path):
    make(tmp_path, "download", "photo.dat", content=b"\xff\xd8\xff\xe0")
    assert found(tmp_path) == ["download", "photo.dat"]


def test_links_are_followed_once(tmp_path):
    make(tmp_path, "in/a/1.jpg", "out/2.jpg")
    links = {"a/up": "..", "b": "a", "c": "../out", "gone.jpg": "nowhere", "self": "self"}
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert found(tmp_path / "in") == ["a/1.jpg", "c/2.jpg", "gone.jpg"]


def test_a_folder_without_pictures_is_an_error(tmp_path):
    make(tmp_path, "sub/notes.txt")
    assert [str(e) for e in find_pictures(tmp_path)] == [f"{tmp_path}: no pictures in this folder"]


def test_a_locked_folder_is_reported_and_passed(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):
        if folder.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    make(tmp_path, "locked/a.jpg", "z.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        items = [str(item) for item in find_pictures(tmp_path)]
    assert items == [f"{tmp_path}/locked: Permission denied", f"{tmp_path}/z.jpg"]


def test_a_link_back_up_brings_in_no_neighbours(tmp_path):
    make(tmp_path, "in/1.jpg", "other/2.jpg")
    (tmp_path / "in/up").symlink_to("..")
    assert found(tmp_path / "in") == ["1.jpg"]
