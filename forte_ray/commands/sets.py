"""Several sets as samples of the same embeddings, for ``evaluate`` and ``compare``."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from forte_ray.cluster.connection import cluster
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.commands.embed import embed
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.errors import InputError, note, require_count
from forte_ray.evaluation.samples import Sample
from forte_ray.inputs.encoder_spec import MIXED
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.scanning import scan
from forte_ray.inputs.source import Source
from forte_ray.storage.claim import claimed
from forte_ray.storage.model_folder import digest
from forte_ray.storage.paths import Location, PathLike, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files


@dataclass(frozen=True)
class Sets:
    """Images are embedded once, into ``out``, where later runs with other options find them."""

    out: Location
    encoders: str | Sequence[str] | None
    image_column: str | None
    image_root: PathLike | None
    max_rows: int
    run_options: RunOptions

    @contextmanager
    def claiming(self, results: Collection[str]) -> Iterator[Location]:
        """``out``, which may hold nothing but embeddings and these results, for this command alone."""
        with accessing(self.out):
            if any(
                name not in results and not name.startswith("embeddings/")
                for name, _ in visible_files(self.out)
            ):
                raise holds_other_work(self.out)
        with claimed(self.out) as out:
            yield out

    def samples(
        self, paths: Sequence[PathLike], group: str | None = None, label: str | None = None
    ) -> list[Sample]:
        """``group`` and ``label`` are columns of the first set, which alone is ever split or fitted on."""
        groups, labels = ([column, *[None] * (len(paths) - 1)] for column in (group, label))
        require_count("max rows", self.max_rows)
        options, names = Options(**self.run_options), self.encoders and list(parse_encoders(self.encoders))
        sources = [
            open_source(
                path,
                encoders=names or None,
                image_column=self.image_column,
                image_root=self.image_root,
                kept=list(dict.fromkeys(filter(None, columns))),
            )
            for path, *columns in zip(paths, groups, labels, strict=True)
        ]
        if len(set(map(str, sources))) < len(sources):
            raise InputError("One source is given twice. Each set must be a different one.")
        with cluster(options) if any(source.holds_images for source in sources) else nullcontext():
            stored = (spec.precision for source in sources for spec in source.specs.values())
            precision = next((own or "float32" for own in stored if own != MIXED), None)
            embedded = [self._embedded(source, precision) for source in sources]
        for source, own in zip(sources, embedded, strict=True):
            _require_alike(own, embedded[0], f"{source} and {sources[0]}")
        samples = []
        for source, own, group, label in zip(sources, embedded, groups, labels, strict=True):
            in_order = replace(own, widths=embedded[0].widths)
            samples.append(Sample.draw(str(source), scan(in_order), group, self.max_rows, label))
        return samples

    def _embedded(self, source: Source, precision: str | None) -> Source:
        """``precision`` is that of the sets that came as embeddings."""
        if not source.holds_images:
            return source
        encoders = self.encoders or "default"
        options = self.run_options.copy()
        if precision and options.get("precision", "auto") == "auto":
            options["precision"] = precision
        work = [source.identity(), parse_encoders(encoders), source.kept, options.get("precision")]
        folder = (self.out / "embeddings" / digest(work)[:12]).address
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Left out|Passed over"
            )  # it was said when the source was opened
            embed(
                source.locations[0].address,
                folder,
                encoders=encoders,
                image_column=self.image_column,
                image_root=self.image_root,
                keep_columns=source.kept,
                **options,
            )
        return open_source(folder, kept=source.kept)


def _require_alike(one: Source, other: Source, both: str) -> None:
    if one.widths != other.widths:
        raise InputError(
            f"{both} have other embeddings: {one.widths} and {other.widths}. Choose with --encoders."
        )
    for encoder in one.specs.keys() & other.specs.keys():
        if difference := one.specs[encoder].difference(other.specs[encoder]):
            raise InputError(
                f"The embeddings of {both} were made with another {difference}. Make them the same way."
            )
        if not one.specs[encoder].rounds_as(other.specs[encoder]):
            note(
                f"The embeddings of {both} were made in other precisions, which is itself a small difference."
            )
