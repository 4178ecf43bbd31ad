import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import audit, best_copies, fitted, measured, representatives, scored
from helpers.own_damage import opened, saved, scaled
from helpers.samples import assert_at_most, assert_rare, embeddings, encoded, picture, with_appearance
from helpers.simulated import near_hashes
from helpers.tasks import pictures
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, load_sample_image

from forte_ray import Model, Note
from forte_ray.cleaning import phases
from forte_ray.dedup import clusters

pytestmark = pytest.mark.may_warn("unconfirmed_copies")  # the made-up hashes have no signatures


def heads(hashes):
    return representatives({"near_hash": hashes})


def crawl(pictures, seed):
    """A quarter of the pictures come 8 times, in any order."""
    random = np.random.default_rng([seed, 2])
    owners = random.permutation(np.repeat(np.arange(pictures), np.where(np.arange(pictures) % 4, 1, 8)))
    columns = {
        f"embedding_{name}": list(view[owners] + random.normal(0, 0.1, view[owners].shape).astype(np.float32))
        for name, view in embeddings(pictures, seed).items()
    }
    errors = pa.nulls(len(owners), pa.string())
    return pa.table({**columns, "near_hash": near_hashes(owners, random), "error": errors}), owners


def test_the_hash_is_close_to_that_of_stored_embeddings():
    stored = (
        "87305a4b798e27ac69f3e0a5b16c3ad8d25aa4e184b3c83778a54b944f7aac23"
        "64a0f0202420600090009200d00000002000000000000000000000002000000000000780"
    )
    now = measured("near_hash", picture(0))
    assert (int(now, 16) ^ int(stored, 16)).bit_count() <= 8 and now[-8:] == stored[-8:]


def test_resized_pictures_and_placeholders_join_their_largest():
    icons = [Image.new("RGB", (300, 300), "silver") for _ in range(3)]
    ImageDraw.Draw(icons[0]).ellipse((80, 80, 219, 219), "white")
    ImageDraw.Draw(icons[1]).rectangle((50, 110, 249, 189), "black")
    photos = [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]
    images = [*icons, Image.new("RGB", (300, 300), "black"), *photos, photos[0].transpose(0)]
    copies = [saved(scaled(image, factor), 70) for factor in (0.3, 0.8) for image in images]
    assert best_copies([*copies, *map(encoded, images)]).tolist() == list(range(14, 21)) * 3


@pytest.mark.parametrize("name", ["objects-reference", "cifar10-fresh"])
def test_real_copies_are_found_and_other_images_are_not(real_data, name):
    images, random = list(map(opened, pictures(real_data, name)[:400])), np.random.default_rng(0)
    copies = [saved(scaled(image, random.uniform(0.5, 1)), 75) for image in images]
    own, copied = np.split(best_copies([*map(encoded, images), *copies]), 2)
    assert np.mean(own == copied) >= 0.98
    assert len(set(own)) >= 0.99 * len(images)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 2000))
def test_families_are_the_true_ones(seed, pictures, rows):
    random = np.random.default_rng(seed)
    owners = random.integers(pictures, size=rows)
    hashes = near_hashes(owners, random)
    largest = {owners[i]: i for i in sorted(range(rows), key=lambda i: (hashes[i][-8:], -i))}
    assert heads(hashes).tolist() == [largest[owner] for owner in owners]


def test_look_alikes_do_not_chain_into_one_family():
    """As a video's frames, each differs from the last in 2 bits."""
    flips = np.eye(512, dtype=bool)[np.random.default_rng(0).integers(512, size=(3000, 2))].any(axis=1)
    frames = np.logical_xor.accumulate(flips)
    found = heads([np.packbits(frame).tobytes().hex() + "00100000" for frame in frames])
    assert 30 < len(set(found)) < 300
    assert (frames != frames[found]).sum(axis=1).mean() < 64  # unrelated frames differ in 256


@pytest.mark.slow
def test_the_error_rates_hold_with_near_copies_and_not_without_the_rule():
    alarms, flagged = {"near": [], "exact": []}, []
    for seed in range(125):
        (trusted, _), (batch, _) = crawl(120, seed), crawl(48, 1000 + seed)
        for rule in ("exact", "near") if seed < 10 else ["near"]:
            model = fitted(trusted, None, seed, copies=rule)
            alarms[rule].append(audit(model, batch, confidence=0.6).verdict.drift)
        flagged.append(scored(model, crawl(100, 2000 + seed)[0], 0.1)["is_outlier"].to_numpy().mean())
    assert_rare(alarms["near"], 0.4)
    assert_at_most(flagged, 0.1)
    assert np.mean(alarms["exact"]) > 0.7


def test_copy_of_names_the_largest_however_the_batch_is_held(monkeypatch):
    monkeypatch.setattr(phases, "_PAGE_BITS", 6)
    model, (batch, owners) = fitted(crawl(200, 0)[0], None), crawl(160, 1)
    verdict, scores, *_ = audit(model, batch)
    sizes = [text[-8:] for text in batch["near_hash"].to_pylist()]
    largest = [max(np.flatnonzero(owners == owner), key=sizes.__getitem__) for owner in owners]
    assert scores["copy_of"].to_pylist() == [
        None if i == best else str(best) for i, best in enumerate(largest)
    ]
    assert "copy" not in scores["reason"].to_pylist()  # nothing has confirmed them
    assert (verdict.units, verdict.copies, verdict.most_repeats) == (160, 280, 7)
    assert model._scorer.rows["copies"] == 350
    in_parts = audit(model, batch, parts=5)
    assert in_parts.verdict == verdict and in_parts.scores.equals(scores)


def test_a_batch_follows_the_models_rule_as_far_as_it_can():
    trusted, batch = crawl(60, 0)[0], crawl(40, 1)[0]
    assert audit(fitted(trusted.drop_columns("near_hash"), None), batch).verdict.copies == 0
    with pytest.warns(Note, match="5 row.* no near_hash"):
        twice = pa.concat_tables([with_appearance(4)[:4], with_appearance(4)[:1]])
        assert audit(fitted(trusted, None), twice).scores["copy_of"].to_pylist() == [None] * 4 + ["0"]


def test_images_that_shade_into_each_other_are_not_joined():
    digits = [Image.fromarray(np.uint8(15 * digit)) for digit in load_digits().images[:300]]
    with pytest.warns(Note, match="too much alike"):
        assert Model.fit(digits, encoders="numpy:net")._scorer.rows["copies"] == 0
    assert Model.fit(digits, encoders="numpy:net", copies="near")._scorer.rows["copies"] > 0


def test_a_large_batch_in_many_buckets_has_the_copies_of_one(monkeypatch):
    model, (batch, _) = fitted(crawl(200, 0)[0], None), crawl(1000, 1)
    without_hash = batch[:5].set_column(
        batch.column_names.index("near_hash"), "near_hash", pa.nulls(5, pa.string())
    )
    batch = pa.concat_tables([batch, without_hash])
    with pytest.warns(Note, match="no near_hash"):
        in_one = audit(model, batch).scores["copy_of"]
        monkeypatch.setattr(clusters, "_BUCKET_ROWS", 64)
        in_many, in_parts = (audit(model, batch, parts=parts).scores["copy_of"] for parts in (1, 5))
    assert in_one.null_count == 1000 and in_many == in_parts
    assert np.mean(np.array(in_one.to_pylist()) == np.array(in_many.to_pylist())) >= 0.995
