"""Upgrade what earlier releases stored, as it is loaded. The rest of the code knows only the latest formats.

Each function takes parsed JSON of any version, and returns it in the latest. tests/stored/ has a sample of each.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.notes import CODES

Json = dict[str, Any]

_FLAGS = ("is_outlier", "is_discovery", "is_learned_discovery")
# For each code of a warning, the earlier ones that it has taken in.
_MERGED_CODES = {
    "embed_again": (
        "no_appearance",
        "no_near_hash",
        "no_pixel_grid",
        "no_properties",
        "no_encoder_record",
        "partial_encoder_record",
        "mixed_precision",
        "other_precision",
    ),
    "needs_new_fit": ("no_patient_secret", "no_trusted_scans", "ungrouped_model"),
    "fit_on_more": ("alpha_out_of_reach", "few_groups"),
    "files_skipped": ("derived_scans_skipped", "localisers_skipped", "crawl_tables_skipped"),
    "patients_guessed": ("patients_from_paths", "patients_from_studies"),
    "files_not_exported": ("unscored_files", "labels_outside_source"),
    "metadata_mismatch": ("metadata_repeats", "metadata_without_files"),
    "accepted_images": ("accepted_left_out",),
    "no_gpu": ("resumed_on_cpu",),
    "too_few_images": ("too_few_labels",),
    "models_precision": ("precision_ignored", "precision_imitated"),
}


def _warnings_of(stored: Json) -> list[Json]:
    """Return stored warnings by today's codes. One whose code is gone, with the feature that it was about, goes too."""
    now = {old: new for new, olds in _MERGED_CODES.items() for old in olds}
    records = (
        record | {"code": now.get(record["code"], record["code"])} for record in stored.get("warnings", [])
    )
    return [record for record in records if record["code"] in CODES]


def upgrade_manifest(manifest: Json) -> Json:
    """Upgrade a manifest. Version 1 has no appearance or hashes, 2 no warnings, 3 no heads, and 5 no patches."""
    provenance = {"measures_images": False, **manifest["provenance"]}
    return {
        "appearance": None,
        "heads": {},
        "patches": None,
        **manifest,
        "warnings": _warnings_of(manifest),
        "encoders": _with_decoder(manifest["encoders"], manifest["format_version"]),
        "provenance": {"copies": "exact", "has_hashes": "copies" in provenance, "slices": None, **provenance},
    }


def upgrade_scan_summaries(summaries: np.ndarray, width: int) -> np.ndarray:
    """Before version 6, a model's scans had no measures of quality. Those are their last values, and 0 says so."""
    return np.pad(summaries, [(0, 0), (0, 0), (0, width - summaries.shape[2])])


def upgrade_embedding_record(record: Json) -> Json:
    defaults: Json = {
        "images": None,
        "slices": False,
        "most_slices": None,
        "chosen_by_score": False,
        "class_names": {},
    }
    return {**defaults, **record, "encoders": _with_decoder(record["encoders"], record["format_version"])}


def _with_decoder(encoders: Sequence[Json], format_version: int) -> list[Json]:
    """Versions 1 and 2 record no decoder. Each had the decoder of its own number. Only the latest has a resizer."""
    return [{"decoder": format_version, "resizer": None, **encoder} for encoder in encoders]


def upgrade_verdict(verdict: Json) -> Json:
    """Upgrade `audit.json`. Version 1 has no status, and gets the one that its counts gave in version 2.

    Neither has `changes`.
    """
    unknown = ("drawn_from", "most_repeats", "repeats", "trusted", "scans", "suspects", "suspect_groups")
    verdict = {**dict.fromkeys(unknown), "skipped": 0, "max_failed": 0.5, "views": ["content"], **verdict}
    verdict = {"changes": [], "missing_fraction_lower_bound": None, "mix_matched": False, **verdict}
    verdict["warnings"] = _warnings_of(verdict)
    if "status" in verdict:
        return verdict
    if verdict["failed"] > verdict["max_failed"] * verdict["read"]:
        return verdict | {"status": "broken"}
    if verdict["drift"]:
        return verdict | {"status": "drift"}
    return verdict | {"status": "inconclusive" if verdict["needed"] else "no_alarm"}


def upgrade_history_entry(entry: Json) -> Json:
    """Upgrade one audit of a history. In version 1, a history had only one model."""
    return {"later_model": "", **entry}


def upgrade_finish_marker(marker: Json) -> Json:
    """Upgrade `_SUCCESS`."""
    return marker | {"warnings": _warnings_of(marker)}


def score_column_names(stored: Collection[str], passthrough: Collection[str]) -> dict[str, str]:
    """Return what each stored column of scores is called now.

    Release 0.1.0 let a user's column take the name of a result, and put `forte_` before the result's.
    """
    names = {name: name for name in stored}
    for name in passthrough:
        if f"forte_{name}" in stored and f"forte_{name}" not in passthrough:
            names |= {name: f"source_{name}", f"forte_{name}": name}
    return names


def upgrade_scores(table: pa.Table) -> pa.Table:
    """Version 1 has no `keep`. A row gets it if it neither failed nor was named by any test."""
    if "keep" in table.column_names:
        return table
    keep = table["error"].is_null()
    for name in set(_FLAGS) & set(table.column_names):
        keep = pc.and_not(keep, table[name].fill_null(False))
    return table.append_column("keep", keep)
