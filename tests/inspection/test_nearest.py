"""The search by cells, against pairs that are planted and against the exact search."""

import faiss
import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import numbered

from forte_ray.columns import list_array
from forte_ray.detection.space import Space, unit_length
from forte_ray.executor import LocalExecutor
from forte_ray.inspection import nearest
from forte_ray.inspection.nearest import Judge, Match, Matches
from forte_ray.inspection.pictures import PictureSet, look_alike

WIDTH = 24


@pytest.fixture
def distances(monkeypatch):
    """Makes the cells small, and counts the distances within them."""
    monkeypatch.setattr(nearest, "_MOST_SEARCHED_EXACTLY", 0)
    monkeypatch.setattr(nearest, "_CELL_ROWS", 64)
    counts, knn = [], faiss.knn
    monkeypatch.setattr(faiss, "knn", lambda a, b, k: counts.append(len(a) * len(b)) or knn(a, b, k))
    return counts


def vectors(count, seed=0):
    return unit_length(np.random.default_rng(seed).normal(size=(count, WIDTH)))


def picture_set(matrix, hashes=None):
    columns = {
        "embedding_a": list_array(matrix.astype(np.float32)),
        "error": pa.nulls(len(matrix), pa.string()),
    }
    table = numbered(pa.table(columns | ({"pixel_hash": hashes} if hashes else {})))
    return PictureSet(LocalExecutor(table), Space({"a": WIDTH}, unit_length=True))


def found(queries, members):
    """For each query, the rows of the members that are very near."""

    def match(picture, candidate):
        is_itself = queries is members and picture.row == candidate.picture.row
        is_match = candidate.distance < 0.1 and not is_itself
        return Match(look_alike(candidate.picture, None), candidate.distance) if is_match else None

    table = queries.executor.table
    matches = Matches.find(queries, members, Judge(2, match), table[:2000], "Pairs").of(table)
    return [[match.item["row"] for match in of_row] for of_row in matches]


def test_cells_find_nearly_all_that_the_exact_search_does_and_each_pair_once(distances, monkeypatch):
    originals = vectors(5000)
    pictures = picture_set(np.vstack([originals, originals[:1000] + 0.3 * vectors(1000, 1)]))
    by_cells = found(pictures, pictures)
    monkeypatch.setattr(nearest, "_MOST_SEARCHED_EXACTLY", 6000)
    exactly = found(pictures, pictures)
    assert exactly[5000:] == [[row] for row in range(1000)]
    assert all(ours in (theirs, []) for ours, theirs in zip(by_cells, exactly, strict=True))
    assert sum(map(len, by_cells)) >= 0.99 * sum(map(len, exactly))


def test_the_distances_for_each_row_do_not_grow_with_the_set(distances):
    each = []
    for count in (2000, 20_000):
        pictures = picture_set(vectors(count))
        found(pictures, pictures)
        each.append(sum(distances) / count)
        distances.clear()
    assert each[1] < 1.3 * each[0]


def test_a_crowd_of_equal_embeddings_stays_linear(distances):
    """Distinct files with one embedding, which no centres can part."""
    each = []
    for count in (5000, 20_000):
        pictures = picture_set(
            np.vstack([vectors(500), vectors(1, 1).repeat(count, 0)]), list(map(str, range(500 + count)))
        )
        found(pictures, pictures)
        each.append(sum(distances) / count)
        distances.clear()
    assert each[1] < 1.5 * each[0]


def test_every_copy_of_a_placeholder_meets_the_one_in_the_other_set(distances):
    placeholder, shared = vectors(1, 1), vectors(200, 2)
    own = picture_set(np.vstack([shared, placeholder.repeat(8000, 0), vectors(1000, 3)]))
    other = picture_set(np.vstack([shared, placeholder.repeat(3000, 0), vectors(1000, 4)]))
    assert found(own, other) == [[row] for row in range(200)] + [[200]] * 8000 + [[]] * 1000
    assert sum(distances) < 1000 * 9200


def test_a_large_set_with_nothing_to_compare(distances):
    pictures = picture_set(vectors(50))
    assert found(pictures, picture_set(np.full((100, WIDTH), np.nan))) == [[]] * 50
