"""What an audit says of each row, once the thresholds are known."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.counts import LEARNED, scores_of
from forte_ray.auditing.evidence.discoveries import COUNTED_AS, Discoveries, OddRows
from forte_ray.auditing.evidence.ranking import Rule
from forte_ray.auditing.suspect_groups import SuspectGroups
from forte_ray.cleaning.duplicates import COPY_OF
from forte_ray.cleaning.fates import copy_flags
from forte_ray.cleaning.label_check import LABEL_RESULTS, SUGGESTED_LABEL
from forte_ray.cleaning.row_counts import lost_files
from forte_ray.cleaning.shortlist import FILED_AS, KIND
from forte_ray.cleaning.units import EARLIER_ID, IS_SEEN
from forte_ray.columns import (
    DEFECT,
    ERROR,
    HEAT,
    KNOWN,
    REGION,
    ROW,
    SUSPECT_GROUP,
    are_parts,
    final_errors,
    have_failed,
    ruled_out,
    usable,
    with_columns,
)
from forte_ray.dedup.clusters import COPY
from forte_ray.keeping import keep_and_reason

# What an audit adds to the columns of `score`.
AUDIT_COLUMNS = (
    "is_discovery",
    LEARNED,
    "is_learned_outlier",
    "is_learned_discovery",
    "copy_of",
    SUSPECT_GROUP,
)


def flags_of(table: pa.Table, odd: OddRows, rules: dict[str, Rule]) -> dict[str, np.ndarray]:
    """Return a mask of the scored rows for each thing that an audit counts."""
    discoveries = odd.discoveries
    lots = table[COPY].to_numpy() % 2**32 / 2**32  # the high bits pick the counted rows
    flags = {name: rule.rejects(scores_of(table, "learned"), lots) for name, rule in rules.items()}
    flags |= {COUNTED_AS[kind]: mask for kind, mask in discoveries.among(table).items()}
    flags |= {
        name: table[column].fill_null(False).to_numpy()
        for name, column in {"flagged": "is_outlier", "trusted": KNOWN}.items()
    }
    suspects = discoveries.suspects(table)
    slices = are_parts(table)
    flags |= copy_flags(table)
    return flags | {
        "odd": (is_odd := odd.dropped(table)),
        "only_copy": (flags["copy"] | flags["leak"]) & ~is_odd,
        "rule": ruled_out(table),
        "seen": table[IS_SEEN].to_numpy(),
        "suggested": table[SUGGESTED_LABEL].is_valid().to_numpy()
        if SUGGESTED_LABEL in table.column_names
        else np.zeros(len(table), bool),
        "suspects": suspects,
        "only_flagged": is_odd & ~suspects,
        "slices": slices,
        "failed_slices": slices & have_failed(table),
        "lost_files": lost_files(table),
    }


def results_of(
    table: pa.Table,
    flags: dict[str, np.ndarray],
    discoveries: Discoveries,
    groups: SuspectGroups,
    telling: np.ndarray,
) -> dict[str, pa.Array]:
    """Return the columns that the report shows of each row. ``telling`` masks rows to show even if they are kept."""
    causes = {
        "rule": flags["rule"],
        "failed": ~usable(table),
        "seen": flags["seen"],
        "suspect": flags["suspects"],
        "flagged": flags["odd"],
        "leak": flags["leak"],
        "copy": flags["copy"],
        "conflict": flags["conflict"],
        "label": flags["suggested"],
        "rare": flags["flagged"],
        "telling": telling,
    }
    kinds = np.select(list(causes.values()), list(causes), "kept")
    how_odd = discoveries.reasons(table)
    fate = keep_and_reason(
        failed=causes["failed"],
        rule=flags["rule"],
        seen=flags["seen"],
        leak=kinds == "leak",
        copy=kinds == "copy",
        odd=flags["odd"],
        how_odd=how_odd,
    )
    return {
        KIND: pa.array(kinds, pa.string()),
        **{name: table[name] for name in ("score", "p_value", DEFECT, REGION, HEAT, "nearest_id", FILED_AS)},
        "keep": fate["keep"],
        # The report also tells it of a row that is only shown.
        "reason": pc.coalesce(fate["reason"], pc.if_else(kinds == "label", "label", how_odd)),
        "copy_of": table[COPY_OF],
        EARLIER_ID: table[EARLIER_ID],
        **{name: table[name] for name in LABEL_RESULTS if name in table.column_names},
        SUSPECT_GROUP: groups.of(table, flags["suspects"]),
    }


def output_of(
    table: pa.Table, flags: dict[str, np.ndarray], results: dict[str, pa.Array], rule: str
) -> pa.Table:
    """Return the rows as `scores/` has them."""

    def flag(name: str) -> pa.Array:
        if name not in flags:
            return pa.nulls(len(table), pa.bool_())
        return pa.array(flags[name], mask=~usable(table))

    added = (
        flag("discoveries"),
        table[LEARNED],
        flag(rule),
        flag("learned_discoveries"),
        pc.if_else(flags["seen"], table[EARLIER_ID], pc.coalesce(table[COPY_OF], table[EARLIER_ID])),
        results[SUSPECT_GROUP],
    )
    reasons = pc.if_else(results["keep"], pa.scalar(None, pa.string()), results["reason"])
    hidden = [name for name in table.column_names if name.startswith("__") and name != ROW]
    output = with_columns(
        table.drop_columns([*hidden, LEARNED]),
        {"keep": results["keep"], "reason": reasons, ERROR: final_errors(table)},
    )
    for name, values in zip(AUDIT_COLUMNS, added, strict=True):
        output = output.add_column(output.schema.get_field_index(ERROR), name, values)
    return output
