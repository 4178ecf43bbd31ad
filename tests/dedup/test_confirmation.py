"""Only real copies are dropped, and the best file of each is kept."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers.in_process import best_copies, droppable, measured
from helpers.look_alikes import COLOURS, letter, logo, mug
from helpers.own_damage import saved, scaled
from helpers.samples import encoded, picture
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from forte_ray import Model
from forte_ray.dedup import confirmation

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def test_the_signature_confirms_those_that_an_earlier_release_stored():
    folder = Path(__file__).parents[1] / "stored/4/jpegs"
    for row in pq.read_table(folder / "embeddings").to_pylist():
        smaller = saved(scaled(Image.open(folder / "trusted" / Path(row["id"]).name), 0.8), 90)
        assert confirmation.are_near_copies(row["pixel_signature"], measured("signature", smaller))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("save", [encoded, saved])
def test_look_alikes_are_distinct_and_each_finds_its_own_copy(seed, save):
    random = np.random.default_rng(seed)
    images = [*(letter(random) for _ in range(6)), *map(mug, COLOURS)]
    files = [*map(save, images), *(encoded(logo(random)) for _ in range(6))]
    copies = [saved(scaled(image, random.uniform(0.5, 1)), 85) for image in images]
    best = best_copies([*files, *copies])
    assert best[: len(files)].tolist() == list(range(len(files)))
    for number, found in enumerate(best[len(files) :]):
        assert found in (number, len(files) + number)
    assert np.mean(best[len(files) :] < len(files)) >= 0.8


@pytest.mark.parametrize("save", [encoded, saved])
def test_forms_that_differ_in_one_digit(save):
    forms = [save(letter(np.random.default_rng(0), f"Total 1{digit}.00")) for digit in range(10)]
    assert not droppable(forms).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda page: page,
        ImageOps.invert,
        lambda page: page.rotate(90, expand=True),
        lambda page: page.rotate(1.5, Image.Resampling.BICUBIC, fillcolor="white"),
        lambda page: scaled(page, 4),
    ],
    ids=["plain", "dark", "sideways", "askew", "large"],
)
def test_no_form_is_dropped_whatever_its_size_and_compression(change):
    forms = [change(letter(np.random.default_rng(0), f"Total 1{digit}.00")) for digit in range(6)]
    files = [saved(scaled(form, 1 - 0.1 * (n // 2)), 90 - 20 * (n % 2)) for n, form in enumerate(forms)]
    assert droppable([*files, saved(PHOTO), saved(scaled(PHOTO, 0.6))]).tolist() == [False] * 7 + [True]


def test_what_the_decoded_picture_does_not_show_still_counts():
    def frames(kind, last):
        return encoded(picture(0), kind, save_all=True, append_images=[picture(last)])

    deep = np.asarray(picture(0).convert("L"), np.uint16) * 256
    classes = [np.uint8(np.indices((edge, edge))[axis] > edge // 2) for axis, edge in ((0, 80), (1, 90))]
    files = [frames(kind, last) for kind in ("GIF", "TIFF", "PNG", "WEBP") for last in (1, 2)]
    files += [encoded(Image.fromarray(pixels)) for pixels in (deep, deep + 1, *classes)]
    assert best_copies([*files, files[0]]).tolist() == [*range(len(files)), 0]


def test_the_best_file_has_the_most_stored_pixels_and_then_the_most_bytes():
    large = PHOTO.resize((3200, 2136))  # this is decoded at 800 pixels, and so is smaller than its copy
    assert best_copies([saved(scaled(large, 0.3)), saved(large, 60), saved(large, 95)]).tolist() == [2, 2, 2]


def test_a_large_cluster_is_halved_and_still_joined(monkeypatch):
    monkeypatch.setattr(confirmation, "_MOST_COMPARED", 8)
    files = [saved(PHOTO.resize((300 + step, 200 + step))) for step in range(40)]
    assert set(best_copies(files)) == {39}


def test_fit_counts_copies_by_that_rule():
    files = [*(saved(mug(colour)) for colour in COLOURS), saved(scaled(mug("teal"), 0.6))]
    model = Model.fit(
        [*files, *(encoded(picture(seed)) for seed in range(60))], encoders="numpy:net", copies="near"
    )
    assert model._scorer.rows["copies"] == 1
