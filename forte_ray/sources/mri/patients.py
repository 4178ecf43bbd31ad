"""Which patient a scan belongs to, where no header and no list says so."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from forte_ray.errors import InputError
from forte_ray.sources.mri.layouts import bare, contrast_in
from forte_ray.storage.paths import Location

_PART, _SEPARATOR = "[^/_. -]+", "[_. -]+"  # of a file's name
_MOST_PARTS = 8
_EACH_FILE = "(.+)"
_ONE_PATIENT = "^(.)"


def check_pattern(pattern: str | None) -> None:
    try:
        if pattern is not None and not re.compile(pattern).groups:
            raise re.error("it has no group")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"Can't use the patient pattern {pattern}: {error}. Put the patient's part in brackets, as in '(P[0-9]+)_'."
        ) from None


def patient_by_pattern(file: Location, pattern: str) -> str:
    if not ((match := re.search(pattern, str(file))) and match[1]):
        raise InputError(
            f"The patient pattern {pattern} finds nothing in {file}. It must match every scan's path."
        )
    return match[1]


def patients_by_layout(scans: Sequence[Location]) -> list[str]:
    """Return each scan's patient, if the paths can be read in only one way: as a patient for each scan.

    A wrong guess would void the error rate. So if any folder or any part of a name is shared by some of the scans,
    this raises ``InputError``, with the pattern for each reading.
    """
    readings = _readings([str(scan) for scan in scans])
    if len(readings) == 1:
        return next(iter(readings.values()))
    offers = []
    for pattern, patients in readings.items():
        example = "" if pattern in (_EACH_FILE, _ONE_PATIENT) else f", such as {patients[0]}"
        offers.append(f"--patient-pattern '{pattern}' gives {len(set(patients)):,} patient(s){example}")
    raise InputError(
        f"The paths of {len(scans):,} scans, such as {scans[0]}, don't settle which are of one patient, and the error "
        f"rate rests on that. Give one of these, or a list with a column patient: {'; '.join(offers)}."
    )


def _readings(paths: Sequence[str]) -> dict[str, list[str]]:
    """Return a pattern for each distinct way to sort the paths into patients, with the patient of each path."""
    readings: dict[tuple[int, ...], tuple[str, list[str]]] = {}
    stems = list(map(bare, paths))
    for pattern in _candidates(paths):
        matches = [re.search(pattern, stem) for stem in stems]
        patients = [match[1] for match in matches if match]
        numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients))}
        tells_some_apart = len(numbers) > 1 or pattern in (_EACH_FILE, _ONE_PATIENT)
        if len(patients) == len(paths) and tells_some_apart:
            readings.setdefault(tuple(numbers[patient] for patient in patients), (pattern, patients))
    return dict(readings.values())


def _candidates(paths: Sequence[str]) -> Iterator[str]:
    """Yield the patterns that could name a patient. Of two that sort the scans alike, the earlier is shown."""
    shared = posixpath.commonpath([posixpath.dirname(path).lstrip("/") for path in paths]).count("/")
    for height in range(max(path.count("/") for path in paths) - shared, 0, -1):
        yield f"([^/]+)(?:/[^/]+){{{height}}}$"  # a folder's name
    yield "(.+)/"  # the whole folder
    yield "/([^/.]+)[^/]*$"  # the file's name
    for before in range(_MOST_PARTS):
        earlier = f"(?:{_PART}{_SEPARATOR}){{{before}}}" if before else ""
        yield f"/({earlier}{_PART})[^/]*$"  # the first parts of the name
        yield f"/{earlier}({_PART})[^/]*$"  # one part
    yield "/([^/0-9]*[0-9]+)[^/]*$"  # the name up to the end of its first number
    yield _EACH_FILE
    if len(set(map(contrast_in, paths))) > 1:
        yield _ONE_PATIENT
