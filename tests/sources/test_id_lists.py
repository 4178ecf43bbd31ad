"""A report's list means the same after a user has tidied it in a spreadsheet."""

import pandas as pd
import pytest

from forte_ray import InputError
from forte_ray.sources.runs.id_lists import ACCEPT, REJECT, IdList, is_id_list
from forte_ray.storage.addresses import locate

CHOICES = pd.DataFrame(
    {
        "id": ["good.jpg", "bad.jpg"],
        "choice": ["accept", "Reject"],
        "corrected_label": None,
        "label_column": None,
        "suspect_group": None,
        "forte_row": [3, 4],
        "forte_run": "/runs/audit",
    }
)


def saved(frame, folder):
    frame.to_csv(folder / "choices.csv", index=False)
    return locate(folder / "choices.csv")


@pytest.mark.parametrize(
    "deleted", [["corrected_label"], ["corrected_label", "label_column", "suspect_group", "forte_row"]]
)
def test_choices_count_when_other_columns_are_deleted(tmp_path, deleted):
    location = saved(CHOICES.drop(columns=deleted), tmp_path)
    assert IdList.read(location, [ACCEPT]).ids.to_pylist() == ["good.jpg"]
    assert IdList.read(location, [REJECT]).ids.to_pylist() == ["bad.jpg"]


def test_a_list_that_has_lost_its_run_is_not_taken_for_a_list_of_paths(tmp_path):
    location = saved(CHOICES.drop(columns="forte_run"), tmp_path)
    assert is_id_list(location)
    with pytest.raises(InputError, match="must name one run in its column forte_run"):
        _ = IdList.read(location).run


def test_a_mistyped_choice_is_refused(tmp_path):
    frame = CHOICES[["id", "forte_run"]].assign(choice=["accept", "rejetc"])
    with pytest.raises(InputError, match="has the choice 'rejetc'"):
        IdList.read(saved(frame, tmp_path))


def test_a_column_of_the_users_own_with_that_name_chooses_nothing(tmp_path):
    frame = CHOICES[["id", "forte_run"]].assign(choice=["A", "B"])
    assert IdList.read(saved(frame, tmp_path)).ids.to_pylist() == ["good.jpg", "bad.jpg"]
