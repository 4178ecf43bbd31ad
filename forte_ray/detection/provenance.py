"""What a model was fitted on, and how. Its manifest stores these fields."""

from dataclasses import dataclass, field

from forte_ray.schema.origin import Origin


@dataclass(frozen=True, kw_only=True)
class Provenance:
    source: str | None
    images: Origin | None
    seed: int
    group_by: str | None
    index: str  # exact or approximate
    copies: str  # near or exact. A batch's copies must be found by the same rule.
    slices: int | None  # the most that each scan gives
    files: dict[str, int] | None = None  # what became of the source's files
    has_hashes: bool = True  # of its rows, by which `fit --from` knows them again
    extends: list[str] = field(default_factory=list)  # the fingerprints of the models before it
    added: int | None = None  # images, to the model just before it
    picked: int = 0  # of all that were ever added, those that are no fair sample
    earlier_images: list[Origin] = field(default_factory=list)
    left_out: int = 0  # trusted rows that the user had removed, from this model and those before it
    rejected: int = 0  # rows that those have learned to flag
    has_labels: bool = False  # of some trusted images
    measures_images: bool = True  # false if it began before `fit` measured properties and learned defects

    @property
    def origins(self) -> list[Origin]:
        """Where the trusted images were, as far as that is known."""
        return [origin for origin in (self.images, *self.earlier_images) if origin]
