import numpy as np
import pytest
from helpers.in_process import measured
from helpers.look_alikes import COLOURS, letter, mug
from helpers.own_damage import saved, scaled
from helpers.samples import photograph
from PIL import Image, ImageDraw, ImageOps

from forte_ray.dedup.alignment import parsed_grid, place_in


def placed(whole, part):
    return place_in(*(parsed_grid(measured("grid", saved(image, 85))) for image in (whole, part)))


@pytest.mark.parametrize("seed", range(12))
def test_a_crop_is_found_where_it_was_cut(seed):
    random = np.random.default_rng(seed)
    whole = photograph(seed)
    sides = random.uniform(0.6, 0.92, 2)
    corner = (1 - sides) * random.random(2)
    part = whole.crop(tuple(np.append(corner, corner + sides) * np.tile(whole.size, 2)))
    for version in (part, ImageOps.mirror(part), scaled(part, 0.6)):
        np.testing.assert_allclose(placed(whole, version).box, [*corner, *sides], atol=0.015)
    assert placed(part, whole) is None and placed(photograph(seed + 100), part) is None


def test_a_mirror_image_is_whole_and_a_plain_copy_is_left_to_the_signature():
    whole = photograph(0)
    assert placed(whole, ImageOps.mirror(whole).resize((150, 150))).box.is_whole
    assert placed(whole, scaled(whole, 0.5)) is None


def test_a_crop_that_was_edited_or_that_only_overlaps_is_no_copy():
    whole = photograph(1)
    part = whole.crop((20, 10, 220, 170))
    assert placed(whole, part) and placed(whole.crop((50, 0, 240, 180)), part) is None
    assert placed(whole, Image.merge("RGB", part.split()[::-1])) is None
    ImageDraw.Draw(part).rectangle((90, 70, 105, 85), "white")
    assert placed(whole, part) is None


def test_look_alikes_are_no_crops_or_mirror_images_of_each_other():
    random = np.random.default_rng(0)
    pages = [letter(random) for _ in range(6)]
    assert not any(placed(one, other) for one in pages for other in pages)
    assert not any(placed(mug(COLOURS[0]), ImageOps.mirror(mug(colour))) for colour in COLOURS[1:])
    flat = Image.new("RGB", (90, 90), "grey")
    assert placed(flat, flat.crop((0, 0, 60, 60))) is None


@pytest.mark.parametrize("text", [None, "", "not Base64!", "AAAA", "é"])
def test_other_text_is_no_grid(text):
    assert parsed_grid(text) is None
