"""The proof, on pairs of files whose difference is known."""

import numpy as np
import pytest
from helpers.look_alikes import letter
from helpers.own_damage import opened, saved, scaled
from helpers.samples import encoded, photograph
from PIL import Image, ImageDraw

from forte_ray.dedup.proof import Finding, compare


def finding(first, second):
    return compare(first, [(second, None)])[0]


@pytest.mark.parametrize("resampling", list(Image.Resampling))
@pytest.mark.parametrize(("scale", "quality"), [(1, 60), (0.8, 90), (0.5, 75), (0.3, 85)])
def test_a_plain_copy_is_proved_and_never_stands_in_for_a_larger_file(resampling, scale, quality):
    original = saved(photograph(0, (480, 360)), 95)
    copy = saved(opened(original).resize((round(480 * scale), round(360 * scale)), resampling), quality)
    assert finding(original, copy) == Finding(one_picture=True, stands_in=True)
    assert scale == 1 or finding(copy, original) == Finding(one_picture=True, stands_in=False)


@pytest.mark.parametrize("scale", [1, 0.8])
@pytest.mark.parametrize("totals", [(106, 108), (130, 180), (5, 6)])
def test_pages_that_differ_in_one_digit_are_two_pictures(totals, scale):
    one, other = (letter(np.random.default_rng(0), f"Total {total}") for total in totals)
    assert finding(saved(one), saved(scaled(other, scale))) == Finding()
    assert finding(saved(one), saved(scaled(one, scale), 85)).stands_in


@pytest.mark.parametrize("seed", range(5))
def test_one_small_object_makes_another_picture(seed):
    image = photograph(seed, (640, 480))
    marked, (x, y) = image.copy(), np.random.default_rng(seed).integers(20, 400, 2).tolist()
    ImageDraw.Draw(marked).ellipse((x, y, x + 4, y + 4), "black")
    assert finding(saved(image), saved(marked, 75)) == Finding()


def test_lossless_files_of_one_size_must_be_equal():
    image = photograph(0)
    other = image.copy()
    other.putpixel((5, 5), tuple(level - 2 for level in image.getpixel((5, 5))))
    assert finding(encoded(image), encoded(image, "BMP")).stands_in
    assert finding(encoded(image), encoded(other)) == Finding()


def test_nothing_is_proved_of_a_file_that_holds_more_than_it_shows():
    frames = [photograph(0), photograph(1)]
    pages = encoded(frames[0], "TIFF", save_all=True, append_images=frames[1:])
    assert finding(encoded(frames[0]), pages) == finding(encoded(frames[0]), b"") == Finding()
