import shutil

import numpy as np
import pytest

import cycnn
from cycnn import Trainer, nn, optim
from cycnn.errors import CycnnError
from cycnn.training import Augmentation, PictureFolder, folders
from cycnn.vision import Recipe

RECIPE = Recipe((8, 8), mean=(0.5,), std=(0.25,))


def new_trainer(outputs=3, channels=3, loss="cross_entropy"):
    cycnn.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.Flatten(), nn.Linear(144, outputs))
    return Trainer(model, optim.Adam(0.01), loss)


def test_a_model_trained_on_a_folder_classifies_as_it_was_evaluated(colours):
    (colours / ".hidden").mkdir()
    (colours / "notes.txt").write_text("not a class")
    trainer = new_trainer()
    history = trainer.fit(
        PictureFolder(colours, RECIPE), epochs=4, batch_size=8, validation=colours
    )
    predictions = cycnn.Classifier(trainer.model).predict(colours)
    assert [p.label for p in predictions] == ["blue"] * 7 + ["green"] * 7 + ["röd"] * 7
    loss = -np.mean(np.log([p.probability for p in predictions]))
    assert history.val_loss[-1] == pytest.approx(loss, abs=1e-5)

    shutil.rmtree(colours / "blue")  # the others keep their numbers
    assert trainer.evaluate(colours).accuracy == 1
    (colours / "green").rename(colours / "teal")
    with pytest.raises(CycnnError, match="no class 'teal'"):
        trainer.evaluate(colours)


def test_one_output_serves_two_grey_classes(colours):
    shutil.rmtree(colours / "röd")
    trainer = new_trainer(outputs=1, channels=1, loss="binary_cross_entropy")
    folder = PictureFolder(colours, Recipe((8, 8), mean=(0.4,), std=(0.2,), grey=True))
    trainer.fit(folder, epochs=8, batch_size=4)
    assert trainer.evaluate(folder).accuracy == 1


def test_threads_and_the_cache_do_not_change_the_result(colours, monkeypatch):
    reads, read, results = [], folders.read_picture, []
    monkeypatch.setattr(folders, "read_picture", lambda path: reads.append(path) or read(path))
    for threads, cached in ((1, 21), (2, 0), (3, 5)):
        cycnn.set_num_threads(threads)
        reads.clear()
        folder = PictureFolder(colours, RECIPE, cache_bytes=cached * 10 * 10 * 3)
        results.append(new_trainer().fit(folder, epochs=2, batch_size=4))
        assert len(reads) == 42 - cached
    assert results[0] == results[1] == results[2]


def test_augmented_training_resumes_bit_for_bit(colours, tmp_path):
    folder, path = PictureFolder(colours, RECIPE), tmp_path / "run.safetensors"
    expected = new_trainer().fit(folder, epochs=3)
    new_trainer().fit(folder, epochs=1, checkpoint=path)
    assert new_trainer().fit(folder, epochs=3, checkpoint=path, resume=True) == expected


def test_each_augmentation_does_its_own_job(rng):
    picture = rng.integers(60, 160, size=(12, 16, 3), dtype=np.uint8)

    def variants(**settings):
        augment = Augmentation(**{"flip": False, "crop": 1, "colour": 0} | settings)
        return [augment.apply(picture, (12, 16), seed) for seed in range(12)]

    def distinct(pictures):
        return {picture.tobytes() for picture in pictures}

    assert distinct(variants()) == distinct([picture])
    assert distinct(variants(flip=True)) == distinct([picture, picture[:, ::-1]])
    assert len(distinct(variants(crop=0.3))) > 9
    coloured = variants(colour=0.2)
    assert len(distinct(coloured)) == 12
    assert all(np.corrcoef(picture.ravel(), other.ravel())[0, 1] > 0.95 for other in coloured)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "empty").mkdir(), "empty: no pictures"),
        (lambda root: (root / "blue/3.png").write_bytes(b""), "3.png: the file is empty"),
        (lambda root: shutil.rmtree(root / "blue"), "3 classes, but .* folders is 2"),
        (lambda root: [shutil.rmtree(path) for path in root.iterdir()], "a subfolder"),
        (shutil.rmtree, "colours: No such file"),
    ],
)
def test_bad_folders(colours, damage, message):
    damage(colours)
    with pytest.raises(CycnnError, match=message):
        new_trainer().fit(PictureFolder(colours, RECIPE))


def test_a_data_sets_parts_are_not_taken_for_classes(colours, tmp_path_factory):
    top = tmp_path_factory.mktemp("data")
    for name in ("train", "Val"):
        shutil.copytree(colours, top / name)
    with pytest.raises(CycnnError, match="Val and train are parts of a data set"):
        PictureFolder(top)
    (top / "Val").rename(top / "tram")
    assert list(PictureFolder(top).files) == ["train", "tram"]


def test_a_folder_needs_a_recipe(colours):
    with pytest.raises(CycnnError, match="preprocess"):
        new_trainer().fit(colours)


def test_links_back_up_mix_no_classes(colours):
    before = PictureFolder(colours).files
    for name, target in {"blue/up": "..", "again": ".", "outside": ".."}.items():
        (colours / name).symlink_to(target)
    assert PictureFolder(colours).files == before
