"""Which patient a volume belongs to, without saying who that is."""

import functools
import hashlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from forte_ray.errors import InputError
from forte_ray.inputs.mri.layouts import CONTRASTS, NNUNET, bare, entity
from forte_ray.storage.paths import Location

_LABEL = re.compile(r"(?<![a-z0-9])(?:sub|subj|subject|pat|patient|case)[-_ ]?\d+", re.IGNORECASE)
_CONTRAST = re.compile(rf"(?:^|[_. -])(?:{'|'.join(CONTRASTS)})(?=$|[_. -])", re.IGNORECASE)
_SHARED_FOLDER = re.compile(
    rf"{'|'.join(CONTRASTS)}|images?|scans?|train(ing)?|test(ing)?|val(idation)?", re.IGNORECASE
)
_NNUNET = "nnU-Net's case names"


class Patient(NamedTuple):
    name: str
    how: str  # it was found


def patient_secret() -> str:
    return os.environ.get("FORTE_RAY_PATIENT_SECRET", "")


@functools.lru_cache(4096)
def pseudonym(who: str, secret: str) -> str:
    """The same in every run. Without a secret, a guess at the id can be checked, so the hash is a slow one."""
    salt = b"forte-ray patient " + os.fsencode(secret)
    return (
        "p-"
        + hashlib.scrypt(who.encode(errors="backslashreplace"), salt=salt, n=4096, r=8, p=1, dklen=8).hex()
    )


def check_pattern(pattern: str | None) -> None:
    try:
        if pattern is not None and not re.compile(pattern).groups:
            raise re.error("it has no group")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"Can't use the patient pattern {pattern}: {error}. Put the patient's part in brackets, as in '(P[0-9]+)_'."
        ) from None


def patient_by_pattern(file: Location, pattern: str) -> Patient:
    if not ((match := re.search(pattern, str(file))) and match[1]):
        raise InputError(
            f"The patient pattern {pattern} finds nothing in {file}. It must match every scan's path."
        )
    return Patient(match[1], "--patient-pattern")


def patients_by_path(files: Sequence[Location]) -> list[Patient]:
    """For files whose header names nobody. docs/mri.md lists the rules."""
    paths = [bare(str(file)) for file in files]
    shared = os.path.commonprefix([path.rpartition("/")[0] + "/" for path in paths]).rpartition("/")[0]  # noqa: RUF071
    labelled = [_labelled(path, len(shared)) for path in paths]
    one_folder = len({file.parent for file, found in zip(files, labelled, strict=True) if not found}) == 1
    channels = [re.fullmatch(r"(.+)_000(\d)", path) for path in paths]
    cases = {own[1] for own in channels if own and own[2] == "0"}
    if len(cases) > 1 and all(own and own[1] in cases for own in channels):
        return [found or Patient(path[:-5], _NNUNET) for path, found in zip(paths, labelled, strict=True)]
    return [found or _unlabelled(file, one_folder) for file, found in zip(files, labelled, strict=True)]


def _labelled(path: str, shared: int) -> Patient | None:
    """Among the first ``shared`` letters, which all paths have, only a folder's whole name is a label."""
    if subject := entity("sub", path):
        return Patient(subject, "the sub- labels in their paths")
    if case := NNUNET.search(path):
        return Patient(case[1], _NNUNET)
    labels = [*_LABEL.findall(path[shared:]), *filter(_LABEL.fullmatch, reversed(path[:shared].split("/")))]
    return Patient(labels[0], "labels in their paths") if labels else None


def _unlabelled(file: Location, one_folder: bool) -> Patient:
    is_shared, name = _SHARED_FOLDER.fullmatch(file.parent.name), bare(file.name)
    if not (stem := _CONTRAST.sub("", name)) or not (one_folder or is_shared):
        return Patient(str(file.parent), "their folders")
    if is_shared and not one_folder and file.parent.name.lower() in CONTRASTS:
        return Patient(str(file.parent.parent / stem), "their names, less the contrast")
    if stem != name:
        return Patient(str(file.parent / stem), "their names, less the contrast")
    return Patient(str(file), "their names, as one each")
