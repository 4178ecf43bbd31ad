"""Only real copies are dropped, and the best file of each is kept."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import best_copies, droppable, measured
from helpers.look_alikes import COLOURS, letter, logo, mug
from helpers.own_damage import saved, scaled
from helpers.samples import encoded, picture
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from forte_ray import Model, Note
from forte_ray.auditing.inspection import InspectSettings, inspect_rows
from forte_ray.auditing.labels import Classes, conflict
from forte_ray.auditing.steps import audit_rows
from forte_ray.dedup import confirmation
from forte_ray.encoders.feeding import embed_images
from forte_ray.executor import LocalExecutor
from forte_ray.options.shared import AuditSettings
from forte_ray.sources.memory import image_rows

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
    assert best_copies(forms).tolist() == list(range(10))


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


@pytest.fixture(scope="module")
def model():
    return Model.fit([picture(seed) for seed in range(90)], encoders="numpy:net", copies="near")


def results(model, files, classes, **columns):
    """What `inspect` and `audit` say of the files, and how many copies `fit` finds among them."""
    table = embed_images(image_rows(list(files.values())), model._embedder)
    table = table.set_column(table.schema.get_field_index("id"), "id", [list(files)])
    for name, values in columns.items():
        table = table.append_column(name, [values])
    inspecting, auditing = LocalExecutor(table, parts=3), LocalExecutor(table, parts=2)
    inspect_rows(inspecting, InspectSettings(space=model._scorer.space, copy_rule="near", classes=classes))
    settings = AuditSettings(alpha=1e-3, fdr=1e-3, ignore_labels=classes.ignored)
    audit_rows(auditing, model._scorer, model._index, settings, label_column=classes.column)
    said = [
        executor.output().select(["id", "keep", "reason", "copy_of"]).to_pylist()
        for executor in (inspecting, auditing)
    ]
    assert said[0] == said[1]
    return {row["id"]: (row["keep"], row["copy_of"]) for row in said[0] if row["copy_of"] or not row["keep"]}


@pytest.mark.may_warn("too_few_images", "label_conflicts", "alpha_out_of_reach")
def test_one_rule_for_inspect_and_audit(model):
    small, large = saved(scaled(PHOTO, 0.4)), saved(PHOTO)
    files = {"/s/cat/a-small.jpg": small, "/s/cat/a.jpg": large, "/s/cat/small/a.jpg": small}
    files |= {
        "/s/dog/a.jpg": large,
        "/s/dog/b.jpg": small,
        "/s/dog/red.jpg": saved(mug("red")),
        "/s/dog/teal.jpg": saved(mug("teal")),
    }
    dropped = dict.fromkeys(
        ["/s/cat/a-small.jpg", "/s/cat/small/a.jpg", "/s/dog/b.jpg"], (False, "/s/cat/a.jpg")
    )
    assert results(model, files, Classes()) == dropped | {"/s/dog/a.jpg": (True, "/s/cat/a.jpg")}
    assert results(model, files, Classes(ignored=True)) == dropped | {"/s/dog/a.jpg": (False, "/s/cat/a.jpg")}
    rows = {"a": large, "b": large, "c": large}
    assert results(model, rows, Classes("label"), label=[0, 0, 1]) == {"b": (False, "a"), "c": (True, "a")}


@pytest.mark.may_warn("too_few_images", "alpha_out_of_reach")
def test_a_form_at_another_size_is_kept_and_only_its_exact_copy_is_dropped(model):
    large, other = (letter(np.random.default_rng(0), f"Total {total}") for total in (106, 108))
    files = {"a": saved(large), "b": saved(scaled(other, 0.8)), "c": saved(scaled(other, 0.8))}
    files["d"] = files["a"]
    with pytest.warns(Note, match="1 row.s. look like copies.*pages of print"):
        assert results(model, files, Classes()) == {"b": (True, "a"), "c": (False, "b"), "d": (False, "a")}


def test_fit_follows_that_rule_too():
    files = [*(saved(mug(colour)) for colour in COLOURS), saved(scaled(mug("teal"), 0.6))]
    model = Model.fit(
        [*files, *(encoded(picture(seed)) for seed in range(60))], encoders="numpy:net", copies="near"
    )
    assert model._scorer.rows["copies"] == 1


@pytest.mark.parametrize(
    ("ids", "are_classes"),
    [
        (["/s/0/a.png", "/s/1/a.png"], True),
        (["/s/0.tar#cat/a.png", "/s/1.tar#dog/a.png"], True),
        (["/s/train/cat/a.png", "/s/test/cat/a.png"], False),
        (["/s/00000/000000001.jpg", "/s/00001/000010001.jpg"], False),
        (["/s/a/0.tar#1.png", "/s/b/0.tar#2.png"], False),
        (["/s/a/0.parquet#1", "/s/b/0.parquet#1"], False),
        (["https://example.org/a/1.jpg", "https://example.org/b/1.jpg"], False),
    ],
)
def test_which_folders_are_classes(ids, are_classes):
    assert conflict(*Classes().of(pa.table({"id": ids})).to_pylist()) == are_classes
