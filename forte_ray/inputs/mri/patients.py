"""Which patient a volume belongs to, without saying who that is."""

import functools
import hashlib
import os
import re
from collections.abc import Sequence

from forte_ray.storage.paths import Location

_SUBJECT = re.compile(
    r"(?<![a-z0-9])(sub-[a-z0-9]+|(?:sub|subj|subject|pat|patient|case)[-_ ]?\d+)", re.IGNORECASE
)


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


def patients_by_path(files: Sequence[Location]) -> list[str]:
    """For files whose header names nobody: a subject's label in the path, else the folder, else the file."""
    labels = [_SUBJECT.findall(str(file)) for file in files]
    one_folder = len({file.parent for file, found in zip(files, labels, strict=True) if not found}) == 1
    return [
        found[-1] if found else str(file if one_folder else file.parent)
        for file, found in zip(files, labels, strict=True)
    ]
