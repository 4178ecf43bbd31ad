"""A change that a test suggests, before it is known how much risk there is to spend on it."""

from typing import NamedTuple, NotRequired, TypedDict

from forte_ray.auditing.unit_samples import Example


class Change(TypedDict):
    """An entry of `changes` in `audit.json`."""

    kind: str  # novelty, mix or property
    name: str
    text: str  # it names no file, folder or id, so it can be sent to another service
    before: list[Example]  # of trusted images
    after: list[Example]  # of the batch's
    folders: dict[str, list[str]]  # of trusted images whose kind is now `more` or `less` common
    condition: NotRequired[str]  # that the images with a changed property meet, as `--require` takes it
    share: NotRequired[float]  # of the batch, that must have changed to give that property


class Candidate(NamedTuple):
    change: Change
    p_value: float  # corrected for the number of tests of its sort
    importance: float  # about the share of the batch that it accounts for
