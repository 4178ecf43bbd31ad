import numpy as np
import pytest
from helpers import in_process
from helpers.samples import encoded, picture
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from forte_ray.images.damage import DAMAGE, damaged_copy
from forte_ray.images.geometry import Geometry
from forte_ray.images.shaping import DamageRequest, Request, shape_batch

TINY = Geometry(None, (8, 8), (8, 8), 2)
GRAINY = Image.fromarray(np.random.default_rng(0).integers(40, 220, (30, 40, 3), np.uint8)).resize((200, 150))


def measured(data):
    return in_process.measured("properties", data)


@pytest.mark.parametrize("quality", [20, 50, 75, 90, 98])
def test_the_quality_of_a_jpeg_file_is_the_one_that_it_was_saved_at(quality):
    assert measured(encoded(GRAINY, "JPEG", quality=quality))["jpeg_quality"] == pytest.approx(quality, abs=1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_the_size_is_as_stored_and_the_aspect_as_shown(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(picture(0, size=(2400, 1200)), kind, exif=exif)
    expected = {"width": 2400, "height": 1200, "aspect": 0.5, "format": kind}
    assert (
        measured(data).items() >= (expected | {"bytes_per_pixel": round(len(data) / 2400 / 1200, 4)}).items()
    )


@pytest.mark.parametrize(("colour", "name"), [("white", "white"), ("black", "black"), ("red", "coloured")])
def test_borders_are_measured_and_leave_the_other_measurements(colour, name):
    padded = measured(encoded(ImageOps.expand(GRAINY, (0, 50), colour), "JPEG", quality=95))
    assert padded["border_colour"] == name and padded["border_share"] == pytest.approx(0.4, abs=0.05)
    assert padded["brightness"] == pytest.approx(measured(GRAINY)["brightness"], abs=0.03)
    assert (measured(GRAINY)["border_share"], measured(GRAINY)["border_colour"]) == (0, "none")


def test_each_tone_follows_its_own_change():
    plain = measured(GRAINY)
    dark = measured(ImageEnhance.Brightness(GRAINY).enhance(0.5))
    assert dark["brightness"] == pytest.approx(plain["brightness"] / 2, rel=0.03)
    for name in ("contrast_ratio", "sharpness", "colourfulness"):
        assert dark[name] == pytest.approx(plain[name], rel=0.12)
    assert measured(GRAINY.filter(ImageFilter.GaussianBlur(4)))["sharpness"] < 0.6 * plain["sharpness"]
    assert measured(GRAINY.convert("L"))["colourfulness"] == 0
    assert (
        measured(Image.new("RGB", (1, 1), (51, 51, 51))).items()
        >= {"brightness": 0.2, "border_share": 0}.items()
    )


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (32, 32), (900, 700)])
def test_every_kind_of_damage_takes_any_size(size):
    image = picture(0, size=size)
    copies = [damaged_copy(image, np.random.default_rng(seed)) for seed in range(120)]
    assert {kind for kind, _ in copies} == set(DAMAGE)
    assert all(copy.mode == "RGB" and min(copy.size) > 0 for _, copy in copies)


def test_a_pictures_pixels_decide_its_damaged_copy():
    def copies(kind):
        files = [encoded(picture(seed), kind) for seed in range(200)]
        shaped = shape_batch(files, Request([TINY], damage=DamageRequest(0.4, TINY)))
        return shaped.damage_kinds, shaped.damaged.data.tobytes()

    assert copies("PNG") == copies("BMP")
    assert 60 < sum(map(bool, copies("PNG")[0])) < 100
