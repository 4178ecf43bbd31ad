"""Groups of suspects, and inspections, on rows whose kinds are known."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import audit, inspected
from helpers.samples import PARTS, with_appearance
from helpers.tasks import auroc

from forte_ray import Model, Note
from forte_ray.auditing import suspect_groups
from forte_ray.cleaning import shortlist
from forte_ray.inspection import steps as inspection


def classes(sizes, seed=0):
    """Each class lies along an axis of its own."""
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    return {"a": np.random.default_rng(seed).normal(size=(len(kinds), 64)) + 9 * np.eye(64)[kinds]}, kinds


@pytest.fixture(scope="module")
def model():
    return Model.fit(classes([300] * 3)[0])


@pytest.mark.parametrize(("parts", "sampled"), [(1, 2000), (3, 40)])
def test_each_novel_class_is_a_group_largest_first(model, parts, sampled, monkeypatch):
    monkeypatch.setattr(suspect_groups, "SAMPLED", sampled)
    batch, kinds = classes([100, 100, 100, 40, 90, 60], 1)
    ids = [f"crawl/{'new' if kind == 4 else row % 3}/{row}.jpg" for row, kind in enumerate(kinds)]
    verdict, scores, *_ = audit(model, batch, {"id": ids}, parts)
    numbers = scores["suspect_group"].fill_null(0).to_numpy()
    named = scores["is_discovery"].to_numpy() | scores["is_learned_discovery"].to_numpy()
    assert verdict.suspects == named.sum() and not numbers[~named].any()
    for group, kind in zip(verdict.suspect_groups[:3], (4, 5, 3), strict=True):
        own = kinds[numbers == group["group"]]
        assert (
            group["size"] == len(own)
            and np.mean(own == kind) > 0.9
            and len(own) > 0.9 * np.sum(kinds == kind)
        )
        assert {kinds[row["row"]] for row in group["typical"]} == {kind}
    assert [own["value"] for own in verdict.suspect_groups[0]["sources"]] == ["crawl/new"]


def test_the_shortlist_does_not_depend_on_how_the_rows_are_shared_out(model, monkeypatch):
    monkeypatch.setattr(shortlist, "MOST_LISTED", 60)
    whole, parted = (
        audit(model, classes([100, 100, 100, 15, 200], 1)[0], parts=n).findings.shortlist for n in (1, 7)
    )
    assert whole.notable.equals(parted.notable) and whole.drawn.table.equals(parted.drawn.table)
    assert len(whole.notable) == 60 and Counter(whole.notable["suspect_group"].to_pylist())[2] >= 14


def test_an_audit_of_the_trusted_images_says_so(model):
    verdict = audit(model, classes([300] * 3)[0]).verdict
    assert (
        verdict.trusted == 900
        and "trusted images themselves" in verdict.verdict
        and "inspect" in verdict.verdict
    )


@pytest.mark.parametrize("sampled", [10_000, 150])
def test_an_inspection_ranks_both_kinds_of_odd_row_first(sampled, monkeypatch):
    monkeypatch.setattr(inspection, "SAMPLED", sampled)
    parts = with_appearance(480), with_appearance(8, 1, novel=True), with_appearance(12, 2, damaged=True)
    scores, _ = inspected(pa.concat_tables(parts), PARTS, oddest=0.08)
    plain, novel, damaged = np.split(scores["score"].to_numpy(), [480, 488])
    assert auroc(plain, novel) > 93 and auroc(plain, damaged) > 93
    assert Counter(scores["reason"][488:].to_pylist()).most_common(1)[0][0] == "appearance"
    assert 20 <= len(scores) - scores["keep"].to_numpy().sum() <= 70


def test_an_inspections_distances_by_brute_force():
    vectors = classes([100, 100])[0]["a"]
    scores, _ = inspected(pa.table({"embedding_a": list(vectors), "error": pa.nulls(200, pa.string())}), None)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    between = 1 - unit @ unit.T + 9 * np.eye(200)
    np.testing.assert_allclose(scores["content_score"], np.sort(between)[:, 4], atol=1e-5)
    assert scores["nearest_id"].to_pylist() == list(map(str, between.argmin(axis=1)))


@pytest.mark.parametrize("rows", [1, 3])
def test_an_inspection_of_very_few(rows):
    with pytest.warns(Note, match="none is called odd"):
        assert inspected(with_appearance(rows), PARTS)[0]["keep"].to_pylist() == [True] * rows
