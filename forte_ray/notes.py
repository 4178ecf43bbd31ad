"""Warnings as data. Each has a code and a message, and is kept with the result that it is about.

docs/warnings.md lists the codes.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, TypedDict, TypeVar

from forte_ray.errors import without_credentials

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Summary = TypeVar("Summary", bound=Any)

# These are stored with a result. Their messages name no file, id or value of the user's.
ABOUT_THE_RESULT = (
    "accepted_images",
    "already_in_history",
    "encoder_fallback",
    "exact_copies_only",
    "first_frames_only",
    "fit_on_more",
    "index_on_cpu",
    "labels_not_corrected",
    "memory_incomplete",
    "missing_column",
    "mixed_contrasts",
    "models_precision",
    "needs_new_fit",
    "no_gpu",
    "one_row_per_group",
    "patients_guessed",
    "repeated_slices",
    "rule_not_calibrated",
    "too_few_images",
    "trusted_images_gone",
    "unconfirmed_copies",
    "unknown_parameters",
)

# These are stored too. Their messages may name files or ids, so a webhook gets the sentence that is given here.
NAMING_FILES = {
    "changed_files": "Files that have changed since they were scored are left out.",
    "chosen_rows_not_calibrating": "Images that an export chose by their scores are not used for p-values.",
    "class_emptied": "A class has lost all its images in one split.",
    "classes_guessed": "The folders are nested, and the innermost were taken for classes.",
    "classes_alike": "Two classes can't be told apart, so the labels that are suggested between them may be wrong.",
    "embed_again": "The embeddings lack something that is judged. Give the images, or embed them again.",
    "files_not_exported": "Some of the source's files are not exported.",
    "files_skipped": "Some files are not read as images, such as masks or hidden files.",
    "label_conflicts": "Some pictures come again with other labels.",
    "metadata_mismatch": "A table doesn't fit the files that it names.",
    "metadata_not_filtered": "A file that describes the images is exported as it is, and may not fit the export.",
    "no_thumbnails": "The report lacks some thumbnails.",
    "repeated_ids": "Some rows repeat an earlier row's id.",
    "unknown_ids": "Some of the ids to leave out are not among the trusted images.",
}

# These tell how one call went. They are not stored, so a run that was resumed writes the same bytes as any other.
ABOUT_THE_CALL = (
    "already_done",
    "logs_kept",
    "monitor_overlap",
    "no_files_yet",
    "retrying",
    "rollout_failed",
    "waiting",
    "webhook_failed",
)

CODES = frozenset([*ABOUT_THE_RESULT, *NAMING_FILES, *ABOUT_THE_CALL])


class Note(UserWarning):
    """The work goes on, but there is something to know. ``code`` says what kind of thing."""

    code = ""


class WarningRecord(TypedDict):
    code: str
    message: str


@dataclass
class _Collector:
    silent: bool
    records: list[WarningRecord] = field(default_factory=list)


# One for each operation that is under way, from the outermost to the innermost.
_collectors = ContextVar[tuple[_Collector, ...]]("collectors", default=())


def note(code: str, message: str) -> None:
    """Add a warning to each operation that is under way, and raise it as a ``Note``.

    A warning about the result is raised only once in an operation, however often it comes up.
    """
    assert code in CODES, code
    record = WarningRecord(code=code, message=without_credentials(message))
    collectors = _collectors.get()
    is_repeat = code not in ABOUT_THE_CALL and any(record in collector.records for collector in collectors)
    for collector in collectors:
        if record not in collector.records:
            collector.records.append(record)
    if is_repeat or any(collector.silent for collector in collectors):
        return
    warning = Note(record["message"])
    warning.code = code
    warnings.warn(warning, stacklevel=2)


def note_again(records: Iterable[WarningRecord]) -> None:
    """Raise the warnings of a stored result."""
    for record in records:
        note(record["code"], record["message"])


@contextmanager
def collecting(silent: bool = False) -> Iterator[list[WarningRecord]]:
    """Yield the list that this block's warnings are added to. If ``silent``, they are not raised as well."""
    collector = _Collector(silent)
    token = _collectors.set((*_collectors.get(), collector))
    try:
        yield collector.records
    finally:
        _collectors.reset(token)


def unheard(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return a function whose warnings reach nobody, as those of a task on another machine don't."""

    def silent(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        token = _collectors.set((_Collector(silent=True),))
        try:
            return function(*args, **options)
        finally:
            _collectors.reset(token)

    return silent


def warnings_to_store() -> list[WarningRecord]:
    """Return what the innermost operation has found to say about its result so far."""
    collectors = _collectors.get()
    records = collectors[-1].records if collectors else []
    return [record for record in records if record["code"] not in ABOUT_THE_CALL]


def with_warnings(operation: Callable[Arguments, Summary]) -> Callable[Arguments, Summary]:
    """Fill in ``warnings`` of the dataclass that an operation returns."""

    @functools.wraps(operation)
    def collected(*args: Arguments.args, **options: Arguments.kwargs) -> Summary:
        with collecting() as records:
            summary = operation(*args, **options)
        return replace(summary, warnings=records)

    return collected


def without_names(records: Iterable[WarningRecord]) -> list[WarningRecord]:
    """Return the warnings as they may be sent to another service."""
    return [
        WarningRecord(code=record["code"], message=NAMING_FILES.get(record["code"], record["message"]))
        for record in records
    ]


@dataclass(frozen=True, kw_only=True)
class Warned:
    """A result with its warnings."""

    warnings: list[WarningRecord] = field(default_factory=list)
