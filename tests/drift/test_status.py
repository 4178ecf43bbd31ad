import json

import numpy as np
import pandas as pd
import pytest
from in_process import ABOUT, audit, fitted
from own_damage import saved
from samples import PARTS, embeddings, picture, with_appearance
from tasks import joined, rows_of

from forte_ray import InputError, Model
from forte_ray.drift.auditing import Settings
from forte_ray.monitoring.history import History
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.filterwarnings("ignore::forte_ray.Note")
GOOD, NOVEL = embeddings(40, 1), embeddings(40, 2, novel=True)


def failed(n):
    return {name: view * np.nan for name, view in embeddings(n).items()}


def repeats(n):
    return rows_of(GOOD, np.zeros(n, int))


@pytest.mark.parametrize(
    ("parts", "options", "status", "words"),
    [
        ([GOOD], {}, "no_alarm", "No drift was shown"),
        ([GOOD, NOVEL], {}, "drift", "at least"),
        ([GOOD, failed(40)], {}, "no_alarm", "No drift was shown"),
        ([GOOD, failed(41)], {}, "broken", "of its 81 rows, 41 failed."),
        ([GOOD, failed(360)], {"max_failed": 0.95}, "no_alarm", "No drift was shown"),
        ([GOOD, failed(1)], {"max_failed": 0}, "broken", "1 failed"),
        ([GOOD, repeats(360)], {}, "broken", "360 repeat a single image"),
        ([GOOD, failed(25), repeats(25)], {}, "broken", "25 failed and 25 repeat"),
        ([GOOD] * 5, {}, "no_alarm", "40 distinct images"),
        ([NOVEL, failed(360)], {}, "broken", "at least"),
        ([failed(3)], {}, "broken", "No image could be scored"),
        ([rows_of(NOVEL, [0])], {}, "inconclusive", "too few"),
        ([rows_of(GOOD, slice(4))], {"tolerance": 0.5}, "inconclusive", "never exceed your tolerance"),
    ],
)
def test_status(parts, options, status, words):
    result = Model.fit(embeddings(150)).audit(joined(*parts), **options)
    assert (result.status, words in result.verdict) == (status, True)
    assert result.drift == (words == "at least")
    assert json.loads(result.to_json())["status"] == status
    frame = result.scores.to_pandas()
    assert frame[frame.keep].error.isna().all() and (frame.reason == "failed").sum() == result.failed


def test_a_placeholder_at_many_sizes_breaks_a_batch():
    model = Model.fit([picture(seed, size=(96, 80)) for seed in range(90)], encoders="numpy:net")
    batch = [picture(seed, size=(96, 80)) for seed in range(100, 110)]
    result = model.audit([*batch, *(saved(picture(200, size=(70 + i, 70))) for i in range(90))])
    assert (result.status, result.units, result.views) == ("broken", 11, ["content", "appearance"])
    assert pd.Series(result.scores["copy_of"].to_pylist()).value_counts().to_dict() == {"10": 89}


def test_a_model_refuses_what_it_cannot_audit():
    model = Model.fit(embeddings(150), groups=np.arange(150) // 2)
    assert model.audit(GOOD, groups=np.arange(40) // 4).units == 10
    for data, options, cause in [
        (GOOD, {}, "fitted with groups"),
        (rows_of(GOOD, slice(0)), {}, "is empty"),
        (GOOD, {"max_failed": 1}, "max failed must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.audit(data, **options)


def test_a_history_keeps_the_status_and_pools_only_like_views(tmp_path):
    model, history = (
        fitted(with_appearance(900), PARTS),
        History(locate(tmp_path), "model", Settings(tolerance=0.9)),
    )
    history.claim()
    batches = [with_appearance(30, seed, novel=True) for seed in range(1, 5)]
    for batch in [*batches[:2], batches[2].drop_columns("appearance_a"), batches[3]]:
        series = history.add(audit(model, batch).findings, **ABOUT)
    assert [one.history["pooled_audits"] for one in series] == [0, 2, 0, 0]
    stored = json.loads((tmp_path / "audits/000003.json").read_text())["audit"]
    assert (stored["status"], stored["views"]) == ("inconclusive", ["content"])
