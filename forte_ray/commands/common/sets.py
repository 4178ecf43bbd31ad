"""Several sets as samples of the same embeddings, for ``evaluate`` and ``compare``."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from forte_ray.commands.common.embedding import run_embed
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import encoder_class
from forte_ray.engine.cluster.connection import cluster
from forte_ray.errors import InputError
from forte_ray.evaluation.samples import SetSample
from forte_ray.notes import with_warnings
from forte_ray.options.base import PathLike
from forte_ray.options.commands import EmbedOptions, SetOptions
from forte_ray.options.shared import ImageOptions
from forte_ray.precision import Precision, same_precision
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.open_source import open_source, open_unscored
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.source import Source
from forte_ray.storage.lease import leased
from forte_ray.storage.model_folder import digest
from forte_ray.storage.paths import Location, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files


@dataclass(frozen=True)
class Sets:
    """The sets of one command. Images are embedded once, into ``out``, where later runs with other options find
    them.
    """

    out: Location
    options: SetOptions

    @contextmanager
    def leasing(self, results: Collection[str]) -> Iterator[Location]:
        """Hold the lease on ``out``, which may contain nothing but embeddings and these results."""
        with accessing(self.out):
            if any(
                name not in results and not name.startswith("embeddings/")
                for name, _ in visible_files(self.out)
            ):
                raise holds_other_work(self.out)
        with leased(self.out) as out:
            yield out

    def samples(
        self, paths: Sequence[PathLike], group: str | None = None, label: str | None = None
    ) -> list[SetSample]:
        """Return a sample of each set. ``group`` and ``label`` are columns of the first, which alone is split or
        fitted on.
        """
        groups, labels = ([column, *[None] * (len(paths) - 1)] for column in (group, label))
        options = self.options
        names = options.encoders and list(parse_encoders(options.encoders))
        sources = [
            open_unscored(
                path,
                names or None,
                **options.shared_with(ImageOptions),
                passthrough=list(dict.fromkeys(filter(None, columns))),
            )
            for path, *columns in zip(paths, groups, labels, strict=True)
        ]
        if len(set(map(str, sources))) < len(sources):
            raise InputError("One source is given twice. Each set must be a different one.")
        with cluster(options) if any(source.holds_images for source in sources) else nullcontext():
            # Each set is embedded like those that came as embeddings, or else like those before it.
            embedded = list(sources)
            for place, source in enumerate(sources):
                specs = [spec for other in embedded for spec in other.record.specs.values()]
                embedded[place] = self._embedded(source, specs)
        for source, embeddings in zip(sources, embedded, strict=True):
            _require_alike(embeddings, embedded[0], f"{source} and {sources[0]}")
        samples = []
        for source, embeddings, group, label in zip(sources, embedded, groups, labels, strict=True):
            in_order = replace(embeddings, widths=embedded[0].widths)
            samples.append(SetSample.draw(str(source), plan_reads(in_order), group, options.max_rows, label))
        return samples

    def _embedded(self, source: Source, like: Sequence[EncoderSpec]) -> Source:
        """Return its embeddings, in the precision and at the bit depth of those that ``like`` describes."""
        if not source.holds_images:
            return source
        encoders = self.options.encoders or "default"
        precision = self.options.precision
        recorded = [
            spec.precision
            for spec in like
            if encoder_class(spec.checkpoint).precisions(spec) and spec.precision != Precision.MIXED
        ]
        if precision == "auto" and recorded:
            precision = str(recorded[0] or Precision.FLOAT32)  # type: ignore[assignment]
        bit_depth = next((spec.bit_depth for spec in like if spec.bit_depth), None)
        work = [source.identity(), parse_encoders(encoders), source.passthrough, precision, bit_depth]
        folder = (self.out / "embeddings" / digest(work)[:12]).address
        options = EmbedOptions(
            **self.options.shared_with(
                EmbedOptions,
                source=source.locations[0].address,
                out=folder,
                encoders=encoders,
                precision=precision,
                bit_depth=bit_depth,
                defects=False,
                pixel_grids=False,
                keep_columns=source.passthrough,
            )
        )
        with_warnings(run_embed)(options)
        return open_source(folder, passthrough=source.passthrough)


def _require_alike(one: Source, other: Source, both: str) -> None:
    if one.widths != other.widths:
        raise InputError(
            f"{both} have other embeddings: {one.widths} and {other.widths}. Choose with --encoders."
        )
    for encoder in one.record.specs.keys() & other.record.specs.keys():
        spec, other_spec = one.record.specs[encoder], other.record.specs[encoder]
        if not (spec.bit_depth and other_spec.bit_depth):  # a set with no deep images suits any depth
            spec = replace(spec, bit_depth=other_spec.bit_depth)
        if difference := spec.difference(other_spec, one.record.of_slices):
            raise InputError(
                f"The embeddings of {both} were made with another {difference}. Make them the same way."
            )
        if not same_precision(spec.precision, other_spec.precision):
            raise InputError(
                f"The embeddings of {both} were made in other precisions, which would count as a difference between "
                "the sets. Give the images, or embed both with one --precision."
            )
