"""What `fit` takes besides a source: a model to start from, ids to leave out, and images to reject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from forte_ray.columns import ERROR, ID
from forte_ray.detection.fitting.extending import StoredRows
from forte_ray.detection.fitting.review import Review
from forte_ray.detection.fitting.sides import EARLIER_SIDES
from forte_ray.detection.model_files import StoredModel
from forte_ray.errors import InputError
from forte_ray.index.shard import Shard
from forte_ray.notes import collecting
from forte_ray.options.commands import FitOptions
from forte_ray.options.shared import SourceOptions
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.sources.open_source import addresses, open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.id_lists import ACCEPT, CHOICE, REJECT, IdList, comparable, is_id_list, read_list
from forte_ray.sources.runs.scored_runs import ids_in, record_in
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import digest, is_model
from forte_ray.storage.paths import accessing


@dataclass(frozen=True)
class FitInputs:
    model: StoredModel | None
    sources: list[str]  # of new rows, which may be rejected ones
    lists: list[IdList]  # of further rejected rows, from runs
    review: Review

    @classmethod
    def of(cls, options: FitOptions) -> Self:
        """Sort out the options. With no source, the list to leave out names the run or the model that it is about."""
        minus = None if options.minus is None else IdList.read(locate(options.minus), [REJECT])
        places = addresses(options.source) if options.source else []
        if minus and not places and options.from_model is None:
            places = [minus.run]
        model = None if options.from_model is None else locate(options.from_model)
        if not model and len(places) == 1 and is_model(places[0]):
            model = places.pop()
            if not (minus or options.reject):
                raise InputError(
                    f"{model} is a model. Give --minus or --reject, or add images to it with --from."
                )

        if minus and minus.is_empty and not places and options.reject is None:
            raise InputError(f"{minus.location} rejects no image, so there is nothing to leave out.")
        review = Review(left_out=ids_in(minus)) if minus else Review()
        lists = []
        if options.reject is not None:
            if not model:
                raise InputError("--reject adds to a model what it should flag. Give that model with --from.")
            rejected = locate(options.reject)
            with accessing(rejected):
                lists = IdList.read_by_run(rejected, [REJECT]) if is_id_list(rejected) else []
            review = replace(
                review,
                rejected=pa.concat_arrays(list(map(ids_in, lists))) if lists else _ids_of_source(options),
            )
            places += [] if lists else [rejected]
        return cls(
            StoredModel.open(model) if model else None, [place.address for place in places], lists, review
        )

    @property
    def has_new_rows(self) -> bool:
        return bool(self.sources or self.lists)

    def identity(self) -> dict[str, Any]:
        """Return what a run's identity records of these."""
        lists = {"left out": self.review.left_out, "rejected": self.review.rejected}
        digests = {name: digest(sorted(ids.to_pylist())) if len(ids) else None for name, ids in lists.items()}
        return {"from_model": self.model and self.model.fingerprint, **digests}


def with_choices_spelled_out(options: FitOptions) -> FitOptions:
    """Return the options that `--choices` is short for.

    What was rejected in an audit is to be flagged. What was rejected in another report is among the trusted images.
    """
    if options.choices is None:
        return options
    choices = locate(options.choices)
    if CHOICE not in read_list(choices).column_names:
        raise InputError(
            f"{choices} is no list of choices from a report. Give a plain list as a source, or to --reject."
        )
    accepted, rejected = (IdList.read(choices, [choice]) for choice in (ACCEPT, REJECT))
    of_audit = record_in(accepted.run).get("command") == "audit"
    sources = [place.address for place in addresses(options.source)] if options.source else []
    sources += [choices.address] if of_audit and not accepted.is_empty else []
    if rejected.is_empty and not sources:
        raise InputError(f"{choices} has no choice that a model can take in.")
    flag = "reject" if of_audit else "minus"
    lists: dict[str, Any] = {} if rejected.is_empty else {flag: choices.address}
    return replace(options, source=sources or None, choices=None, **lists)


def _ids_of_source(options: FitOptions) -> pa.Array:
    assert options.reject is not None
    with collecting(silent=True):  # it is opened again with the other sources, and then says all this
        source = open_source(options.reject, only_kept=True, **options.shared_with(SourceOptions))
        schema = pa.schema({ID: pa.string(), ERROR: pa.string()})
        tables = [table for reader in plan_reads(source).readers for table in reader.read(schema)]
    return comparable(pa.concat_tables(tables)[ID])


def _stored_rows(model: StoredModel) -> list[StoredRows]:
    return [
        StoredRows(
            load,
            f"{model.fingerprint}/{number}",
            Shard.size(model.reader, number),
            model.scorer.appearance_spec,
        )
        for number, load in enumerate(model.shards(whole=True).makers)
    ]


def as_source(model: StoredModel, passthrough: Sequence[str]) -> Source:
    """Return a model's own rows as the source of a fit that adds none."""
    scorer = model.scorer
    return Source(
        locations=[model.reader.location],
        files=list(filter(None, [model.manifest_file.file()])),
        items=_stored_rows(model),
        passthrough=passthrough,
        widths=scorer.space.widths,
        record=EmbeddingRecord(scorer.specs),
        appearances=dict([scorer.appearance_spec] if scorer.appearance_spec else []),
    )


def after_stored(rows: Rows, model: StoredModel) -> Rows:
    """Return the model's own rows, and then the new ones."""
    new = [reader for reader in rows.readers if not isinstance(reader, StoredRows)]
    vectors = dict.fromkeys(model.scorer.vector_columns, pa.list_(pa.float32()))
    types = {column.name: column.type for column in (*rows.schema, *EARLIER_SIDES)}
    return replace(rows, readers=[*_stored_rows(model), *new], schema=pa.schema(types | vectors))
