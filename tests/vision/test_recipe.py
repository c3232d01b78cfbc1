import cv2
import numpy as np
import pytest
from PIL import Image

from cycnn.errors import ModelError, PictureError
from cycnn.vision import PRESETS, Recipe

METHODS = {"pillow-bilinear": Image.Resampling.BILINEAR, "pillow-bicubic": Image.Resampling.BICUBIC}


def assert_like_pillow(actual, picture):
    """Pillow's weights are fixed-point, so a sum near a half may round the other way."""
    assert actual.shape == np.atleast_3d(picture).shape
    difference = np.abs(actual.astype(int) - np.atleast_3d(picture))
    assert difference.max() <= 2
    assert difference.mean() < 0.02


@pytest.mark.parametrize("resize", METHODS)
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (67, 97), (134, 194), (50, 333), (1501, 2003)])
def test_antialiased_resize_matches_pillow(rng, resize, grey, shape):
    pixels = rng.integers(0, 256, (*shape, 3), np.uint8)
    source = Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if grey else pixels)
    fitted = Recipe((67, 97), resize, grey=grey).fit(pixels)
    assert_like_pillow(fitted, source.resize((97, 67), METHODS[resize]))


@pytest.mark.parametrize(
    ("shape", "resized", "corner"),
    [((375, 500), (341, 256), (58, 16)), ((500, 333), (256, 384), (16, 80))],
)
def test_imagenet_crops_the_centre(rng, shape, resized, corner):
    pixels = rng.integers(0, 256, (*shape, 3), np.uint8)
    picture = Image.fromarray(pixels).resize(resized, Image.Resampling.BILINEAR)
    expected = picture.crop((*corner, corner[0] + 224, corner[1] + 224))
    assert_like_pillow(PRESETS["imagenet"].fit(pixels), expected)


def test_opencv_resize_and_crop(rng):
    pixels = rng.integers(0, 256, (40, 60, 3), np.uint8)
    np.testing.assert_array_equal(Recipe((10, 20)).fit(pixels), cv2.resize(pixels, (20, 10)))
    cropped = Recipe((10, 20), crop=0.5).fit(pixels)
    np.testing.assert_array_equal(cropped, cv2.resize(pixels, (40, 27))[8:18, 10:30])


def test_a_sliver_is_never_resized_whole():
    sliver = np.full((1, 60_000, 3), 9, np.uint8)
    np.testing.assert_array_equal(PRESETS["imagenet"].fit(sliver), np.full((224, 224, 3), 9))
    with pytest.raises(PictureError, match="too narrow"):
        Recipe((224, 224), crop=1).fit(sliver)


@pytest.mark.parametrize("resize", ["opencv-bilinear", "pillow-bicubic"])
def test_any_array_layout(rng, resize):
    pixels = rng.integers(0, 256, (30, 40, 3), np.uint8)
    recipe = Recipe((8, 9), resize)
    frozen = np.broadcast_to(pixels[:1], pixels.shape)
    for view in (pixels[::-1, ::2, ::-1], np.asfortranarray(pixels), pixels.swapaxes(0, 1), frozen):
        np.testing.assert_array_equal(recipe.fit(view), recipe.fit(view.copy(order="C")))


@pytest.mark.parametrize("recipe", [*PRESETS.values(), Recipe((3, 4), grey=True)])
def test_json_round_trip(recipe):
    assert Recipe.from_json(recipe.to_json()) == recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"size": 224}', "size"),
        ('{"size": [0, 4]}', "size"),
        ('{"size": [99999, 99999]}', "at most"),
        ('{"resize": "nearest"}', "resize"),
        ('{"crop": 87.5}', "crop"),
        ('{"mean": [1, 2]}', "mean"),
        ('{"mean": [NaN]}', "mean"),
        ('{"mean": [1, 2, 3], "grey": true}', "one number"),
        ('{"std": [0]}', "std"),
        ('{"flip": true}', "flip"),
        ("[]", "invalid"),
        ("{", "invalid"),
    ],
)
def test_bad_recipes(text, cause):
    with pytest.raises(ModelError, match=cause):
        Recipe.from_json(text)
